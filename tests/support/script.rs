// SPDX-License-Identifier: Apache-2.0
//! What the ranks of a communicator are to do. Every buffer is made before anything is launched,
//! since `compute-sanitizer` lets a kernel touch only what was allocated before its launch.

use quoit::{Algorithm, Communicator, DataType, Group};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::order::Order;
use super::step::{Case, Step, call_steps, message_steps};
use super::values::random_for;
use crate::{Held, Job, together, with_type};

pub struct Script {
    /// For each rank, in order.
    pub steps: Held<Vec<Box<dyn Step>>>,
    algorithm: Algorithm,
    random: SmallRng,
}

impl Script {
    /// An empty script for communicators that were made with `algorithm`.
    pub fn new(comms: &Job, algorithm: Algorithm, seed: u64) -> Script {
        Script { steps: comms.map(|_| Vec::new()), algorithm, random: SmallRng::seed_from_u64(seed) }
    }

    pub fn of_cases(comms: &Job, algorithm: Algorithm, cases: &[Case]) -> Script {
        Script::new(comms, algorithm, 0).with_cases(comms, cases, &comms.order(algorithm))
    }

    /// If the `order` is unknown, the inputs are such that it cannot matter.
    pub fn with_cases(mut self, comms: &Job, cases: &[Case], order: &Order) -> Script {
        for &case in cases {
            let mut steps = with_type!(case.call.data_type, call_steps(comms, case, order));
            comms.ranks().for_each(|rank| self.steps[rank].extend(steps.take(rank)));
        }
        self
    }

    pub fn add_message(&mut self, comms: &Job, from_and_to: (usize, usize), data_type: DataType, count: usize) {
        for (rank, step) in with_type!(data_type, message_steps(comms, from_and_to, count, &mut self.random)) {
            self.steps[rank].push(step);
        }
    }

    /// Puts each rank's steps in an order of its own, changing nothing about which of them match.
    pub fn shuffle(&mut self) {
        let seed = self.random.random();
        for (rank, steps) in self.steps.ranks().zip(self.steps.iter_mut()) {
            let mut lanes: Vec<_> = steps.iter().map(|step| step.lane()).collect();
            lanes.shuffle(&mut random_for(rank, seed));
            let first_in = |lane| steps.remove(steps.iter().position(|step| step.lane() == lane).unwrap());
            *steps = lanes.into_iter().map(first_in).collect();
        }
    }

    /// Adds all of one rank's steps to a group.
    pub fn join<'a>(&'a mut self, group: &mut Group<'a>, comm: &'a Communicator) {
        self.steps[comm.rank()].iter_mut().for_each(|step| step.join(group, comm).unwrap());
    }

    /// Queues the steps of the ranks in `comms`, as one group on each rank that `is_grouped` picks.
    /// Every process must call it.
    pub fn issue(&mut self, comms: &[Communicator], is_grouped: impl Fn(usize) -> bool) {
        // A kernel that waits in one process slows every copy that another makes on the same GPU.
        together();
        let (grouped, ungrouped): (Vec<_>, Vec<_>) = comms.iter().partition(|comm| is_grouped(comm.rank()));
        for comm in grouped {
            let mut group = Group::new();
            self.join(&mut group, comm);
            group.end().unwrap();
        }
        // Ranks take turns, because a launch blocks once the driver's queue is full.
        for turn in 0..self.steps.iter().map(Vec::len).max().unwrap_or(0) {
            for comm in &ungrouped {
                if let Some(step) = self.steps[comm.rank()].get_mut(turn) {
                    step.issue(comm).unwrap();
                }
            }
        }
    }

    /// Waits for the ranks in `comms`, and checks every buffer of theirs.
    #[track_caller]
    pub fn check(&self, comms: &[Communicator]) {
        comms.iter().for_each(|comm| assert_eq!(comm.synchronize(), Ok(()), "{}: {comm:?}", self.algorithm));
        for comm in comms {
            for (index, step) in self.steps[comm.rank()].iter().enumerate() {
                assert_eq!(step.verdict(), Ok(()), "{}: {comm:?}: step {index}", self.algorithm);
            }
        }
    }

    /// Queues all steps before it checks any, so that quick ranks run ahead of slow ones.
    #[track_caller]
    pub fn run(mut self, comms: &[Communicator], is_grouped: impl Fn(usize) -> bool) {
        self.issue(comms, is_grouped);
        self.check(comms);
    }
}

pub fn grouped(_rank: usize) -> bool {
    true
}

pub fn ungrouped(_rank: usize) -> bool {
    false
}
