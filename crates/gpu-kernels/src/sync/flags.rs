// SPDX-License-Identifier: Apache-2.0
//! Counters that one rank raises and another waits on.

use super::{Aborted, Waiter};
use crate::abi::has_reached;
use crate::arch::{Flag, AFTER_LOADS};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The owner's end of a counter in its own scratch or proxy region.
#[derive(Clone, Copy)]
pub(crate) struct WaitFlag(pub(crate) Flag);

impl WaitFlag {
    /// Waits for the count to reach `target`.
    #[inline(always)]
    pub(crate) fn wait(self, block: &impl Waiter, target: u64) -> Result<(), Aborted> {
        block.spin(|| self.has_reached(target))
    }

    /// How far the count is beyond `base`. That is negative if it has yet to get there.
    #[inline(always)]
    pub(crate) fn lead_over(self, base: u64) -> i64 {
        // Acquire: as in `has_reached`.
        self.0.load(Acquire).wrapping_sub(base) as i64
    }

    #[inline(always)]
    pub(crate) fn has_reached(self, target: u64) -> bool {
        // Acquire: pairs with `post`, so all that the peer did first is over.
        has_reached(self.0.load(Acquire), target)
    }
}

/// The other end: a counter in a peer's scratch.
#[derive(Clone, Copy)]
pub(crate) struct PostFlag(pub(crate) Flag);

impl PostFlag {
    /// Raises the count, after all that the block did before its last barrier.
    #[inline(always)]
    pub(crate) fn post(self, count: u64) {
        // Release: the peer goes on to read what was written, or to overwrite what was read.
        self.0.store(count, Release);
    }

    /// Raises the count, to free memory that the block has read, and stored elsewhere, before its last barrier.
    #[inline(always)]
    pub(crate) fn free(self, count: u64) {
        self.0.store(count, AFTER_LOADS);
    }

    /// Raises the count without a fence, to say that LL lines have been read.
    #[inline(always)]
    pub(crate) fn acknowledge(self, count: u64) {
        // Relaxed: lines are atomic, and this store depends on their having shown the right stamp.
        self.0.store(count, Relaxed);
    }
}
