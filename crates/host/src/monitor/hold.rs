// SPDX-License-Identifier: Apache-2.0
//! Keeps the streams of a rank's failed calls held for a little longer than an abort would, while it takes its windows back.

use std::time::{Duration, Instant};

use quoit_kernels::abi::Commands;

use super::Health;
use crate::lock;

/// Work that stalls for this long is taken to be behind a held stream, with which it can share a hardware queue.
const STALL: Duration = Duration::from_secs(1);

impl Health {
    /// Does `work`, and lets the rank's held streams go on after it, or once it stalls.
    pub(crate) fn holding_streams<T>(&self, rank: usize, work: impl FnOnce() -> T) -> T {
        *lock(&self.record(rank).held_until) = Some(Instant::now() + STALL);
        let outcome = work();
        *lock(&self.record(rank).held_until) = None;
        self.order(rank, Commands::RELEASE);
        outcome
    }

    /// Says that such work has not stalled.
    pub(crate) fn prolong_hold(&self, rank: usize) {
        lock(&self.record(rank).held_until).iter_mut().for_each(|until| *until = Instant::now() + STALL);
    }

    pub(super) fn end_stalled_hold(&self, rank: usize) {
        let has_stalled = lock(&self.record(rank).held_until).take_if(|until| *until < Instant::now()).is_some();
        if has_stalled {
            self.order(rank, Commands::RELEASE);
        }
    }
}
