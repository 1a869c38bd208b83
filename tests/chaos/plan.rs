// SPDX-License-Identifier: Apache-2.0
//! Draws the faults of a round.

use std::time::Duration;

use quoit_tests::ON_GPU;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::fault::Fault;
use crate::options::Options;

/// Faults that take a heartbeat timeout are rare, as they take most of a run's time.
const WEIGHTS: [(Fault, u32); 8] = {
    use Fault::*;
    [(Kill, 70), (Exit, 24), (Abort, 32), (Drop, 32), (Revoke, 24), (ShortStop, 13), (CloseStop, 1), (LongStop, 4)]
};

/// Processes that share a GPU take turns of 2 ms.
const BEAT: Duration = Duration::from_millis(if ON_GPU { 60 } else { 8 });

#[derive(Clone, Debug)]
pub(crate) struct Strike {
    pub(crate) fault: Fault,
    pub(crate) victims: Vec<usize>,
    /// Whether the delay runs from a survivor's error, rather than from the strike before.
    pub(crate) is_in_recovery: bool,
    pub(crate) delay: Duration,
    /// For a short or a close stop.
    pub(crate) length: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) strikes: Vec<Strike>,
    /// The ranks that are in no call at the first strike.
    pub(crate) resting: Vec<usize>,
    /// Whether a silence ends while the others recover, rather than after.
    pub(crate) mends_early: bool,
}

/// Up to `most`, and as often short as long.
pub(crate) fn any_time(random: &mut SmallRng, most: Duration) -> Duration {
    most.mul_f64(random.random::<f64>()) / (1 << random.random_range(0..5))
}

pub(crate) fn any_delay(random: &mut SmallRng) -> Duration {
    any_time(random, BEAT)
}

impl Plan {
    /// `hosts` has each rank's, and the process of rank `elder` must live.
    pub(crate) fn draw(random: &mut SmallRng, options: &Options, hosts: &[char], elder: usize) -> Plan {
        let is_wanted = |fault| options.faults.is_empty() || options.faults.contains(&fault);
        let weight = |&(fault, weight): &(Fault, u32)| if is_wanted(fault) { weight } else { 0 };
        let strike = |random: &mut SmallRng, spared: &[usize]| {
            let fault =
                if options.kills_only { Fault::Kill } else { WEIGHTS.choose_weighted(random, weight).unwrap().0 };
            let may_suffer = |rank: &usize| !(spared.contains(rank) || fault.ends_the_process() && *rank == elder);
            let victim = *Vec::from_iter((0..hosts.len()).filter(may_suffer)).choose(random).unwrap();
            let length = match fault {
                Fault::ShortStop => any_time(random, options.heartbeat_timeout / 4),
                Fault::CloseStop => options.heartbeat_timeout.mul_f64(random.random_range(0.7..1.3)),
                _ => Duration::ZERO,
            };
            Strike { fault, victims: vec![victim], is_in_recovery: false, delay: any_delay(random), length }
        };
        let mut strikes = vec![strike(random, &[])];
        let losers = losing_side(hosts);
        if options.partitions && !losers.is_empty() && random.random_ratio(1, 3) {
            (strikes[0].fault, strikes[0].victims) = (Fault::Partition, losers);
        } else if !options.kills_only && hosts.len() > 3 && random.random_ratio(1, 3) {
            let (first, mut second) = (strikes[0].fault, strike(random, &strikes[0].victims));
            match random.random_range(0..4) {
                0 => second.delay = Duration::ZERO,
                1 => {}
                _ => second.is_in_recovery = first.is_felt(),
            }
            // Two silent ranks of four could leave no majority. So could a kill that no rank of its namespace lives to witness.
            let may_fall_silent = |fault: Fault| {
                fault.is_silence() || fault == Fault::ShortStop || options.partitions && fault == Fault::Kill
            };
            strikes.extend((!(may_fall_silent(first) && may_fall_silent(second.fault))).then_some(second));
        }
        let resting = match random.random_range(0..8) {
            0 if !options.kills_only => Vec::from_iter(0..hosts.len()),
            pick if pick < if options.kills_only { 4 } else { 2 } => strikes[0].victims.clone(),
            _ => Vec::new(),
        };
        Plan { strikes, resting, mends_early: random.random() }
    }

    pub(crate) fn fate_of(&self, rank: usize) -> Option<Fault> {
        self.strikes.iter().find(|strike| strike.victims.contains(&rank)).map(|strike| strike.fault)
    }
}

/// The ranks of the smaller of two hosts. A tie goes to that of rank 0.
fn losing_side(hosts: &[char]) -> Vec<usize> {
    let (with_first, others): (Vec<_>, Vec<_>) = (0..hosts.len()).partition(|&rank| hosts[rank] == hosts[0]);
    if with_first.len() < others.len() { with_first } else { others }
}
