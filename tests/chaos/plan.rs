// SPDX-License-Identifier: Apache-2.0
//! Draws the faults of a round.

use std::time::Duration;

use quoit_tests::ON_GPU;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::fault::Fault;
use crate::messages::Terms;
use crate::options::Options;

/// Faults that take a heartbeat timeout or some seconds are rare, as they take most of a run's time.
const WEIGHTS: [(Fault, u32); 15] = [
    (Fault::Kill, 140),
    (Fault::Exit, 48),
    (Fault::Abort, 64),
    (Fault::Drop, 64),
    (Fault::Revoke, 48),
    (Fault::ShortStop, 26),
    (Fault::CloseStop, 2),
    (Fault::LongStop, 8),
    (Fault::Pause, 10),
    (Fault::CorrectedRefusal, 16),
    (Fault::Refusal, 1),
    (Fault::OutOfMemory, 1),
    (Fault::OutOfDescriptors, 12),
    (Fault::Reset, 3),
    (Fault::LargePacketLoss, 2),
];

/// Processes that share a GPU take turns of 2 ms.
const BEAT: Duration = Duration::from_millis(if ON_GPU { 60 } else { 8 });

#[derive(Clone, Debug)]
pub(crate) struct Strike {
    pub(crate) fault: Fault,
    pub(crate) victims: Vec<usize>,
    /// Whether the delay runs from a survivor's error, rather than from the strike before.
    pub(crate) is_in_recovery: bool,
    pub(crate) delay: Duration,
    /// For a fault that ends by the clock.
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
    pub(crate) fn draw(random: &mut SmallRng, options: &Options, terms: Terms, hosts: &[char], elder: usize) -> Plan {
        let is_possible = |fault: Fault| match fault {
            Fault::Pause => terms.allows_pauses,
            Fault::CloseStop | Fault::LongStop => !terms.allows_pauses,
            _ => !fault.breaks_a_connection() || hosts.iter().any(|host| *host != hosts[0]),
        };
        let strike = |random: &mut SmallRng, spared: &[usize]| {
            let is_drawn = |fault: Fault| {
                options.draws(fault) && is_possible(fault) && (spared.is_empty() || !fault.comes_first())
            };
            let drawn = WEIGHTS.choose_weighted(random, |&(fault, weight)| if is_drawn(fault) { weight } else { 0 });
            let fault = if options.kills_only { Fault::Kill } else { drawn.map_or(Fault::ShortStop, |drawn| drawn.0) };
            let may_suffer = |rank: &usize| !(spared.contains(rank) || fault.ends_the_process() && *rank == elder);
            let victim = *Vec::from_iter((0..hosts.len()).filter(may_suffer)).choose(random).unwrap();
            let length = match fault {
                Fault::ShortStop => any_time(random, options.heartbeat_timeout / 4),
                Fault::CloseStop => options.heartbeat_timeout.mul_f64(random.random_range(0.7..1.3)),
                Fault::Pause => options.heartbeat_timeout.mul_f64(random.random_range(1.0..3.0)),
                Fault::CorrectedRefusal => any_time(random, Duration::from_millis(200)),
                Fault::OutOfDescriptors => any_time(random, Duration::from_secs(2)),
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
                fault.is_silence()
                    || matches!(fault, Fault::ShortStop | Fault::OutOfDescriptors)
                    || options.partitions && fault == Fault::Kill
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
