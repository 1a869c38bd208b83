// SPDX-License-Identifier: Apache-2.0
//! Where every rank is: tables of 32-bit numbers in a rank's device memory, which never change.

use super::HostTree;
use crate::arch::{self, Address};

/// Ranks are *indexed* host by host. The tables, in order, hold: each host's first index, and the end of the last; the
/// rank with each index; each rank's index, with its host in the upper half; and for each ring the rank at each position, and then this rank's position.
/// The rank's [programs](super::Program) follow them.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct RankTable {
    address: Address,
    /// The size of the job.
    pub ranks: u32,
    /// How many hosts it has.
    hosts: u16,
    /// How many rings there are. Blocks take them in turn.
    pub rings: u16,
}

impl RankTable {
    /// # Safety
    /// `address` holds the tables for so many ranks, hosts and rings, and the programs, while the handle is used.
    pub unsafe fn at(address: Address, ranks: u32, hosts: u32, rings: u32) -> RankTable {
        RankTable { address, ranks, hosts: hosts as u16, rings: rings as u16 }
    }

    /// The size of the tables, and so the offset of the programs.
    #[inline(always)]
    pub fn bytes(ranks: u32, hosts: u32, rings: u32) -> u32 {
        (4 * (hosts + 1 + 2 * ranks + rings * (ranks + 1)) + 7) & !7
    }

    #[inline(always)]
    fn hosts(self) -> u32 {
        self.hosts.into()
    }

    #[inline(always)]
    pub(crate) fn programs(self) -> Address {
        self.address + u64::from(RankTable::bytes(self.ranks, self.hosts(), self.rings.into()))
    }

    #[inline(always)]
    pub(crate) fn tree(self) -> HostTree {
        HostTree::new(self.hosts())
    }

    #[inline(always)]
    fn entry(self, index: u32) -> u32 {
        // SAFETY: callers give hosts, indices, ranks and rings that exist.
        unsafe { arch::load(self.address + u64::from(index) * 4, 4) as u32 }
    }

    #[inline(always)]
    pub(crate) fn first_index(self, host: u32) -> u32 {
        self.entry(host)
    }

    #[inline(always)]
    pub(crate) fn size_of(self, host: u32) -> u32 {
        self.first_index(host + 1) - self.first_index(host)
    }

    #[inline(always)]
    pub(crate) fn rank_with(self, index: u32) -> u32 {
        self.entry(self.hosts() + 1 + index)
    }

    /// The rank that has `index` within `host`.
    #[inline(always)]
    pub(crate) fn member(self, host: u32, index: u32) -> u32 {
        self.rank_with(self.first_index(host) + index)
    }

    /// The index of `rank` within `host`. It is past that host's size if the rank is on another.
    #[inline(always)]
    pub(crate) fn index_in(self, host: u32, rank: u32) -> u32 {
        (self.entry(self.hosts() + 1 + self.ranks + rank) & 0xffff).wrapping_sub(self.first_index(host))
    }

    /// The host that `rank` is on.
    #[inline(always)]
    pub(crate) fn host_of(self, rank: u32) -> u32 {
        self.entry(self.hosts() + 1 + self.ranks + rank) >> 16
    }

    #[inline(always)]
    pub(crate) fn rank_at(self, ring: u32, position: u32) -> u32 {
        self.entry(self.hosts() + 1 + 2 * self.ranks + ring * (self.ranks + 1) + position)
    }

    #[inline(always)]
    pub(crate) fn own_position(self, ring: u32) -> u32 {
        self.rank_at(ring, self.ranks)
    }
}
