// SPDX-License-Identifier: Apache-2.0
//! What the ranks of a communicator are to do. Every buffer is made before anything is launched,
//! since `compute-sanitizer` lets a kernel touch only what was allocated before its launch.

use quoit::{Algorithm, Communicator, DataType, Group};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::number::with_type;
use super::step::{Case, Step, call_steps, message_steps};

pub(crate) struct Script {
    /// For each rank, in order.
    pub(crate) steps: Vec<Vec<Box<dyn Step>>>,
    algorithm: Algorithm,
    random: SmallRng,
}

impl Script {
    /// An empty script for communicators that were made with `algorithm`.
    pub(crate) fn new(comms: &[Communicator], algorithm: Algorithm, seed: u64) -> Script {
        Script { steps: comms.iter().map(|_| Vec::new()).collect(), algorithm, random: SmallRng::seed_from_u64(seed) }
    }

    pub(crate) fn of_cases(comms: &[Communicator], algorithm: Algorithm, cases: &[Case]) -> Script {
        let mut script = Script::new(comms, algorithm, 0);
        let in_rank_order = !matches!(script.algorithm, Algorithm::Ring | Algorithm::RingLl);
        for &case in cases {
            let steps = with_type!(case.call.data_type, call_steps(comms, case, in_rank_order));
            script.steps.iter_mut().zip(steps).for_each(|(steps, step)| steps.push(step));
        }
        script
    }

    pub(crate) fn add_message(&mut self, from: &Communicator, to: &Communicator, data_type: DataType, count: usize) {
        let [send, recv] = with_type!(data_type, message_steps([from, to], count, &mut self.random));
        self.steps[from.rank()].push(send);
        self.steps[to.rank()].push(recv);
    }

    /// Puts each rank's steps in an order of its own, changing nothing about which of them match.
    pub(crate) fn shuffle(&mut self) {
        for steps in &mut self.steps {
            let mut lanes: Vec<_> = steps.iter().map(|step| step.lane()).collect();
            lanes.shuffle(&mut self.random);
            let first_in = |lane| steps.remove(steps.iter().position(|step| step.lane() == lane).unwrap());
            *steps = lanes.into_iter().map(first_in).collect();
        }
    }

    /// Adds all of one rank's steps to a group.
    pub(crate) fn join<'a>(&'a mut self, group: &mut Group<'a>, comm: &'a Communicator) {
        self.steps[comm.rank()].iter_mut().for_each(|step| step.join(group, comm).unwrap());
    }

    /// Queues the steps of the ranks in `comms`, as one group on each rank that `is_grouped` picks.
    pub(crate) fn issue(&mut self, comms: &[Communicator], is_grouped: impl Fn(usize) -> bool) {
        let (grouped, ungrouped): (Vec<_>, Vec<_>) = comms.iter().partition(|comm| is_grouped(comm.rank()));
        for comm in grouped {
            let mut group = Group::new();
            self.join(&mut group, comm);
            group.end().unwrap();
        }
        // Ranks take turns, because a launch blocks once the driver's queue is full.
        for turn in 0..self.steps.iter().map(Vec::len).max().unwrap() {
            for comm in &ungrouped {
                if let Some(step) = self.steps[comm.rank()].get_mut(turn) {
                    step.issue(comm).unwrap();
                }
            }
        }
    }

    /// Waits for the ranks in `comms`, and checks every buffer of theirs.
    #[track_caller]
    pub(crate) fn check(&self, comms: &[Communicator]) {
        comms.iter().for_each(|comm| assert_eq!(comm.synchronize(), Ok(()), "{}: {comm:?}", self.algorithm));
        for comm in comms {
            for (index, step) in self.steps[comm.rank()].iter().enumerate() {
                assert_eq!(step.verdict(), Ok(()), "{}: {comm:?}: step {index}", self.algorithm);
            }
        }
    }

    /// Queues all steps before it checks any, so that quick ranks run ahead of slow ones.
    #[track_caller]
    pub(crate) fn run(mut self, comms: &[Communicator], is_grouped: impl Fn(usize) -> bool) {
        self.issue(comms, is_grouped);
        self.check(comms);
    }
}

pub(crate) fn grouped(_rank: usize) -> bool {
    true
}

pub(crate) fn ungrouped(_rank: usize) -> bool {
    false
}
