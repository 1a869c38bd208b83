// SPDX-License-Identifier: Apache-2.0
//! Finds ranks that wait for each other in a cycle, by passing a probe along their waits. It does no I/O.
//!
//! A rank that has waited a second sends a probe to those that it needs. One that has yet to do what is needed passes the
//! probe on, if it is certain what holds it up: a wait of its own, or a launch of another communicator that is ahead on its
//! stream. All of that is read from counters and not from the clock, so no slowness can pass for a deadlock.

use std::collections::BTreeMap;
use std::time::Duration;

use quoit_kernels::abi::Holdup;
use serde::{Deserialize, Serialize};

use super::cycle::{Cycle, Hop, Place, Wait};

use super::waits::{Blocked, Need, Waiter};

/// One end of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct End {
    /// How many messages have begun.
    pub(crate) begun: u64,
    /// Whether the latest may be held up by the network alone.
    pub(crate) is_moving: bool,
    /// What keeps a sender's latest from ending. For a receiver, what a sender would say that knew all and had no room.
    pub(crate) holdup: Holdup,
}

impl End {
    /// Whether this receiver holds up a send with that `holdup`. One that found no room may have news on its way.
    fn explains(self, holdup: Holdup) -> bool {
        holdup == Holdup::TOO_LARGE || holdup != Holdup::NONE && holdup == self.holdup
    }
}

/// A launch of another communicator in this process, which is waiting and must end before a rank's next can begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blocker {
    pub(crate) place: Place,
    /// The id of its wait.
    pub(crate) wait: u64,
}

/// What keeps a rank from doing what another needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Wait(Blocked),
    Behind(Blocker),
    /// Its caller has had the call refused.
    Refusal,
}

/// A probe that waits at a rank for the state of some of its connections.
#[derive(Debug)]
pub(crate) struct Query {
    /// The ranks at their other ends. If the probe has come from one that waits for a message, that one is first.
    pub(crate) peers: Vec<usize>,
    pub(super) obstacle: Obstacle,
    probe: Probe,
}

impl Query {
    /// Whether the rank is in a launch of messages, which must be seen to have nothing to do.
    pub(crate) fn is_in_messages(&self) -> bool {
        self.obstacle.awaited_in_messages().is_some()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Probe {
    /// The id of the wait that it started from, and that rank's count of probes.
    wait: u64,
    serial: u64,
    /// How long that wait has lasted, and after how many collectives the rank last had a call refused.
    pub(super) waited: Duration,
    pub(super) refused_at: Option<u64>,
    /// The waits from that one on. All but the last have been confirmed.
    path: Vec<Hop>,
    /// What the last needs. For messages, how many it has begun to send to the receiver, and to take from it.
    pub(super) need: Need,
    begun: [u64; 2],
    /// The [`Holdup`] of the latest that it sends. One that is buffered needs nobody.
    holdup: u64,
    /// Whether a receiver that is late too is to pass it to the next rank. So all late ranks hear of a wait for all,
    /// though no rank knows who they are.
    pub(super) goes_round: bool,
}

pub(super) enum Step {
    Ask(Query),
    Tell(usize, Probe),
    /// To the next rank that takes part.
    Round(Probe),
    Hand(Blocker, Probe),
    /// This wait will never end, and why.
    Found(Blocked, Cycle),
    /// The sender needs a call that was refused here.
    Refused(Probe),
}

/// One rank's part in the search.
pub(super) struct Detector {
    place: Place,
    serial: u64,
    /// The latest probe from each origin that each of this rank's waiters has passed on.
    passed: BTreeMap<(Waiter, Place), u64>,
}

/// Of the probes in a cycle of messages only one rank's goes all round. Scrambling keeps the others short in a ring of rising ranks.
fn precedence(place: Place) -> (u32, u32) {
    ((place.rank as u32).wrapping_mul(0x9e37_79b9), place.job)
}

impl Obstacle {
    fn awaited_in_messages(&self) -> Option<&[usize]> {
        match self {
            Obstacle::Wait(Blocked { need: Need::Messages, awaited, .. }) => Some(awaited),
            _ => None,
        }
    }
}

impl Probe {
    /// The rank whose need it carries.
    pub(super) fn sender(&self) -> Option<usize> {
        self.path.last().map(|hop| hop.place.rank)
    }

    pub(super) fn is_from_origin(&self) -> bool {
        self.path.len() == 1
    }

    /// Whether the last wait is for a message of this rank's that is yet to be confirmed.
    fn asks_for_message(&self) -> bool {
        self.need == Need::Messages && self.path.last().is_some_and(|hop| hop.wait.is_for_message())
    }

    fn with_hop(&self, place: Place, wait: Wait, need: Need) -> Probe {
        let mut probe = Probe { need, goes_round: false, ..self.clone() };
        probe.path.push(Hop { place, wait });
        probe
    }
}

impl Detector {
    pub(super) fn new(place: Place) -> Detector {
        Detector { place, serial: 0, passed: BTreeMap::new() }
    }

    /// For a waiter whose wait has ended.
    pub(super) fn forget(&mut self, waiter: Waiter) {
        self.passed.retain(|&(own, _), _| own != waiter);
    }

    pub(super) fn start(&mut self, mut blocked: Blocked, waited: Duration, refused_at: Option<u64>) -> Vec<Step> {
        if blocked.need.waiter() == Waiter::Step {
            // A step gives way to a meeting, so it must find their cycle itself, and going round may stop short of that rank.
            let senders = self.passed.keys().filter(|(waiter, it)| *waiter == Waiter::Step && it.job == self.place.job);
            blocked.awaited.extend(senders.map(|(_, place)| place.rank));
        }
        self.serial += 1;
        let (wait, serial, need) = (blocked.id, self.serial, blocked.need.clone());
        let probe = Probe {
            wait,
            serial,
            waited,
            refused_at,
            path: Vec::new(),
            need,
            begun: [0; 2],
            holdup: 0,
            goes_round: false,
        };
        self.receive(Obstacle::Wait(blocked), probe)
    }

    /// For a probe whose need this rank has yet to meet, as far as can be told without its connections.
    pub(super) fn receive(&mut self, obstacle: Obstacle, probe: Probe) -> Vec<Step> {
        let sender = probe.sender().filter(|_| probe.asks_for_message());
        let awaited = obstacle.awaited_in_messages().filter(|_| sender.is_some() || !self.is_home(&obstacle, &probe));
        if self.drops(&obstacle, &probe) {
            Vec::new()
        } else if sender.is_some() || awaited.is_some() {
            let peers = sender.iter().chain(awaited.unwrap_or_default()).copied().collect();
            vec![Step::Ask(Query { peers, obstacle, probe })]
        } else {
            self.follow(obstacle, probe, &[])
        }
    }

    /// `ends` answer the query, whose obstacle is still there.
    pub(super) fn answer(&mut self, Query { obstacle, mut probe, .. }: Query, mut ends: &[[End; 2]]) -> Vec<Step> {
        if let (true, Some(hop), Some((&[sending, receiving], rest))) =
            (probe.asks_for_message(), probe.path.last_mut(), ends.split_first())
        {
            let [sends, receives] = probe.begun;
            let lags = |end: End, theirs: u64| !end.is_moving && theirs.wrapping_sub(end.begun) as i64 > 0;
            let holds_up_send = lags(receiving, sends) && receiving.explains(Holdup(probe.holdup));
            let waits = [(Wait::ToSend, holds_up_send), (Wait::ToReceive, lags(sending, receives))];
            let Some((wait, _)) = waits.into_iter().find(|&(_, holds)| holds) else { return Vec::new() };
            hop.wait = wait;
            ends = rest;
        }
        if self.drops(&obstacle, &probe) { Vec::new() } else { self.follow(obstacle, probe, ends) }
    }

    /// For a probe whose last wait is confirmed. `ends` are those with the ranks that this one awaits in messages.
    fn follow(&mut self, obstacle: Obstacle, probe: Probe, ends: &[[End; 2]]) -> Vec<Step> {
        let is_home = self.is_home(&obstacle, &probe);
        let blocked = match obstacle {
            Obstacle::Refusal => return vec![Step::Refused(probe)],
            Obstacle::Behind(blocker) => {
                return vec![Step::Hand(blocker, probe.with_hop(self.place, Wait::Behind, probe.need.clone()))];
            }
            Obstacle::Wait(blocked) if is_home => return vec![Step::Found(blocked, Cycle::new(probe.path))],
            Obstacle::Wait(blocked) => blocked,
        };
        let origin = probe.path.first().map(|hop| hop.place);
        if let Some(origin) = origin {
            self.passed.insert((blocked.need.waiter(), origin), probe.serial);
        }
        let probe = probe.with_hop(self.place, Wait::of(&blocked.need), blocked.need);
        if probe.need == Need::Messages {
            let tell = |(&peer, ends): (&usize, &[End; 2])| {
                Step::Tell(peer, Probe { begun: ends.map(|end| end.begun), holdup: ends[0].holdup.0, ..probe.clone() })
            };
            return blocked.awaited.iter().zip(ends).map(tell).collect();
        }
        // Going round, it stops at the first rank that is not late. These may be late beyond that one.
        let known = origin.filter(|origin| origin.job == self.place.job).map(|origin| origin.rank);
        let others = known
            .into_iter()
            .chain(blocked.awaited)
            .filter(|&peer| peer != self.place.rank && probe.need.concerns(peer));
        let mut steps = Vec::from_iter(others.map(|peer| Step::Tell(peer, probe.clone())));
        steps.push(Step::Round(Probe { goes_round: true, ..probe }));
        steps
    }

    fn is_home(&self, obstacle: &Obstacle, probe: &Probe) -> bool {
        let (Obstacle::Wait(blocked), Some(first)) = (obstacle, probe.path.first()) else { return false };
        first.place == self.place && blocked.id == probe.wait && first.wait.waiter() == blocked.need.waiter()
    }

    /// Whether this rank's own probe takes the place of that one, or it has been passed on already.
    fn drops(&self, obstacle: &Obstacle, probe: &Probe) -> bool {
        let (Obstacle::Wait(blocked), Some(first)) = (obstacle, probe.path.first()) else { return false };
        let passed = self.passed.get(&(blocked.need.waiter(), first.place));
        let outranks = !first.wait.is_for_message() || precedence(self.place) <= precedence(first.place);
        let is_replaced = blocked.need == Need::Messages && outranks;
        !self.is_home(obstacle, probe) && (is_replaced || passed.is_some_and(|&serial| serial >= probe.serial))
    }
}

#[cfg(test)]
mod tests;
