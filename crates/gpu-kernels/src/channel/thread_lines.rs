// SPDX-License-Identifier: Apache-2.0
//! One LL line each way between a thread and its twin on every peer, addressed in advance.

use crate::abi::{Launch, LINE_BYTES};
use crate::arch::{pinned, unroll, Address};
use crate::call::Block;
use crate::sync::{Aborted, Line};

/// Uses the same lines as [`BlockLines`](super::BlockLines), for at most `WIDTH` ranks.
pub(crate) struct ThreadLines<const WIDTH: usize> {
    /// The lines of an even call.
    to: [Address; WIDTH],
    from: [Address; WIDTH],
    parity_stride: u64,
    /// A bit for each peer that is sent to, and above those a bit for each that is heard from.
    peers: u64,
}

impl<const WIDTH: usize> ThreadLines<WIDTH> {
    /// `owners` and `sources` have a bit for each rank to send to, and to hear from.
    ///
    /// # Safety
    /// Unless both are empty, a slot holds line `index`.
    #[inline(always)]
    pub(crate) unsafe fn new(launch: &Launch, index: u32, owners: u32, sources: u32) -> ThreadLines<WIDTH> {
        let (area, offset) = (launch.layout.lines, u64::from(index) * LINE_BYTES);
        let (mut to, mut from) = ([0; WIDTH], [0; WIDTH]);
        unroll!(for peer in WIDTH => {
            to[peer] = pinned(launch.scratch_of(peer as u32).slot(area, launch.rank) + offset);
            from[peer] = pinned(launch.scratch().slot(area, peer as u32) + offset);
        });
        let peers = (owners | sources << WIDTH) & !((1 | 1 << WIDTH) << launch.rank);
        ThreadLines { to, from, parity_stride: pinned((launch.ranks * area.slot).into()), peers: pinned(peers.into()) }
    }

    #[inline(always)]
    fn has_bit(&self, bit: usize) -> bool {
        self.peers as u32 & 1 << bit != 0
    }

    #[inline(always)]
    fn line(&self, block: &Block, even_address: Address) -> Line {
        // SAFETY: `new` was promised that the slot holds it.
        unsafe { Line::at(even_address + if block.call.parity() == 0 { 0 } else { self.parity_stride }) }
    }

    #[inline(always)]
    pub(crate) fn send(&self, block: &Block, word_for: impl Fn(usize) -> u64) {
        unroll!(for peer in WIDTH => {
            self.line(block, self.to[peer]).put_if(self.has_bit(peer), word_for(peer), block.call.stamp());
        });
    }

    /// Returns each source's word, and `otherwise` in the other places.
    #[inline(always)]
    pub(crate) fn receive(&self, block: &Block, otherwise: impl Fn(usize) -> u64) -> Result<[u64; WIDTH], Aborted> {
        let line_from = |peer: usize| self.line(block, self.from[peer]);
        block.receive_all(block.call.stamp(), otherwise, |peer| self.has_bit(WIDTH + peer), line_from)
    }
}
