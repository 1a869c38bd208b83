// SPDX-License-Identifier: Apache-2.0
//! Device memory that only one rank's kernels use, to keep count of its traffic with remote ranks.

use super::FifoId;
use crate::arch::{Address, Flag};
use core::ops::Range;

const TICKETS: u64 = 0;
const MISMATCH_CLAIM: u64 = 8;
const MOVED: u64 = 128;

/// A handle to a ledger. Tracks and peers given to its methods exist.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct NetworkState {
    address: Address,
    ranks: u32,
    blocks: u32,
}

impl NetworkState {
    /// The words of state for each end of a connection.
    pub(crate) const END_WORDS: u64 = 8;

    /// # Safety
    /// `address` is aligned, and holds zeroes as far as the end of the `counters`.
    pub unsafe fn at(address: Address, ranks: u32, blocks: u32) -> NetworkState {
        NetworkState { address, ranks, blocks }
    }

    /// The offsets of the words that may all start at any one value. Nothing follows them.
    pub fn counters(ranks: u32, blocks: u32) -> Range<u64> {
        MOVED..NetworkState::ends(ranks, blocks) + 2 * u64::from(ranks) * NetworkState::END_WORDS * 8
    }

    #[inline(always)]
    fn ends(ranks: u32, blocks: u32) -> u64 {
        MOVED + FifoId::count(ranks, blocks) * 16
    }

    #[inline(always)]
    fn flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is among the ledger's flags.
        unsafe { Flag::at(self.address + offset) }
    }

    /// How many places in the proxy's queue have been taken.
    #[inline(always)]
    pub(crate) fn tickets(self) -> Flag {
        self.flag(TICKETS)
    }

    /// Claimed by the thread that records a difference with a remote rank.
    #[inline(always)]
    pub(crate) fn mismatch_claim(self) -> Flag {
        self.flag(MISMATCH_CLAIM)
    }

    /// How many tiles this rank has received, or sent.
    #[inline(always)]
    pub(crate) fn moved(self, track: FifoId, receives: bool) -> Flag {
        self.flag(MOVED + track.index(self.blocks) * 16 + u64::from(receives) * 8)
    }

    /// Where the state of a connection with `peer` is. Its first three words are how many messages have
    /// begun, the bytes that are left of the latest, and whether its label is yet to be matched.
    #[inline(always)]
    pub fn end(self, peer: u32, receives: bool) -> Address {
        let end = u64::from(2 * peer + u32::from(receives));
        self.address + NetworkState::ends(self.ranks, self.blocks) + end * NetworkState::END_WORDS * 8
    }
}
