// SPDX-License-Identifier: Apache-2.0
//! LL128 tiles: data that says for itself when it has arrived, at a sixteenth of its bytes where LL lines take half.
//!
//! An LL128 tile is two rows, each of which a warp writes or reads with one instruction. Every 128 bytes of a row end in a
//! stamp. PTX does not promise that those bytes arrive together, but a GPU's own memory and NVLink keep them so, and
//! no other link gets LL128 tiles. A thread whose pack has the stamp has room for one word in each row, and so carries one
//! pack of payload where the others carry two.

use super::Phase;
use crate::abi::Scratch;
use crate::arch::{self, unroll, Address, LINE_LANES, WARP};
use crate::call::Block;
use crate::reduce::{Offsets, Packs, NOWHERE};
use crate::sync::Aborted;

const ROW_BYTES: u32 = WARP * 16;

/// A thread's part in one LL128 tile between its warp and the same warp of each of at most `WIDTH` ranks. The whole warp
/// makes every call.
#[derive(Clone, Copy)]
pub(crate) struct Ll128Tile<const WIDTH: usize> {
    /// Its place among those of a piece.
    pub(crate) number: u32,
    pub(crate) lane: u32,
}

impl<const WIDTH: usize> Ll128Tile<WIDTH> {
    pub(crate) const PAYLOAD: u32 = 2 * ROW_BYTES - ROW_BYTES / LINE_LANES;

    /// The same LL128 tile. Among many ranks what follows from it is worked out afresh, and holds no registers until then:
    /// not even the assembler sees through a shuffle.
    #[inline(always)]
    pub(crate) fn afresh(self) -> Self {
        if WIDTH < 8 {
            return self;
        }
        Ll128Tile { number: arch::from_lane(self.number, 0), lane: arch::from_lane(self.lane, self.lane) }
    }

    #[inline(always)]
    fn has_stamps(self) -> bool {
        self.lane | (LINE_LANES - 1) == self.lane
    }

    /// Where it begins in a piece.
    #[inline(always)]
    pub(crate) fn start(self) -> u32 {
        self.number * Self::PAYLOAD
    }

    /// Where this thread's packs are in a piece.
    #[inline(always)]
    pub(crate) fn offsets(self) -> Offsets<2> {
        let start = self.start();
        let second = start + ROW_BYTES + (self.lane - self.lane / LINE_LANES) * 16;
        Offsets { start: 0, on: [start + self.lane * 16, if self.has_stamps() { NOWHERE } else { second }] }
    }

    /// It has all the bits of the call's number, and is never zero, as new scratch is.
    #[inline(always)]
    fn stamp(block: &Block) -> u64 {
        block.call.word(1)
    }

    /// Each rank has a slot for each parity, of which a second phase takes the upper half.
    #[inline(always)]
    fn place(self, block: &Block, phase: Phase, scratch: Scratch, sender: u32) -> Address {
        let (area, side) = (block.launch.layout.ll128, block.call.parity() as u32 * block.launch.ranks);
        let offset = side * area.slot + phase as u32 * (area.slot / 2) + self.number * 2 * ROW_BYTES + self.lane * 16;
        scratch.slot(area, sender) + u64::from(offset)
    }

    /// Sends their packs to the `peers`, which have a bit each.
    ///
    /// # Safety
    /// Unless there are none, this LL128 tile fits a slot; or half of one, if the call has a second phase.
    #[inline(always)]
    pub(crate) unsafe fn send(self, block: &Block, phase: Phase, peers: u32, packs: &Packs<WIDTH, 2>) {
        let (launch, stamp, Packs(mut rows)) = (block.launch, Self::stamp(block), *packs);
        unroll!(for peer in WIDTH => {
            let [low, high] = rows[peer][0];
            rows[peer] = if self.has_stamps() { [[low, stamp], [high, stamp]] } else { rows[peer] };
        });
        arch::converge();
        unroll!(for peer in WIDTH => {
            let at = self.place(block, phase, launch.scratch_of(peer as u32), launch.rank);
            unroll!(for row in 2 => {
                arch::store_row_if(peers >> peer & 1 != 0, at + row as u64 * u64::from(ROW_BYTES), rows[peer][row]);
            });
        });
    }

    /// Replaces the packs of the `peers` with what they sent. It fails for the whole warp or for none of it.
    ///
    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub(crate) unsafe fn receive(
        self,
        block: &Block,
        phase: Phase,
        peers: u32,
        Packs(packs): &mut Packs<WIDTH, 2>,
    ) -> Result<(), Aborted> {
        let (launch, stamp, mut awaited) = (block.launch, Self::stamp(block), peers);
        let (first, slot) = (self.place(block, phase, launch.scratch(), 0), launch.layout.ll128.slot);
        block.spin_as_warp(|| {
            let mut stale = 0;
            arch::converge();
            unroll!(for peer in WIDTH => {
                let at = first + u64::from(peer as u32 * slot);
                unroll!(for row in 2 => {
                    let at = at + row as u64 * u64::from(ROW_BYTES);
                    packs[peer][row] = arch::load_row_if(awaited >> peer & 1 != 0, at, packs[peer][row]);
                });
            });
            unroll!(for peer in WIDTH => {
                stale |= u32::from((packs[peer][0][1] != stamp) | (packs[peer][1][1] != stamp)) << peer;
            });
            // Lines that have come are not read again, which leaves the memory free for those that have not.
            awaited &= arch::from_lane(stale, self.lane | (LINE_LANES - 1));
            arch::count_in_warp(awaited != 0) == 0
        })?;
        let stamped = if self.has_stamps() { peers } else { 0 };
        unroll!(for peer in WIDTH => {
            packs[peer][0][1] = if stamped >> peer & 1 != 0 { packs[peer][1][0] } else { packs[peer][0][1] };
        });
        Ok(())
    }
}
