// SPDX-License-Identifier: Apache-2.0
//! What a block keeps in its shared memory.

use crate::abi::MAX_RANKS;
use crate::arch::{Thread, SHARED_WORDS};

/// A table of `MAX_RANKS` words.
///
/// Their order matters to the kernel compiler: with `Scalars` at another offset, the reductions' loops need more registers.
#[derive(Clone, Copy)]
pub(crate) enum SharedTable {
    /// What each rank's header offers for its input, and then that input's address.
    Inputs,
    /// The same for its output.
    Outputs,
    /// The addresses that the running transfers read.
    Sources,
    /// Those that they write.
    Destinations,
    /// Each rank's factor in a pre-multiplied sum.
    Scalars,
    /// The sizes of the transfers, if they are worked out ahead.
    Sizes,
    /// Which step a staged call is in, and the epoch of its barrier. Across hosts, the request that sends from each slot.
    Steps,
    /// The list of a launch of short messages.
    Messages,
    /// Each one's number among the messages to or from its peer, and in the upper half how far it has got.
    MessageNumbers,
}

/// A single word.
#[derive(Clone, Copy)]
pub(crate) enum SharedWord {
    /// The call's number, tagged with how the block was admitted.
    Admission,
    /// What tells a launch of sends and receives from any other.
    MessageLaunch,
    /// A reading of the scratch's `message_counter`, from before a call entered.
    MessageCounter,
    /// The size of the running reduction. It has no registers to spare for this and the next two.
    ReduceBytes,
    /// The flag from which its warps draw chunks.
    ReduceWorkCounter,
    /// How many warps share it.
    ReduceWarps,
    /// The state of a traced launch's trace ring.
    TraceRing,
}

const FIRST_WORD: u32 = (SharedTable::MessageNumbers as u32 + 1) * MAX_RANKS;
/// The words from here on hold the waits of a traced launch.
pub(crate) const FIRST_TRACE_WORD: u32 = FIRST_WORD + SharedWord::TraceRing as u32 + 1;
const _: () = assert!(FIRST_TRACE_WORD as usize <= SHARED_WORDS);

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

impl SharedWord {
    /// # Safety
    /// Barriers separate this from other threads' accesses to the word.
    #[inline(always)]
    pub(crate) unsafe fn set(self, thread: Thread, value: u64) {
        thread.share(FIRST_WORD + self as u32, value);
    }

    /// # Safety
    /// The word was set by this thread, or before a barrier.
    #[inline(always)]
    pub(crate) unsafe fn get(self, thread: Thread) -> u64 {
        thread.shared(FIRST_WORD + self as u32)
    }
}
