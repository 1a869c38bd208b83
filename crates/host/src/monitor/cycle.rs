// SPDX-License-Identifier: Apache-2.0
//! A cycle of waits, and how it reads in an error.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::waits::{Need, Purpose, Waiter};

/// A rank of some communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    /// What logs call the communicator.
    pub(crate) job: u32,
    pub(crate) rank: usize,
}

/// How a rank waits for the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Wait {
    ToSend,
    ToReceive,
    InCollective,
    InStep(String),
    InMeeting(String),
    InPair(String),
    /// The next is in the same process, and its launch comes first.
    Behind,
}

impl Wait {
    /// Which way a message is to go shows only at its other end.
    pub(super) fn of(need: &Need) -> Wait {
        match need {
            Need::Collective(_) => Wait::InCollective,
            Need::Messages => Wait::ToSend,
            Need::Step { name, .. } => Wait::InStep(name.clone()),
            Need::Meeting { name, purpose: Purpose::Connect, .. } => Wait::InPair(name.clone()),
            Need::Meeting { name, .. } => Wait::InMeeting(name.clone()),
        }
    }

    pub(super) fn waiter(&self) -> Waiter {
        match self {
            Wait::InStep(_) => Waiter::Step,
            Wait::InMeeting(_) | Wait::InPair(_) => Waiter::Meeting,
            _ => Waiter::Kernel,
        }
    }

    pub(super) fn is_for_message(&self) -> bool {
        matches!(self, Wait::ToSend | Wait::ToReceive)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Hop {
    pub(super) place: Place,
    pub(super) wait: Wait,
}

/// Ranks that each wait for the next. The first is the lowest that waits in the communicator where the cycle was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cycle(Vec<Hop>);

impl Cycle {
    pub(super) fn new(mut hops: Vec<Hop>) -> Cycle {
        let is_own = |&step: &usize| hops[step].place.job == hops[0].place.job && hops[step].wait != Wait::Behind;
        let lowest = (0..hops.len()).filter(is_own).min_by_key(|&step| hops[step].place.rank);
        hops.rotate_left(lowest.unwrap_or(0));
        Cycle(hops)
    }

    /// Those of the first one's communicator.
    pub(super) fn ranks(&self) -> Vec<usize> {
        let places = self.0.iter().map(|hop| hop.place);
        places.filter(|place| place.job == self.0[0].place.job).map(|place| place.rank).collect()
    }

    pub(super) fn has(&self, waiter: Waiter) -> bool {
        self.0.iter().any(|hop| hop.wait.waiter() == waiter)
    }

    pub(super) fn has_pair(&self) -> bool {
        self.0.iter().any(|hop| matches!(hop.wait, Wait::InPair(_)))
    }

    /// Whether it is only that one rank has come to a set-up call where another gave a collective, or came to a step too.
    pub(super) fn is_mismatch(&self) -> bool {
        let [one, other] = &self.0[..] else { return false };
        match (&one.wait, &other.wait) {
            (Wait::InCollective, wait) | (wait, Wait::InCollective) => wait.waiter() != Waiter::Kernel,
            waits => matches!(waits, (Wait::InStep(_), Wait::InStep(_))),
        }
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let Some(first) = self.0.first() else { return Ok(()) };
        write!(f, "rank {}", first.place.rank)?;
        for (step, hop) in self.0.iter().enumerate().take(SHOWN) {
            let Place { job, rank } = self.0[(step + 1) % self.0.len()].place;
            f.write_str(if step == 0 { " " } else { ", which " })?;
            match &hop.wait {
                Wait::ToSend => write!(f, "waits to send to rank {rank}"),
                Wait::ToReceive => write!(f, "waits to receive from rank {rank}"),
                Wait::InCollective => write!(f, "waits in the collective for rank {rank}"),
                Wait::InStep(name) | Wait::InMeeting(name) | Wait::InPair(name) => {
                    write!(f, "waits to {name} and needs rank {rank}")
                }
                Wait::Behind if job == first.place.job => {
                    write!(f, "is queued behind rank {rank} of this communicator")
                }
                Wait::Behind => write!(f, "is queued behind rank {rank} of communicator {job}"),
            }?;
        }
        if self.0.len() > SHOWN { write!(f, ", and so on round {} ranks", self.0.len()) } else { Ok(()) }
    }
}
