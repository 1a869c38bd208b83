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
pub(super) struct Stall {
    /// Its collective, or for messages the rank's next.
    pub(super) call: u64,
    /// For messages, what tells the launch from any other, and the ranks that it waits for.
    pub(super) messages: Option<(u64, Vec<usize>)>,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct End {
    /// How many messages have begun.
    pub(super) begun: u64,
    /// Whether the latest may be held up by the network alone.
    pub(super) is_moving: bool,
}

pub(super) trait Scene {
    fn stall(&self, rank: usize) -> Option<Stall>;

    /// The rank's sending and receiving end with each of `peers`, as they stood while `stall` had nothing to do.
    fn ends(&self, rank: usize, stall: &Stall, peers: &[usize]) -> Option<Vec<[End; 2]>>;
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
    trail: Vec<(usize, Wait)>,
    /// The sender, and how many messages it has begun to send to the receiver and to take from it. A rank in a
    /// collective has added itself to the trail instead.
    suspicion: Option<(usize, [u64; 2])>,
}

pub(super) enum Outcome {
    /// Probes, each with the rank that it goes to.
    Pass(Vec<(usize, Probe)>),
    /// The launch that is stuck, its next collective, and why.
    Found(u64, u64, Cycle),
}

#[derive(Default)]
pub(super) struct Detector {
    serial: u64,
    /// The latest probe that each rank has passed on for each origin.
    passed: BTreeMap<(usize, usize), u64>,
}

/// Of the probes in a cycle only one rank's goes all round. Scrambling keeps the others short in a ring of rising ranks.
fn precedence(rank: usize) -> u32 {
    (rank as u32).wrapping_mul(0x9e37_79b9)
}

impl Detector {
    pub(super) fn start(&mut self, scene: &impl Scene, rank: usize) -> Option<Outcome> {
        let stall = scene.stall(rank)?;
        let (launch, awaited) = stall.messages.as_ref()?;
        self.serial += 1;
        let probe = Probe {
            origin: rank,
            launch: *launch,
            call: stall.call,
            serial: self.serial,
            trail: Vec::new(),
            suspicion: None,
        };
        Some(probe.pass_on(rank, awaited, &scene.ends(rank, &stall, awaited)?))
    }

    pub(super) fn follow(&mut self, scene: &impl Scene, rank: usize, mut probe: Probe) -> Option<Outcome> {
        let stall = scene.stall(rank)?;
        let (launch, awaited) = stall.messages.clone().unzip();
        let is_home = rank == probe.origin && launch == Some(probe.launch);
        let Some((sender, begun)) = probe.suspicion.take() else { return is_home.then(|| probe.found()) };
        let is_unwanted = precedence(rank) <= precedence(probe.origin)
            || self.passed.get(&(rank, probe.origin)).is_some_and(|&serial| serial >= probe.serial);
        if launch.is_some() && !is_home && is_unwanted {
            return None;
        }

        let peers = [vec![sender], awaited.unwrap_or_default()].concat();
        let ends = scene.ends(rank, &stall, &peers)?;
        let lags = |end: End, theirs: u64| !end.is_moving && theirs.wrapping_sub(end.begun) as i64 > 0;
        let waits = [(Wait::ToSend, lags(ends[0][1], begun[0])), (Wait::ToReceive, lags(ends[0][0], begun[1]))];
        probe.trail.push((sender, waits.into_iter().find(|&(_, holds)| holds)?.0));
        if is_home {
            Some(probe.found())
        } else if launch.is_some() {
            self.passed.insert((rank, probe.origin), probe.serial);
            Some(probe.pass_on(rank, &peers[1..], &ends[1..]))
        } else {
            let [own, origins] = [stall.call, probe.call].map(|call| CallNumber::new(call));
            probe.trail.push((rank, Wait::InCollective));
            (!own.is_before(origins)).then(|| Outcome::Pass(vec![(probe.origin, probe)]))
        }
    }
}

impl Probe {
    fn pass_on(&self, rank: usize, peers: &[usize], ends: &[[End; 2]]) -> Outcome {
        let probe = |ends: &[End; 2]| Probe { suspicion: Some((rank, ends.map(|end| end.begun))), ..self.clone() };
        Outcome::Pass(peers.iter().copied().zip(ends.iter().map(probe)).collect())
    }

    fn found(mut self) -> Outcome {
        let lowest = (0..self.trail.len()).min_by_key(|&step| self.trail[step].0).unwrap_or(0);
        self.trail.rotate_left(lowest);
        Outcome::Found(self.launch, self.call, Cycle(self.trail))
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
