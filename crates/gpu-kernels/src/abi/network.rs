// SPDX-License-Identifier: Apache-2.0
//! A job that spans hosts, as a kernel is told of it. A *host* is a set of ranks that share memory.
//! They are *local* to each other, and all other ranks are *remote*.

use super::{NetworkState, ProxyQueue, ProxyRegion, RankTable};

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
    pub owners_per_rail: u8,
    /// Whether the transport writes each word whole, so that LL lines can be read before their signal has come.
    pub is_written_directly: bool,
    /// Whether the proxy sends messages straight from their buffers. Only on the CPU, and only if
    /// the host takes those back from it before a failed launch counts as ended.
    pub lends_buffers: bool,
    /// Whether reductions use the pairs' FIFOs, in which a send may then leave nothing.
    pub reduces_in_order: bool,
    /// Who is where.
    pub table: RankTable,
    /// The memory that this rank shares with its proxy.
    pub region: ProxyRegion,
    /// What this rank's kernels remember of the network.
    pub state: NetworkState,
}

impl Network {
    /// The queue of the built-in calls' proxy context. The region and the state each begin with their part of it.
    #[inline(always)]
    pub fn queue(&self) -> ProxyQueue {
        // SAFETY: both were promised zeroed memory that stays, and leave this much room.
        unsafe { ProxyQueue::at(self.region.address_of(0), self.state.address(), ProxyRegion::QUEUE_DEPTH) }
    }
}
