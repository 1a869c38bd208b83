// SPDX-License-Identifier: Apache-2.0
//! Sets of ranks.

use crate::abi::Roster;
use crate::arch;

/// Which of a rank's teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Every rank of the communicator.
    World,
    /// The ranks whose windows this one can address: its *local peers*. NCCL calls this the LSA team.
    Host,
    /// The ranks that have the same index on their hosts as this one has. A smaller host may have none.
    Rail,
}

/// Some ranks, this one among them. Members are numbered from 0, in the order of their ranks on a host, and in the
/// order of their hosts on a rail.
#[derive(Clone, Copy)]
pub struct Team {
    pub(super) roster: Roster,
    pub(super) world_size: u32,
}

impl Team {
    /// How many members it has.
    #[inline(always)]
    pub fn size(self) -> u32 {
        self.roster.size
    }

    /// Which member this rank is.
    #[inline(always)]
    pub fn rank(self) -> u32 {
        self.roster.rank
    }

    /// A member's rank in the communicator, if there is such a member.
    #[inline(always)]
    pub fn world_rank(self, member: u32) -> Option<u32> {
        (member < self.size()).then(|| self.look_up(0, member))
    }

    /// Which member a rank of the communicator is, if any.
    #[inline(always)]
    pub fn member(self, world_rank: u32) -> Option<u32> {
        (world_rank < self.world_size).then(|| self.look_up(self.size(), world_rank)).filter(|&at| at < self.size())
    }

    #[inline(always)]
    fn look_up(self, first: u32, index: u32) -> u32 {
        if self.roster.table == 0 {
            return index;
        }
        // SAFETY: the context was promised a live handle, and callers keep within its table.
        unsafe { arch::load(self.roster.table + u64::from(first + index) * 4, 4) as u32 }
    }
}
