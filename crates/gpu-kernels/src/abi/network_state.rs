// SPDX-License-Identifier: Apache-2.0
//! Device memory that only one rank's kernels use, to keep count of its traffic with remote ranks. It outlasts each
//! launch, so a replayed graph carries on from wherever the last launch stopped.

use super::{FifoId, MAX_POOL_FIFOS, MAX_REMOTE_BLOCKS};
use crate::arch::{Address, Flag};
use core::ops::Range;

// The proxy context's words come first.
const MISMATCH_CLAIM: u64 = 64;
const FREED_RECORDS: u64 = 72;
const BLOCKS: u64 = 128;
const POOL: u64 = BLOCKS + MAX_REMOTE_BLOCKS as u64 * 16;
const LEASES: u64 = POOL + 2 * MAX_POOL_FIFOS as u64 * 16;

/// What a block that serves remote ranks tells the first. Both words are zero between launches.
#[derive(Clone, Copy)]
pub(crate) enum BlockWord {
    /// One more than a remote rank that it waits for, or zero; or that it has finished.
    Awaited,
    /// For how long it has polled in vain.
    IdlePeriods,
}

/// A handle to that memory. FIFOs and [pairs](super::ProxyRegion) given to its methods exist, and `receives` picks one of the two directions.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct NetworkState {
    address: Address,
    pairs: u32,
    blocks: u32,
}

impl NetworkState {
    /// The words of state for each end of a connection.
    pub(crate) const CONNECTION_WORDS: u32 = 12;

    /// # Safety
    /// `address` is aligned, and holds zeroes as far as the end of the `counters`.
    pub unsafe fn at(address: Address, pairs: u32, blocks: u32) -> NetworkState {
        NetworkState { address, pairs, blocks }
    }

    /// The offsets of the words that may all start at any one value. Nothing follows them.
    #[inline(always)]
    pub fn counters(pairs: u32, blocks: u32) -> Range<u64> {
        let start = LEASES + u64::from(pairs) * 16;
        start..start + FifoId::count(pairs, blocks) * 16 + u64::from(2 * pairs * NetworkState::CONNECTION_WORDS) * 8
    }

    #[inline(always)]
    pub(super) fn address(self) -> Address {
        self.address
    }

    #[inline(always)]
    fn flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is that of one of the state's flags.
        unsafe { Flag::at(self.address + offset) }
    }

    /// Claimed by the thread that records a difference with a remote rank.
    #[inline(always)]
    pub(crate) fn mismatch_claim(self) -> Flag {
        self.flag(MISMATCH_CLAIM)
    }

    /// How many buffered messages this rank has taken from all remote ranks.
    #[inline(always)]
    pub fn freed_records(self) -> Flag {
        self.flag(FREED_RECORDS)
    }

    #[inline(always)]
    pub(crate) fn block_word(self, block: u32, which: BlockWord) -> Flag {
        self.flag(BLOCKS + u64::from(2 * block + which as u32) * 8)
    }

    /// Claimed by the connection that has the pool's FIFO with this `index`.
    #[inline(always)]
    pub(crate) fn pool_claim(self, index: u32, receives: bool) -> Flag {
        self.flag(POOL + u64::from(2 * index + u32::from(receives)) * 16)
    }

    /// How many requests the proxy must have done before that FIFO's outgoing slots may be written again.
    #[inline(always)]
    pub(crate) fn pool_last_request(self, index: u32) -> Flag {
        self.flag(POOL + u64::from(2 * index) * 16 + 8)
    }

    /// Which of the pool's FIFOs a connection has, or zero.
    #[inline(always)]
    pub(crate) fn lease(self, pair: u32, receives: bool) -> Flag {
        self.flag(LEASES + u64::from(2 * pair + u32::from(receives)) * 8)
    }

    /// How many tiles this rank has received, or sent.
    #[inline(always)]
    pub(crate) fn count(self, fifo: FifoId, receives: bool) -> Flag {
        let first = NetworkState::counters(self.pairs, self.blocks).start;
        self.flag(first + fifo.index(self.blocks) * 16 + u64::from(receives) * 8)
    }

    /// Where the state of a connection is. Its first three words are how many messages have
    /// begun, the bytes that are left of the latest, and whether it waits for the other end. The ninth is a sender's [`Holdup`](super::Holdup).
    #[inline(always)]
    pub fn connection(self, pair: u32, receives: bool) -> Address {
        let first = self.count(FifoId::Pair(self.pairs), false).address();
        first + u64::from((2 * pair + u32::from(receives)) * NetworkState::CONNECTION_WORDS) * 8
    }
}
