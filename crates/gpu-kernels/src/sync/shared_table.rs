// SPDX-License-Identifier: Apache-2.0
//! Tables in a block's shared memory.

use crate::abi::MAX_RANKS;
use crate::arch::Thread;

/// A word for each rank, in the block's shared memory.
#[derive(Clone, Copy)]
pub(crate) enum SharedTable {
    /// The input address in each header.
    Inputs,
    /// The output address in each header.
    Outputs,
    /// What the running reduce-copy reads.
    Sources,
    /// What it writes.
    Destinations,
    /// Each rank's factor in a pre-multiplied sum.
    Scalars,
    /// The sizes of transfers that are worked out ahead.
    Sizes,
}

impl SharedTable {
    /// # Safety
    /// `index` is below `MAX_RANKS`, and barriers separate this from other accesses to the entry.
    #[inline(always)]
    pub(crate) unsafe fn set(self, thread: Thread, index: u32, value: u64) {
        thread.share(self as u32 * MAX_RANKS + index, value);
    }

    /// # Safety
    /// The entry was set before a barrier.
    #[inline(always)]
    pub(crate) unsafe fn get(self, thread: Thread, index: u32) -> u64 {
        thread.shared(self as u32 * MAX_RANKS + index)
    }

    /// Adds 1 to an entry, and returns what it held.
    ///
    /// # Safety
    /// The entry was set before a barrier, and since then threads have only drawn from it.
    #[inline(always)]
    pub(crate) unsafe fn draw(self, thread: Thread, index: u32) -> u32 {
        thread.draw_shared(self as u32 * MAX_RANKS + index)
    }
}
