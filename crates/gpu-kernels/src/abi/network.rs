// SPDX-License-Identifier: Apache-2.0
//! A job that spans hosts, as a kernel is told of it. A *host* is a set of ranks that share memory.
//! They are *near* each other, and all other ranks are *far*.

use super::{NetworkState, ProxyRegion, RankTable};

/// The slots in a wire: a queue of tiles from one rank to another.
pub const NETWORK_SLOTS: u32 = 8;

/// All zeroes if there is one host. Otherwise a launch's own `rank`, `ranks` and `table` are those
/// within its host, where ranks keep their order.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Network {
    /// This rank, in the whole job.
    pub rank: u32,
    /// This rank's host.
    pub host: u32,
    /// The size of the smallest host. The first so many ranks of each host are its gateways, and
    /// gateways with the same index form a rail.
    pub rails: u32,
    /// The size of the largest host over `rails`, rounded up.
    pub owners_per_rail: u32,
    /// Whether the proxy sends messages straight from their buffers. Only on the CPU, and only if
    /// the host takes those back from it before a failed launch counts as ended.
    pub lends_buffers: bool,
    /// Who is where.
    pub table: RankTable,
    /// The memory that this rank shares with its proxy.
    pub region: ProxyRegion,
    /// What this rank's kernels remember of the network.
    pub state: NetworkState,
}

/// Which of a rank's wires to remote ranks.
#[derive(Clone, Copy)]
pub(crate) enum FifoId {
    /// A block's, to its neighbours in its ring.
    Ring(u32),
    /// A block's, to its neighbours on this rank's rail.
    Rail(u32),
    /// The one to and from a certain rank.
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
