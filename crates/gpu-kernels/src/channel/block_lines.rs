// SPDX-License-Identifier: Apache-2.0
//! LL lines between every pair of ranks.

use super::{Lines, Phase};
use crate::abi::{Launch, Scratch, LINE_BYTES};
use crate::arch::Thread;
use crate::call::{Barrier, Block};
use crate::reduce::{Crew, RedOp, Rows, Span};
use crate::sync::Aborted;

/// A block's lines to and from the same block of every peer: enough for one tile of the launch in
/// each phase, the second of which takes the upper half of each slot. A call with more tiles goes in rounds.
///
/// The block is divided into a crew for each rank, so that all peers are served at once.
pub(crate) struct BlockLines<'a> {
    block: &'a Block<'a>,
    stamp: u32,
}

/// This thread's crew, and the ranks that it serves. This rank comes last, and so falls to the
/// threads that check the headers.
#[inline(always)]
fn assignment(thread: Thread, launch: &Launch) -> (Crew, impl Iterator<Item = u32>) {
    let (crew, hops) = Crew::block(thread).divide(launch.ranks);
    let (rank, ranks) = (launch.rank, launch.ranks);
    (crew, hops.map(move |hop| super::rank_after(rank, hop + 1, ranks)))
}

impl<'a> BlockLines<'a> {
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>) -> BlockLines<'a> {
        BlockLines { block, stamp: block.call.stamp() }
    }

    /// Waits until every peer has read this round's lines. No later round uses a line that this
    /// one did not, so two stamps are enough to tell rounds apart.
    #[inline(always)]
    pub(crate) fn next_round(&mut self) -> Result<(), Aborted> {
        self.stamp ^= 1;
        Barrier::new(self.block).sync()
    }

    #[inline(always)]
    fn lines(&self, phase: Phase, sender: u32, scratch: Scratch) -> Lines {
        let (launch, area) = (self.block.launch, self.block.launch.layout.lines);
        let slot = scratch.slot(area, self.block.call.parity() as u32 * launch.ranks + sender);
        let first = phase as u32 * (area.slot / LINE_BYTES as u32 / 2) + self.block.index() * (launch.tile as u32 / 8);
        // SAFETY: the planner fits every block's tile into a slot, or into half of one if there are two phases.
        unsafe { Lines::at(slot, self.stamp) }.skip(first)
    }

    #[inline(always)]
    pub(crate) fn to(&self, phase: Phase, peer: u32) -> Lines {
        self.lines(phase, self.block.launch.rank, self.block.launch.scratch_of(peer))
    }

    #[inline(always)]
    pub(crate) fn from(&self, phase: Phase, peer: u32) -> Lines {
        self.lines(phase, peer, self.block.launch.scratch())
    }

    /// Sends `tile_for(peer)` to each peer.
    ///
    /// # Safety
    /// The tiles are mapped, and no larger than the launch's.
    #[inline(always)]
    pub(crate) unsafe fn send(&self, phase: Phase, tile_for: impl Fn(u32) -> Span) {
        let (rank, ranks) = (self.block.launch.rank, self.block.launch.ranks);
        let (crew, hops) = Crew::block(self.block.thread).divide(ranks - 1);
        for peer in hops.map(|hop| super::rank_after(rank, hop + 1, ranks)) {
            let lines = self.to(phase, peer);
            tile_for(peer).read_each(crew, |index, word| lines.put(index, word));
        }
    }

    /// Writes what each peer sent to `tile_for(peer)`, and `own` to this rank's tile.
    ///
    /// # Safety
    /// As for `send`; the call is verified, and only this block accesses the tiles.
    #[inline(always)]
    pub(crate) unsafe fn receive(
        &self,
        phase: Phase,
        own: Span,
        tile_for: impl Fn(u32) -> Span,
    ) -> Result<(), Aborted> {
        let (crew, ranks) = assignment(self.block.thread, self.block.launch);
        for rank in ranks {
            let tile = tile_for(rank);
            let write = |index, word| tile.word(index).write(word);
            if rank != self.block.launch.rank {
                self.from(phase, rank).receive_each(self.block, crew, tile.words(), write)?;
            } else if own.address != tile.address {
                own.read_each(crew, write);
            }
        }
        Ok(())
    }

    /// Reduces what `count` sources sent in the first phase, in their order, and hands the result's
    /// words out to `take`. Before the first of them the call is verified, and all of the block's
    /// sends are done. `own` is as long as each source's tile, and is read if this rank is one.
    ///
    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub(crate) unsafe fn reduce(
        &self,
        own: Span,
        count: u32,
        source: impl Fn(u32) -> u32,
        take: impl Fn(u32, u64),
    ) -> Result<(), Aborted> {
        let (block, launch) = (self.block, self.block.launch);
        let rows = Rows::new(block.thread, count);
        // As in `assignment`, this rank comes last.
        let rows_and_sources = || {
            let (crew, hops) = Crew::block(block.thread).divide(count);
            (crew, hops.map(|hop| if count > 1 { super::rank_after(launch.rank, hop + 1, count) } else { 0 }))
        };
        let mut done = 0;
        loop {
            let part = own.part(u64::from(done) * 8, u64::from(rows.columns()) * 8);
            let (crew, own_rows) = rows_and_sources();
            // The header's threads are those of this rank's own row, so they fill it before they wait.
            for row in own_rows.filter(|&row| source(row) == launch.rank) {
                part.read_each(crew, |column, word| rows.set(row, column, word));
            }
            block.check_headers()?;
            for row in rows_and_sources().1.filter(|&row| source(row) != launch.rank) {
                let keep = |column, word| rows.set(row, column, word);
                self.from(Phase::First, source(row)).skip(done).receive_each(block, crew, part.words(), keep)?;
            }
            block.sync()?;
            rows.reduce(RedOp::whole(launch), part.words(), |column, word| take(done + column, word));
            done += rows.columns();
            if done >= own.words() {
                return Ok(());
            }
            block.sync()?;
        }
    }
}
