// SPDX-License-Identifier: Apache-2.0
//! LL lines between every pair of ranks.

use super::{Leg, Lines};
use crate::abi::{Inbox, Launch, LINE_BYTES};
use crate::arch::{self, Thread};
use crate::reduce::{Crew, Rows, Span};
use crate::sync::{Aborted, Barrier, Block};

/// A block's lines to and from the same block of every peer: enough for one tile of the launch in
/// each leg, the second of which takes the upper half of each slot. A call with more tiles goes in rounds.
///
/// The block is divided into a crew for each rank, so that all peers are served at once.
pub(crate) struct Mail<'a> {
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

impl<'a> Mail<'a> {
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>) -> Mail<'a> {
        Mail { block, stamp: block.call.stamp() }
    }

    /// Starts to load what the block will first send, which is `tile_for` each rank.
    ///
    /// # Safety
    /// The tiles are mapped.
    #[inline(always)]
    pub(crate) unsafe fn fetch(thread: Thread, launch: &Launch, tile_for: impl Fn(u32) -> Span) -> bool {
        let (crew, mut ranks) = assignment(thread, launch);
        arch::fetch(ranks.next().and_then(|rank| tile_for(rank).first_reads(crew)))
    }

    /// Waits until every peer has read this round's lines. No later round uses a line that this
    /// one did not, so two stamps are enough to tell rounds apart.
    #[inline(always)]
    pub(crate) fn next_round(&mut self) -> Result<(), Aborted> {
        self.stamp ^= 1;
        Barrier::new(self.block).meet()
    }

    #[inline(always)]
    fn lines(&self, leg: Leg, sender: u32, inbox: Inbox) -> Lines {
        let (launch, area) = (self.block.launch, self.block.launch.layout.lines);
        let slot = inbox.slot(area, self.block.call.side() as u32 * launch.ranks + sender);
        let first = leg as u32 * (area.slot / LINE_BYTES as u32 / 2) + self.block.index() * (launch.tile as u32 / 8);
        // SAFETY: the planner fits every block's tile into a slot, or into half of one if there are two legs.
        unsafe { Lines::at(slot, self.stamp) }.skip(first)
    }

    #[inline(always)]
    pub(crate) fn to(&self, leg: Leg, peer: u32) -> Lines {
        self.lines(leg, self.block.launch.rank, self.block.launch.inbox_of(peer))
    }

    #[inline(always)]
    fn from(&self, leg: Leg, peer: u32) -> Lines {
        self.lines(leg, peer, self.block.launch.inbox)
    }

    /// Sends `tile_for(peer)` to each peer.
    ///
    /// # Safety
    /// The tiles are mapped, and no larger than the launch's.
    #[inline(always)]
    pub(crate) unsafe fn send(&self, leg: Leg, tile_for: impl Fn(u32) -> Span) {
        let (crew, ranks) = assignment(self.block.thread, self.block.launch);
        for peer in ranks {
            if peer != self.block.launch.rank {
                let lines = self.to(leg, peer);
                tile_for(peer).read_each(crew, |index, word| lines.put(index, word));
            }
        }
    }

    /// Writes what each peer sent to `tile_for(peer)`.
    ///
    /// # Safety
    /// As for `send`; the call is verified, and only this block accesses the tiles.
    #[inline(always)]
    pub(crate) unsafe fn receive(&self, leg: Leg, tile_for: impl Fn(u32) -> Span) -> Result<(), Aborted> {
        let (crew, ranks) = assignment(self.block.thread, self.block.launch);
        for peer in ranks {
            if peer != self.block.launch.rank {
                let tile = tile_for(peer);
                self.from(leg, peer)
                    .receive_each(self.block, crew, tile.words(), |index, word| tile.word(index).write(word))?;
            }
        }
        Ok(())
    }

    /// Reduces `own` with what each peer sent, in rank order, and deals the result's words out to
    /// `take`. Before the first of them the call is verified, and all of the block's sends are done.
    ///
    /// # Safety
    /// As for `send`.
    #[inline(always)]
    pub(crate) unsafe fn reduce(&self, leg: Leg, own: Span, take: impl Fn(u32, u64)) -> Result<(), Aborted> {
        let (block, launch) = (self.block, self.block.launch);
        let rows = Rows::new(block.thread, launch.ranks);
        let mut done = 0;
        loop {
            let part = own.part(u64::from(done) * 8, u64::from(rows.columns()) * 8);
            let (crew, ranks) = assignment(block.thread, launch);
            // The header's threads are those of this rank's own row, so they fill it before they wait.
            for rank in ranks {
                if rank == launch.rank {
                    part.read_each(crew, |column, word| rows.set(rank, column, word));
                }
            }
            block.check_headers()?;
            for peer in assignment(block.thread, launch).1 {
                if peer != launch.rank {
                    let keep = |column, word| rows.set(peer, column, word);
                    self.from(leg, peer).skip(done).receive_each(block, crew, part.words(), keep)?;
                }
            }
            block.sync()?;
            rows.reduce(launch.signature, part.words(), |column, word| take(done + column, word));
            done += rows.columns();
            if done >= own.words() {
                return Ok(());
            }
            block.sync()?;
        }
    }
}
