// SPDX-License-Identifier: Apache-2.0
//! A rank's set-up calls, in which its caller waits for other ranks' callers, and no kernel has a part.
//!
//! One that all ranks make is a series of *steps*, which are numbered, and in each of which all exchange something. One
//! that only some make, such as a shrink, is a *meeting*, which is known by its name.

use quoit_transport::control;
use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::waits::{Need, Waiter};
use crate::Error;
use crate::base::set_up::{SetUpCall, Takers};

/// A step or a meeting that has failed for all who are in it, or who come to it later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SetUpFailure {
    pub(super) target: Target,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Target {
    /// For all ranks, or for the group whose first member this is.
    Step {
        number: u64,
        group: Option<usize>,
    },
    Meeting(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Cause {
    Fault(Fault),
    Control(control::Error),
}

impl Cause {
    pub(super) fn error_on(&self, rank: usize) -> Error {
        match self.clone() {
            Cause::Fault(fault) => fault.into(),
            Cause::Control(error) => Error::from_control(rank, error),
        }
    }
}

/// A step or a meeting that a caller is in.
pub(super) struct Open {
    pub(super) id: u64,
    pub(super) need: Need,

    pub(super) takers: Takers,
    /// Once a step's exchange is over and the ranks go on in groups, the first member of this rank's.
    pub(super) group: Option<usize>,
    /// Why the monitor has ended it.
    pub(super) error: Option<Error>,
}

impl Open {
    pub(super) fn name(&self) -> &str {
        match &self.need {
            Need::Step { name, .. } | Need::Meeting { name, .. } => name,
            Need::Collective(_) | Need::Messages => "",
        }
    }

    pub(super) fn target(&self) -> Target {
        match self.need {
            Need::Step { number, .. } => Target::Step { number, group: self.group },
            _ => Target::Meeting(self.name().into()),
        }
    }

    fn is_hit_by(&self, target: &Target) -> bool {
        match (&self.need, target) {
            (Need::Step { number: own, .. }, Target::Step { number, group: None }) => own == number,
            _ => self.target() == *target,
        }
    }
}

#[derive(Default)]
pub(super) struct SetUps {
    /// At most one step and one meeting. Of two meetings at once only the later is watched.
    open: Vec<Open>,
    /// The latest step that has begun, and the latest whose exchange has succeeded.
    pub(super) begun: u64,
    pub(super) finished: u64,
    /// How many steps and meetings have begun.
    pub(super) count: u64,
    /// Those of the latest step and of later ones, and those of meetings that have yet to be looked at.
    failures: Vec<SetUpFailure>,
}

impl SetUps {
    /// Its id is the new `count`.
    pub(super) fn begin(&mut self, SetUpCall { name, takers, .. }: SetUpCall) {
        self.count += 1;
        let need = match &takers {
            Takers::Healthy | Takers::All => {
                self.begun += 1;
                Need::Step { number: self.begun, name }
            }
            Takers::Members(members) => Need::Meeting { name, members: members.clone(), is_pair: false },
            Takers::Pair(members) => Need::Meeting { name, members: members.clone(), is_pair: true },
            Takers::Survivors(size) => Need::Meeting { name, members: (0..*size).collect(), is_pair: false },
        };
        let begun = self.begun;
        self.failures.retain(|failure| matches!(failure.target, Target::Step { number, .. } if number >= begun));
        self.open.retain(|open| open.need.waiter() != need.waiter());
        self.open.push(Open { id: self.count, need, takers, group: None, error: None });
    }

    pub(super) fn end(&mut self, id: u64) -> Option<Open> {
        let place = self.open.iter().position(|open| open.id == id)?;
        Some(self.open.remove(place))
    }

    pub(super) fn get(&self, waiter: Waiter) -> Option<&Open> {
        self.open.iter().find(|open| open.need.waiter() == waiter)
    }

    pub(super) fn get_mut(&mut self, waiter: Waiter) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.need.waiter() == waiter)
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.open.last().map(Open::name)
    }

    pub(super) fn add_failure(&mut self, failure: SetUpFailure) {
        let is_to_come = matches!(failure.target, Target::Step { number, .. } if number >= self.begun);
        let is_news = self.failures.iter().all(|known| known.target != failure.target);
        if is_news && (is_to_come || self.open.iter().any(|open| open.is_hit_by(&failure.target))) {
            self.failures.push(failure);
        }
    }

    pub(super) fn failure_of(&self, open: &Open) -> Option<&Cause> {
        self.failures.iter().find(|failure| open.is_hit_by(&failure.target)).map(|failure| &failure.cause)
    }

    /// Leaves out the next step if it has failed for a cause that the caller `knows`. Otherwise the caller's next call would
    /// be taken for it, and fail in its place.
    pub(super) fn skip_failed_step(&mut self, knows: impl Fn(&Cause) -> bool) {
        let next = Target::Step { number: self.begun + 1, group: None };
        if self.failures.iter().any(|failure| failure.target == next && knows(&failure.cause)) {
            self.begun += 1;
        }
    }
}
