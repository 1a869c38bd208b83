// SPDX-License-Identifier: Apache-2.0
//! One LL line each way between a thread and its twin on every peer, addressed in advance.

use crate::abi::{Launch, LINE_BYTES};
use crate::arch::{pinned, unroll, Address};
use crate::sync::{Aborted, Block, Line};

/// Uses the same lines as [`Mail`](super::Mail), for at most `WIDTH` ranks.
pub(crate) struct Postcards<const WIDTH: usize> {
    /// The lines on side 0.
    to: [Address; WIDTH],
    from: [Address; WIDTH],
    side_bytes: u64,
    /// A bit for each rank that is dealt with.
    peers: u64,
}

impl<const WIDTH: usize> Postcards<WIDTH> {
    /// Deals with no peer unless `wanted`.
    ///
    /// # Safety
    /// If `wanted`, a slot holds line `index`.
    #[inline(always)]
    pub(crate) unsafe fn new(launch: &Launch, index: u32, wanted: bool) -> Postcards<WIDTH> {
        let (area, offset) = (launch.layout.lines, u64::from(index) * LINE_BYTES);
        let (mut to, mut from) = ([0; WIDTH], [0; WIDTH]);
        unroll!(for peer in WIDTH => {
            to[peer] = pinned(launch.inbox_of(peer as u32).slot(area, launch.rank) + offset);
            from[peer] = pinned(launch.inbox.slot(area, peer as u32) + offset);
        });
        let peers = if wanted { ((1u32 << launch.ranks) - 1) & !(1 << launch.rank) } else { 0 };
        Postcards { to, from, side_bytes: pinned((launch.ranks * area.slot).into()), peers: pinned(peers.into()) }
    }

    #[inline(always)]
    fn deals_with(&self, rank: usize) -> bool {
        self.peers as u32 & 1 << rank != 0
    }

    #[inline(always)]
    fn line(&self, block: &Block, on_side_0: Address) -> Line {
        // SAFETY: `new` was promised that the slot holds it.
        unsafe { Line::at(on_side_0 + if block.call.side() == 0 { 0 } else { self.side_bytes }) }
    }

    #[inline(always)]
    pub(crate) fn send(&self, block: &Block, word: u64) {
        unroll!(for peer in WIDTH => {
            self.line(block, self.to[peer]).put_if(self.deals_with(peer), word, block.call.stamp());
        });
    }

    /// Returns each peer's word, and `otherwise` in the other places.
    #[inline(always)]
    pub(crate) fn receive(&self, block: &Block, otherwise: impl Fn(usize) -> u64) -> Result<[u64; WIDTH], Aborted> {
        let line_from = |peer: usize| self.line(block, self.from[peer]);
        block.receive_all(block.call.stamp(), otherwise, |peer| self.deals_with(peer), line_from)
    }
}
