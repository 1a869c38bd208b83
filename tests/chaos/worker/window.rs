// SPDX-License-Identifier: Apache-2.0
//! Calls on a window over the worker's own memory, and the check that no late peer changes that after a recovery.

use quoit::{Communicator, Op, Result, Window};
use quoit_tests::{Registrable, ramp};

use super::listener::say;
use crate::messages::Report;

const LEN: usize = 1 << 18;
/// Enough for most stops to find their victim in one of them.
const CALLS: usize = 8;

pub(super) struct Lent {
    memory: Registrable,
    window: Option<Window<f32>>,
    /// Whether it has been filled after a recovery, and so must not change.
    is_sealed: bool,
}

/// No rank's input has any of these.
fn seal() -> Vec<f32> {
    vec![-1.0; LEN]
}

impl Lent {
    pub(super) fn new(own: &Communicator) -> Lent {
        Lent { memory: Registrable::new(own, LEN), window: None, is_sealed: false }
    }

    /// Collective, and comes before the round's faults.
    pub(super) fn register(&mut self, comm: &Communicator) {
        self.memory.copy_from(&ramp(comm.rank(), LEN));
        self.window = Some(self.memory.register(comm).unwrap());
    }

    /// A maximum in place gives the same result however often it is taken.
    pub(super) fn work(&mut self, comm: &Communicator) -> Result<()> {
        let Some(window) = &mut self.window else { return Ok(()) };
        let queued = (0..CALLS).try_for_each(|_| comm.all_reduce_in_place(&mut *window, Op::Max));
        queued.and(comm.synchronize())?;
        let greater = |a: Vec<f32>, b: Vec<f32>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        if Some(window.to_vec()?) != (0..comm.size()).map(|rank| ramp(rank, LEN)).reduce(greater) {
            say(&Report::Wrong("a wrong result in a window".into()));
        }
        Ok(())
    }

    /// For a rank that has shrunk, or dropped its communicator.
    pub(super) fn seal(&mut self) {
        if self.window.is_some() {
            self.memory.copy_from(&seal());
            (self.window, self.is_sealed) = (None, true);
        }
    }

    /// Does what a late peer must not.
    pub(super) fn spoil(&self) {
        self.memory.copy_from(&[1.0]);
    }

    /// For when the round is over, so that every rank that was stopped has woken and come to an end.
    pub(super) fn check(&mut self) {
        self.window = None;
        if std::mem::take(&mut self.is_sealed) && self.memory.to_vec() != seal() {
            say(&Report::Wrong("a late write changed a window's memory after the recovery".into()));
        }
    }
}
