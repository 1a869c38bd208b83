// SPDX-License-Identifier: Apache-2.0
//! The order of hops round a ring, of ranks or of hosts.
//!
//! A tile goes round to its owner's stop, being reduced on the way, and then on round to be handed
//! out. A flow with one source skips the first pass, and one with one destination the second. If the
//! root is the only owner, the ring is a chain.

use super::Pieces;
use crate::abi::RankSet;
use crate::arch::{opaque, Strided};
use crate::call::Block;
use crate::channel::{rank_after, Hop};
use crate::sync::Aborted;

/// What one stop does with one tile.
#[derive(Clone, Copy)]
pub(super) struct Step {
    /// Where the tile's owner is.
    pub(super) home: u32,
    /// Which of the owners there it is.
    pub(super) turn: u32,
    /// Where the tile begins in its piece.
    pub(super) at: u64,
    pub(super) receives: bool,
    /// How many stops it has been through.
    pub(super) earlier: u32,
    /// Whether this stop's inputs go into it.
    pub(super) adds: bool,
    pub(super) sends: bool,
    /// Whether it is final, and goes to this stop's outputs.
    pub(super) delivers: bool,
}

impl Step {
    /// For a stop that is one rank.
    #[inline(always)]
    pub(super) fn as_hop(self, pieces: Pieces, owner: u32) -> Hop {
        Hop {
            receives: self.receives,
            earlier: self.earlier,
            input: self.adds.then_some(pieces.input(owner) + self.at),
            sends: self.sends,
            output: self.delivers.then_some(pieces.output(owner) + self.at),
            bytes: pieces.tile_bytes(owner, self.at),
        }
    }
}

pub(super) trait RingSchedule {
    /// The tiles that take a step together, so that a slow link is kept busy.
    const DEPTH: u32;

    fn stops(&self) -> u32;

    fn position(&self) -> u32;

    /// The most owners that a stop has.
    #[inline(always)]
    fn counter(&self) -> u32 {
        1
    }

    /// Whether a tile goes on from its owner.
    #[inline(always)]
    fn has_second_pass(&self, block: &Block) -> bool {
        block.launch.flow.destinations == RankSet::All
    }

    unsafe fn hop(&mut self, step: Step) -> Result<(), Aborted>;
}

#[inline(always)]
pub(super) unsafe fn run<C: RingSchedule>(block: &Block, schedule: &mut C) -> Result<(), Aborted> {
    let launch = block.launch;
    // At this step a tile is at its owner.
    let at_home = |schedule: &C| schedule.stops() - 1;
    let first = |schedule: &C| if launch.flow.sources == RankSet::All { 0 } else { at_home(schedule) };
    let last = |schedule: &C| if schedule.has_second_pass(block) { 2 * at_home(schedule) } else { at_home(schedule) };
    let stride = || u64::from(block.thread.blocks()) * launch.tile;
    let (mut start, mut turn) = (u64::from(block.index()) * launch.tile, 0);
    while start < launch.flow.piece {
        for step in Strided::new(first(schedule), 1, last(schedule) + 1) {
            let mut deep = 0;
            while deep == 0 || deep < C::DEPTH && start + u64::from(deep) * stride() < launch.flow.piece {
                let (stops, middle) = (schedule.stops(), at_home(schedule));
                let ahead = if step <= middle { middle - step } else { stops + middle - step };
                schedule.hop(Step {
                    home: rank_after(schedule.position(), ahead, stops),
                    turn,
                    at: start + u64::from(deep) * stride(),
                    receives: step > first(schedule),
                    earlier: step - first(schedule),
                    adds: step <= middle,
                    sends: step < last(schedule),
                    delivers: step >= middle,
                })?;
                deep = if C::DEPTH == 1 { 1 } else { opaque(deep + 1) };
            }
        }
        turn = if turn + 1 < schedule.counter() { turn + 1 } else { 0 };
        if turn == 0 {
            start += u64::from(C::DEPTH) * stride();
        }
    }
    Ok(())
}
