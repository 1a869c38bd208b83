// SPDX-License-Identifier: Apache-2.0
//! One block's share of the messages that go one way between two local ranks.
//!
//! Block 0 has each message's [`MessageEnd`], which other blocks share if the message is short and its end's only one.
//! A long one is dealt out among the blocks in tiles, each block having a queue with head and tail credits.
//!
//! A credit costs a fence. So a receiving block ends a message without one for its last tile, and posts that as it begins
//! its next, while the sender fills the other slot.

use super::{rank_after, MessageEnd};
use crate::abi::{Cause, Collective, Launch, Message, MAX_RANKS, PAIR_SLOTS};
use crate::arch::Strided;
use crate::call::Block;
use crate::reduce::{copy_tile, Crew, Span};
use crate::sync::{Aborted, PostFlag, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// This rank's end of a connection.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) peer: u32,
    pub(crate) receives: bool,
}

impl Endpoint {
    /// Sends come before receives.
    #[inline(always)]
    pub(crate) fn at(index: u32, ranks: u32) -> Endpoint {
        Endpoint { peer: if index < ranks { index } else { index - ranks }, receives: index >= ranks }
    }

    #[inline(always)]
    pub(crate) fn index(self, ranks: u32) -> u32 {
        self.peer + if self.receives { ranks } else { 0 }
    }

    /// The receiver and the sender, if this is an end of `rank`.
    #[inline(always)]
    pub(super) fn ranks(self, rank: u32) -> (u32, u32) {
        if self.receives {
            (rank, self.peer)
        } else {
            (self.peer, rank)
        }
    }
}

/// What a connection does in a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Wait,
    Done,
    Lines,
    /// Posts the credit for the last tile of an earlier message.
    Credit,
    Tile,
}

impl Action {
    #[inline(always)]
    pub(super) fn in_word(word: u64) -> Action {
        match word {
            0 => Action::Wait,
            1 => Action::Done,
            2 => Action::Lines,
            3 => Action::Credit,
            _ => Action::Tile,
        }
    }
}

/// A connection's state, which is in shared memory so that one thread can serve any number.
#[derive(Clone, Copy)]
enum Field {
    Action,
    /// How many of this launch's messages have begun.
    Begun,
    /// How many of all messages have, and how many of this block's tiles have moved.
    Messages,
    Tiles,
    Address,
    Bytes,
    Label,
    /// How many blocks share the lines.
    LineBlocks,
    /// The size of the message's tiles, and where this block's next begins.
    Tile,
    Offset,
    /// Whether this block may owe the sender a credit.
    OwesCredit,
    /// Whether the label is yet to be matched, and whether the lines are yet to move.
    Unmatched,
    HasLines,
}

const FIELDS: u32 = Field::HasLines as u32 + 1;
/// The words at the start of the block's rows that connections take.
pub(crate) const STATE_WORDS: u32 = 2 * MAX_RANKS * FIELDS;

/// Only one thread calls `open`, `next_action` and `publish`, and barriers separate those from the
/// other methods. Its counters are accessed relaxed: only this block writes them.
pub(super) struct Connection<'a> {
    block: &'a Block<'a>,
    pub(super) end: Endpoint,
}

impl<'a> Connection<'a> {
    #[inline(always)]
    pub(super) fn at(block: &'a Block<'a>, end: Endpoint) -> Connection<'a> {
        Connection { block, end }
    }

    #[inline(always)]
    unsafe fn get(&self, field: Field) -> u64 {
        self.block.thread.row_word(self.end.index(self.block.launch.ranks) * FIELDS + field as u32)
    }

    #[inline(always)]
    unsafe fn set(&self, field: Field, value: u64) {
        self.block.thread.set_row_word(self.end.index(self.block.launch.ranks) * FIELDS + field as u32, value);
    }

    #[inline(always)]
    pub(super) unsafe fn action(&self) -> Action {
        Action::in_word(self.get(Field::Action))
    }

    /// `is_alone` says that the launch has at most one message for this end.
    #[inline(always)]
    pub(super) unsafe fn open(&self, is_alone: bool) {
        let (scratch, Endpoint { peer, receives }) = (self.block.launch.scratch, self.end);
        let (index, line_blocks) = (self.block.index(), self.block.launch.layout.line_blocks());
        let messages =
            if index < line_blocks { scratch.block_messages(index, receives, peer).load(Relaxed) } else { 0 };
        self.set(Field::Tiles, scratch.tiles(index, receives, peer).load(Relaxed));
        self.set(Field::Messages, messages);
        self.set(Field::LineBlocks, if is_alone { line_blocks.min(self.block.thread.blocks()).into() } else { 1 });
        self.set(Field::Action, Action::Wait as u64);
        self.set(Field::Begun, 0);
        self.set(Field::Bytes, 0);
        self.set(Field::Offset, 0);
        self.set(Field::Unmatched, 0);
        self.set(Field::HasLines, 0);
    }

    /// Decides what to do in this step, without waiting. `departed` was read before this.
    #[inline(always)]
    pub(super) unsafe fn next_action(
        &self,
        message: &impl Fn(Endpoint, u64) -> Option<Message>,
        departed: u64,
    ) -> Result<Action, Aborted> {
        let mut action = self.action();
        while action != Action::Done {
            let matched = self.is_matched()?;
            let has_tiles = self.get(Field::Offset) < self.get(Field::Bytes);
            action = if self.get(Field::HasLines) != 0 && (matched || !self.end.receives) {
                Action::Lines
            } else if has_tiles && self.get(Field::OwesCredit) != 0 {
                Action::Credit
            } else if has_tiles && self.has_credit() {
                Action::Tile
            } else if has_tiles || !matched {
                Action::Wait
            } else if let Some(message) = message(self.end, self.get(Field::Begun)) {
                self.begin(message)?;
                continue;
            } else {
                Action::Done
            };
            break;
        }
        if action == Action::Wait && departed >> self.end.peer & 1 != 0 {
            return Err(self.block.fail_without(self.end.peer));
        }
        self.set(Field::Action, action as u64);
        Ok(action)
    }

    #[inline(always)]
    unsafe fn begin(&self, message: Message) -> Result<(), Aborted> {
        let launch = self.block.launch;
        if message.upstream.has_failed() {
            return Err(self.block.fail(Cause::FailedInput));
        }
        let (is_short, index) = (self.is_short(message.bytes), self.block.index());
        self.set(Field::Begun, self.get(Field::Begun) + 1);
        self.set(Field::Address, message.address);
        self.set(Field::Bytes, message.bytes);
        self.set(Field::Messages, self.get(Field::Messages).wrapping_add(1));
        if index == 0 {
            self.message_end().post_label(message.label.0);
            for absent in Strided::new(self.block.thread.blocks(), 1, launch.layout.line_blocks()) {
                self.message_end().count_for(absent);
            }
        }
        if index < launch.layout.line_blocks() {
            self.message_end().count_for(index);
        }
        if is_short {
            self.set(Field::Offset, message.bytes);
        } else {
            // Ends whose sizes differ may cut differently. Each stays within its buffer and its slots until the labels fail.
            let tile = launch.layout.message_tile(message.bytes, launch.tile);
            self.set(Field::Tile, tile);
            self.set(Field::Offset, u64::from(self.first_tile()) * tile);
            self.set(Field::OwesCredit, self.delays_credit().into());
            self.set(Field::LineBlocks, 1);
        }
        if u64::from(index) < self.get(Field::LineBlocks) {
            self.set(Field::Label, message.label.0);
            self.set(Field::Unmatched, (index == 0 || self.end.receives).into());
            self.set(Field::HasLines, (is_short || !self.end.receives && self.message_end().fills()).into());
        }
        Ok(())
    }

    /// Across hosts, collectives use these queues too, and expect every credit.
    #[inline(always)]
    fn delays_credit(&self) -> bool {
        self.end.receives && self.block.launch.network.table.hosts <= 1
    }

    /// Whether every rank has a message for every other, and all its blocks if one of them is long.
    #[inline(always)]
    fn is_crowded(&self) -> bool {
        self.block.launch.signature.collective == Collective::AllToAllV
    }

    #[inline(always)]
    fn is_short(&self, bytes: u64) -> bool {
        let Launch { layout, ranks, .. } = self.block.launch;
        if self.is_crowded() {
            layout.is_short_route(bytes, *ranks)
        } else {
            bytes <= layout.short_message()
        }
    }

    /// This block's first tile of a message. In a crowd each pair begins at another block, which spreads the work.
    #[inline(always)]
    fn first_tile(&self) -> u32 {
        let (launch, blocks) = (self.block.launch, u32::from(self.block.launch.layout.blocks));
        let (receiver, sender) = self.end.ranks(launch.rank);
        let hops = rank_after(receiver, launch.ranks - sender, launch.ranks);
        let shift = (hops * blocks).checked_div(launch.ranks).filter(|_| self.is_crowded());
        rank_after(self.block.index(), shift.unwrap_or(0), blocks)
    }

    #[inline(always)]
    unsafe fn message_end(&self) -> MessageEnd<'a> {
        let (number, blocks) = (self.get(Field::Messages), self.get(Field::LineBlocks) as u32);
        MessageEnd { block: self.block, end: self.end, number, blocks }
    }

    #[inline(always)]
    unsafe fn is_matched(&self) -> Result<bool, Aborted> {
        if self.get(Field::Unmatched) != 0 && self.message_end().is_matched(self.get(Field::Label))? {
            self.set(Field::Unmatched, 0);
        }
        Ok(self.get(Field::Unmatched) == 0)
    }

    /// Whether the next slot is full, for a receiver, or free, for a sender.
    #[inline(always)]
    unsafe fn has_credit(&self) -> bool {
        let (Endpoint { peer, receives }, next) = (self.end, self.get(Field::Tiles).wrapping_add(1));
        let theirs = WaitFlag(self.block.launch.scratch.peer_tiles(self.block.index(), receives, peer));
        theirs.has_reached(if receives { next } else { next.wrapping_sub(PAIR_SLOTS) })
    }

    #[inline(always)]
    pub(super) unsafe fn act(&self, crew: Crew) -> Result<(), Aborted> {
        let launch = self.block.launch;
        let buffer = Span { address: self.get(Field::Address), bytes: self.get(Field::Bytes) };
        if self.action() == Action::Tile {
            let (tile, (receiver, sender)) =
                (buffer.part(self.get(Field::Offset), self.get(Field::Tile)), self.end.ranks(launch.rank));
            let queue = self.block.index() * launch.ranks + sender;
            let place = queue * PAIR_SLOTS as u32 + (self.get(Field::Tiles) % PAIR_SLOTS) as u32;
            let slot = launch.scratch_of(receiver).slot(launch.layout.pairs, place);
            let (from, to) = if self.end.receives { (slot, tile.address) } else { (tile.address, slot) };
            copy_tile(crew, tile.bytes, from, to);
        } else if self.end.receives {
            self.message_end().receive(crew, buffer)?;
        } else {
            self.message_end().send(crew, if self.is_short(buffer.bytes) { buffer } else { Span::EMPTY });
        }
        Ok(())
    }

    /// Records the step's action, once the block has done it.
    #[inline(always)]
    pub(super) unsafe fn publish(&self) {
        let (launch, index, Endpoint { peer, receives }) = (self.block.launch, self.block.index(), self.end);
        let posts = match self.action() {
            Action::Lines => {
                self.set(Field::HasLines, 0);
                false
            }
            Action::Credit => {
                self.set(Field::OwesCredit, 0);
                true
            }
            Action::Tile => {
                let tiles = self.get(Field::Tiles).wrapping_add(1);
                let offset = self.get(Field::Offset) + u64::from(launch.layout.blocks) * self.get(Field::Tile);
                self.set(Field::Tiles, tiles);
                self.set(Field::Offset, offset);
                launch.scratch.tiles(index, receives, peer).store(tiles, Relaxed);
                offset < self.get(Field::Bytes) || !self.delays_credit()
            }
            Action::Wait | Action::Done => false,
        };
        // In one place, so that a warp's connections share a fence.
        if posts {
            PostFlag(launch.scratch_of(peer).peer_tiles(index, !receives, launch.rank)).post(self.get(Field::Tiles));
        }
    }
}
