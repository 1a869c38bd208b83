// SPDX-License-Identifier: Apache-2.0
//! The blocks that share a launch's connections with remote ranks.
//!
//! The host and the other ranks know only of a launch's first block. So that one stays until the others have finished, says
//! what they wait for, and counts a poll as idle only if theirs are too.

use crate::abi::{BlockWord, MAX_REMOTE_BLOCKS};
use crate::arch::{Flag, Strided, FAULT_PERIOD, HOST_PERIOD};
use crate::call::Block;
use crate::sync::{is_due, Aborted};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The value of [`BlockWord::Awaited`] in a block that has finished.
const FINISHED: u64 = u64::MAX;
/// A block raises [`BlockWord::IdlePeriods`] this far, and the first then clears it. The second period began after that.
const IDLE: u64 = 2;

#[derive(Clone, Copy)]
pub(super) struct RemoteBlocks<'a> {
    block: &'a Block<'a>,
    count: u32,
}

impl<'a> RemoteBlocks<'a> {
    /// The grid's first blocks, for so many `connections`.
    #[inline(always)]
    pub(super) fn new(block: &'a Block<'a>, connections: u32) -> RemoteBlocks<'a> {
        // Each needs outgoing slots of its own, from which to fill an inbox.
        let most = block.thread.blocks().min(block.launch.network.region.blocks).min(MAX_REMOTE_BLOCKS);
        RemoteBlocks { block, count: connections.min(most) }
    }

    /// How many of those `connections` this block serves.
    #[inline(always)]
    pub(super) fn share_of(self, connections: u32) -> u32 {
        let later = if self.block.index() < self.count { connections - self.block.index() } else { 0 };
        (later + self.count).saturating_sub(1).checked_div(self.count).unwrap_or(0)
    }

    /// The number of this block's connection with that `index`, among the launch's.
    #[inline(always)]
    pub(super) fn connection(self, index: u32) -> u32 {
        index * self.count + self.block.index()
    }

    #[inline(always)]
    fn word(self, block: u32, which: BlockWord) -> Flag {
        self.block.launch.network.state.block_word(block, which)
    }

    /// How many blocks this one waits for. Their indices begin at 1.
    #[inline(always)]
    fn others(self) -> u32 {
        if self.block.index() == 0 {
            self.count.saturating_sub(1)
        } else {
            0
        }
    }

    #[inline(always)]
    fn is_other(self) -> bool {
        self.block.index().wrapping_sub(1) < self.count.saturating_sub(1)
    }

    #[inline(always)]
    fn awaited_by(self, other: u32) -> u64 {
        // Relaxed: `finish` acquires it.
        self.word(other + 1, BlockWord::Awaited).load(Relaxed)
    }

    /// Whether any of this thread's share of the other blocks has yet to finish.
    #[inline(always)]
    pub(super) fn is_any_running(self) -> bool {
        self.block.share_from_last(self.others()).any(|other| self.awaited_by(other) != FINISHED)
    }

    /// Takes a remote rank that this block waits for, if there is one, and returns the one to name to the host.
    #[inline(always)]
    pub(super) fn pass_on(self, own: Option<u32>) -> Option<u32> {
        if self.is_other() {
            // Relaxed: it only words a message.
            self.word(self.block.index(), BlockWord::Awaited).store(own.map_or(0, |peer| u64::from(peer) + 1), Relaxed);
            return None;
        }
        let theirs = |other| Some(self.awaited_by(other)).filter(|&word| word != FINISHED && word != 0);
        own.or_else(|| Strided::below(self.others()).find_map(theirs).map(|word| word as u32 - 1))
    }

    /// The first thread calls this after so many `idle` steps. It fails if another block has, since one that names no rank
    /// to the host looks for no fault otherwise.
    #[inline(always)]
    pub(super) fn note_idle(self, idle: u32) -> Result<(), Aborted> {
        let periods = |block| self.word(block, BlockWord::IdlePeriods);
        // Acquire and release, throughout: a block's polls lie between the first's clearing and the host's reading.
        if is_due(idle, HOST_PERIOD) && self.is_other() {
            let own = periods(self.block.index());
            let count = own.load(Acquire);
            if count < IDLE {
                own.store(count + 1, Release);
            }
        } else if is_due(idle, HOST_PERIOD) {
            let has_idled = |other| self.awaited_by(other) == FINISHED || periods(other + 1).load(Acquire) == IDLE;
            if Strided::below(self.others()).all(has_idled) {
                self.block.show_idle_polls(idle);
                Strided::below(self.others()).for_each(|other| periods(other + 1).store(0, Release));
            }
        }
        if self.count > 1 && is_due(idle, FAULT_PERIOD) && self.block.has_latched_fault() {
            return Err(Aborted);
        }
        Ok(())
    }

    /// Follows the barrier after the block's last step, in which no other was running. A barrier must follow it too.
    #[inline(always)]
    pub(super) fn finish(self) {
        if self.is_other() && self.block.thread.index() == 0 {
            // Release: the first block goes on to wait for this one's requests, and to tell all ranks that its labels matched.
            self.word(self.block.index(), BlockWord::Awaited).store(FINISHED, Release);
        }
        for other in self.block.share_from_last(self.others()) {
            // Acquire: pairs with that. Relaxed: the stream orders these before the next launch.
            self.word(other + 1, BlockWord::Awaited).load(Acquire);
            self.word(other + 1, BlockWord::Awaited).store(0, Relaxed);
            self.word(other + 1, BlockWord::IdlePeriods).store(0, Relaxed);
        }
    }
}
