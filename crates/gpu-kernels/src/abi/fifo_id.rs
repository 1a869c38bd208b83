// SPDX-License-Identifier: Apache-2.0
//! Names the FIFOs between a rank and remote ranks.

/// The slots in a FIFO of a job that spans hosts.
pub const NETWORK_SLOTS: u32 = 8;
/// The most FIFOs that a pool has in each direction.
pub const MAX_POOL_FIFOS: u32 = 64;

/// Each has two ends on a rank: one that sends, and one that receives.
#[derive(Clone, Copy)]
pub(crate) enum FifoId {
    /// A block's, to its neighbours in its ring.
    Ring(u32),
    /// A block's, to its neighbours on this rank's rail.
    Rail(u32),
    /// The one to and from a certain rank. Its slots come from the pool.
    Pair(u32),
}

impl FifoId {
    /// Its place among `FifoId::count` of them.
    #[inline(always)]
    pub(super) fn index(self, blocks: u32) -> u64 {
        u64::from(match self {
            FifoId::Ring(block) => block,
            FifoId::Rail(block) => blocks + block,
            FifoId::Pair(peer) => 2 * blocks + peer,
        })
    }

    #[inline(always)]
    pub(super) fn count(ranks: u32, blocks: u32) -> u64 {
        FifoId::Pair(ranks).index(blocks)
    }
}
