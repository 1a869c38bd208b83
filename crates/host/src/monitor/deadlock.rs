// SPDX-License-Identifier: Apache-2.0
//! Finds ranks that wait for each other in a cycle, by passing a probe along their waits. It does no I/O.
//!
//! A rank waits for a peer if it has begun a message that the peer has not, and will not in its present launch;
//! or if it is in a collective that the peer has not entered. Both are read from counters and not from the
//! clock, so no slowness can pass for a deadlock. Every cycle has a message in it, so probes start at those.

use std::collections::BTreeMap;
use std::fmt;

use quoit_kernels::abi::CallNumber;
use serde::{Deserialize, Serialize};

/// A launch that has waited long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Blocked {
    /// Its collective, or for messages the rank's next.
    pub(super) call: u64,
    /// For messages, what tells the launch from any other, and the ranks that it waits for.
    pub(super) messages: Option<(u64, Vec<usize>)>,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct End {
    /// How many messages have begun.
    pub(crate) begun: u64,
    /// Whether the latest may be held up by the network alone.
    pub(crate) is_moving: bool,
}

/// A probe that waits at a rank for the state of some of its connections.
#[derive(Debug)]
pub(crate) struct Query {
    /// The ranks at their other ends. If the probe has come from a rank, that one is first.
    pub(crate) peers: Vec<usize>,
    blocked: Blocked,
    probe: Probe,
}

impl Query {
    /// Whether the rank is in a launch of messages, which must be seen to have nothing to do.
    pub(crate) fn is_in_messages(&self) -> bool {
        self.blocked.messages.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Wait {
    ToSend,
    ToReceive,
    InCollective,
}

/// Ranks that each wait for the next, from the lowest on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cycle(Vec<(usize, Wait)>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Probe {
    origin: usize,
    /// The origin's launch, its next collective, and its count of probes.
    launch: u64,
    call: u64,
    serial: u64,
    /// The waits that have been confirmed.
    path: Vec<(usize, Wait)>,
    /// The sender, and how many messages it has begun to send to the receiver and to take from it. A rank in a
    /// collective has added itself to the path instead.
    sender: Option<(usize, [u64; 2])>,
}

pub(super) enum Step {
    Ask(Query),
    /// Probes, each with the rank that it goes to.
    Pass(Vec<(usize, Probe)>),
    /// The launch that is stuck, its next collective, and why.
    Found {
        launch: u64,
        call: u64,
        cycle: Cycle,
    },
}

/// One rank's part in the search.
pub(super) struct Detector {
    rank: usize,
    serial: u64,
    /// The latest probe that it has passed on for each origin.
    passed: BTreeMap<usize, u64>,
}

/// Of the probes in a cycle only one rank's goes all round. Scrambling keeps the others short in a ring of rising ranks.
fn precedence(rank: usize) -> u32 {
    (rank as u32).wrapping_mul(0x9e37_79b9)
}

impl Blocked {
    fn launch(&self) -> Option<u64> {
        self.messages.as_ref().map(|&(launch, _)| launch)
    }

    fn awaited(&self) -> &[usize] {
        self.messages.as_ref().map_or(&[], |(_, awaited)| awaited)
    }
}

impl Detector {
    pub(super) fn new(rank: usize) -> Detector {
        Detector { rank, serial: 0, passed: BTreeMap::new() }
    }

    pub(super) fn start(&mut self, blocked: Blocked) -> Option<Step> {
        let launch = blocked.launch()?;
        self.serial += 1;
        let probe = Probe {
            origin: self.rank,
            launch,
            call: blocked.call,
            serial: self.serial,
            path: Vec::new(),
            sender: None,
        };
        Some(Step::Ask(Query { peers: blocked.awaited().to_vec(), blocked, probe }))
    }

    pub(super) fn receive(&self, blocked: Blocked, probe: Probe) -> Option<Step> {
        let Some((sender, _)) = probe.sender else { return self.is_home(&blocked, &probe).then(|| probe.found()) };
        if self.drops(&blocked, &probe) {
            return None;
        }
        Some(Step::Ask(Query { peers: [&[sender], blocked.awaited()].concat(), blocked, probe }))
    }

    /// `ends` answer the query, and `blocked` is how the rank waits now.
    pub(super) fn answer(&mut self, blocked: &Blocked, query: Query, ends: &[[End; 2]]) -> Option<Step> {
        let Query { peers, blocked: before, mut probe } = query;
        if (blocked.call, blocked.launch()) != (before.call, before.launch()) {
            return None;
        }
        let Some((sender, [sends, receives])) = probe.sender.take() else {
            return Some(probe.pass_on(self.rank, &peers, ends));
        };
        let lags = |end: End, theirs: u64| !end.is_moving && theirs.wrapping_sub(end.begun) as i64 > 0;
        let [sending, receiving] = ends[0];
        let waits = [(Wait::ToSend, lags(receiving, sends)), (Wait::ToReceive, lags(sending, receives))];
        probe.path.push((sender, waits.into_iter().find(|&(_, holds)| holds)?.0));
        if self.is_home(blocked, &probe) {
            Some(probe.found())
        } else if self.drops(blocked, &probe) {
            None
        } else if blocked.messages.is_some() {
            self.passed.insert(probe.origin, probe.serial);
            Some(probe.pass_on(self.rank, &peers[1..], &ends[1..]))
        } else {
            let [own, origins] = [blocked.call, probe.call].map(CallNumber::new);
            probe.path.push((self.rank, Wait::InCollective));
            (!own.is_before(origins)).then(|| Step::Pass(vec![(probe.origin, probe)]))
        }
    }

    fn is_home(&self, blocked: &Blocked, probe: &Probe) -> bool {
        self.rank == probe.origin && blocked.launch() == Some(probe.launch)
    }

    /// Whether this rank's own probe takes the place of that one, or it has been passed on already.
    fn drops(&self, blocked: &Blocked, probe: &Probe) -> bool {
        let is_repeated = self.passed.get(&probe.origin).is_some_and(|&serial| serial >= probe.serial);
        let yields = precedence(self.rank) <= precedence(probe.origin);
        blocked.messages.is_some() && !self.is_home(blocked, probe) && (yields || is_repeated)
    }
}

impl Probe {
    fn pass_on(&self, rank: usize, peers: &[usize], ends: &[[End; 2]]) -> Step {
        let probe = |ends: &[End; 2]| Probe { sender: Some((rank, ends.map(|end| end.begun))), ..self.clone() };
        Step::Pass(peers.iter().copied().zip(ends.iter().map(probe)).collect())
    }

    fn found(mut self) -> Step {
        let lowest = (0..self.path.len()).min_by_key(|&step| self.path[step].0).unwrap_or(0);
        self.path.rotate_left(lowest);
        Step::Found { launch: self.launch, call: self.call, cycle: Cycle(self.path) }
    }
}

impl Cycle {
    pub(super) fn ranks(&self) -> Vec<usize> {
        self.0.iter().map(|&(rank, _)| rank).collect()
    }
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let Some(&(first, _)) = self.0.first() else { return Ok(()) };
        write!(f, "rank {first}")?;
        for (step, (_, wait)) in self.0.iter().enumerate().take(SHOWN) {
            let (which, next) = (if step == 0 { "" } else { ", which" }, self.0[(step + 1) % self.0.len()].0);
            let how = match wait {
                Wait::ToSend => "to send to",
                Wait::ToReceive => "to receive from",
                Wait::InCollective => "in the collective for",
            };
            write!(f, "{which} waits {how} rank {next}")?;
        }
        if self.0.len() > SHOWN { write!(f, ", and so on round {} ranks", self.0.len()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests;
