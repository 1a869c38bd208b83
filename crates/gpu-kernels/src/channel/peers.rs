// SPDX-License-Identifier: Apache-2.0
//! What all the ways to a peer have in common.

/// The rank `hops` places after `rank`, for `hops` up to `ranks`. Ranks that visit their peers in
/// this order spread the load over the links.
#[inline(always)]
pub(crate) fn rank_after(rank: u32, hops: u32, ranks: u32) -> u32 {
    if rank + hops < ranks {
        rank + hops
    } else {
        rank + hops - ranks
    }
}

/// Which of a schedule's two transfers some scratch serves.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    First,
    Second,
}
