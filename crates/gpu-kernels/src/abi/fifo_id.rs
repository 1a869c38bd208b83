// SPDX-License-Identifier: Apache-2.0
//! Names the FIFOs between a rank and remote ranks.

use super::MAX_LINKS;

/// The slots in a FIFO of a ring or of a pair, in a job that spans hosts; and those from which a gateway's block sends.
pub const NETWORK_SLOTS: u32 = 8;
/// The most FIFOs that a pool has in each direction.
pub const MAX_POOL_FIFOS: u32 = 64;

/// Each has two ends on a rank: one that sends, and one that receives.
#[derive(Clone, Copy)]
pub(crate) enum FifoId {
    /// A block's, to its neighbours in its ring.
    Ring(u32),
    /// A block's, on a link of the [tree](super::HostTree).
    Link { block: u32, link: u32 },
    /// That of a [pair](super::ProxyRegion). Its slots come from the pool.
    Pair(u32),
}

impl FifoId {
    /// Its place among `FifoId::count` of them.
    #[inline(always)]
    pub(super) fn index(self, blocks: u32) -> u64 {
        u64::from(match self {
            FifoId::Ring(block) => block,
            FifoId::Link { block, link } => blocks * (1 + link) + block,
            FifoId::Pair(pair) => blocks * (1 + MAX_LINKS) + pair,
        })
    }

    #[inline(always)]
    pub(super) fn count(pairs: u32, blocks: u32) -> u64 {
        FifoId::Pair(pairs).index(blocks)
    }
}
