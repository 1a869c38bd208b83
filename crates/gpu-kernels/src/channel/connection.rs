// SPDX-License-Identifier: Apache-2.0
//! One block's share of the messages that go one way between two near ranks.
//!
//! Block 0 swaps a label with the other end for each message, and neither end finishes the message
//! until they match. That also keeps the ends within one message of each other, so two sides of
//! lines are enough for short messages. A long one is dealt out among the blocks in tiles, each
//! block having a queue with head and tail credits.

use super::Lines;
use crate::abi::{Cause, Inbox, Message, LINE_BYTES, MAX_RANKS, PAIR_SLOTS};
use crate::arch::Address;
use crate::reduce::{copy, Crew, Span};
use crate::sync::{Aborted, Block, Line, PostFlag, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// Stamps repeat after 2^32 messages, so both sides are filled to their ends more often than that.
const FILL_PERIOD: u64 = 1 << 30;

/// This rank's end of a connection.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(crate) peer: u32,
    pub(crate) receives: bool,
}

impl End {
    /// Sends come before receives.
    #[inline(always)]
    pub(crate) fn at(index: u32, ranks: u32) -> End {
        End { peer: if index < ranks { index } else { index - ranks }, receives: index >= ranks }
    }

    #[inline(always)]
    pub(crate) fn index(self, ranks: u32) -> u32 {
        self.peer + if self.receives { ranks } else { 0 }
    }
}

/// What a connection does in a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Wait,
    Done,
    Lines,
    Tile,
}

impl Action {
    #[inline(always)]
    pub(super) fn in_word(word: u64) -> Action {
        match word {
            0 => Action::Wait,
            1 => Action::Done,
            2 => Action::Lines,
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
    /// Where this block's next tile begins.
    Offset,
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
    end: End,
}

impl<'a> Connection<'a> {
    #[inline(always)]
    pub(super) fn at(block: &'a Block<'a>, end: End) -> Connection<'a> {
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

    #[inline(always)]
    pub(super) unsafe fn open(&self) {
        let (inbox, End { peer, receives }) = (self.block.launch.inbox, self.end);
        let is_first = self.block.index() == 0;
        self.set(Field::Messages, if is_first { inbox.messages(receives, peer).load(Relaxed) } else { 0 });
        self.set(Field::Tiles, inbox.tiles(self.block.index(), receives, peer).load(Relaxed));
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
        message: &impl Fn(End, u64) -> Option<Message>,
        departed: u64,
    ) -> Result<Action, Aborted> {
        let mut action = self.action();
        while action != Action::Done {
            let matched = self.is_matched()?;
            let has_tiles = self.get(Field::Offset) < self.get(Field::Bytes);
            action = if self.get(Field::HasLines) != 0 && (matched || !self.end.receives) {
                Action::Lines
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
        let (launch, End { peer, receives }) = (self.block.launch, self.end);
        if message.upstream.has_failed() {
            return Err(self.block.fail(Cause::FailedInput));
        }
        let is_short = message.bytes <= launch.layout.short_message();
        self.set(Field::Begun, self.get(Field::Begun) + 1);
        self.set(Field::Address, message.address);
        self.set(Field::Bytes, if is_short && self.block.index() != 0 { 0 } else { message.bytes });
        self.set(Field::Offset, if is_short { message.bytes } else { u64::from(self.block.index()) * launch.tile });
        if self.block.index() == 0 {
            let number = self.get(Field::Messages).wrapping_add(1);
            launch.inbox.messages(receives, peer).store(number, Relaxed);
            self.set(Field::Messages, number);
            self.set(Field::Label, message.label.0);
            self.set(Field::Unmatched, 1);
            self.set(Field::HasLines, (is_short || !receives && self.fills()).into());
            Line::at(launch.inbox_of(peer).label_line(!receives, launch.rank, number))
                .put(message.label.0, number as u32);
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn fills(&self) -> bool {
        self.get(Field::Messages).wrapping_add(2) % FILL_PERIOD < 2
    }

    #[inline(always)]
    unsafe fn is_matched(&self) -> Result<bool, Aborted> {
        if self.get(Field::Unmatched) != 0 {
            let (End { peer, receives }, number) = (self.end, self.get(Field::Messages));
            // Relaxed: a line carries its own data.
            let sighting = Line::at(self.block.launch.inbox.label_line(receives, peer, number)).look(Relaxed);
            if !sighting.has(number as u32) {
                return Ok(false);
            }
            if sighting.data() != self.get(Field::Label) {
                return Err(self.block.fail_labels(receives, peer, self.get(Field::Label), sighting.data()));
            }
            self.set(Field::Unmatched, 0);
        }
        Ok(true)
    }

    /// Whether the next slot is full, for a receiver, or free, for a sender.
    #[inline(always)]
    unsafe fn has_credit(&self) -> bool {
        let (End { peer, receives }, next) = (self.end, self.get(Field::Tiles).wrapping_add(1));
        let theirs = WaitFlag(self.block.launch.inbox.peer_tiles(self.block.index(), receives, peer));
        theirs.has_reached(if receives { next } else { next.wrapping_sub(PAIR_SLOTS) })
    }

    /// The inbox that the data goes through, and the rank that sends it.
    #[inline(always)]
    fn path(&self) -> (Inbox, u32) {
        let launch = self.block.launch;
        let (receiver, sender) =
            if self.end.receives { (launch.rank, self.end.peer) } else { (self.end.peer, launch.rank) };
        (launch.inbox_of(receiver), sender)
    }

    #[inline(always)]
    pub(super) unsafe fn act(&self, crew: Crew) -> Result<(), Aborted> {
        let (launch, (inbox, sender)) = (self.block.launch, self.path());
        let buffer = Span { address: self.get(Field::Address), bytes: self.get(Field::Bytes) };
        if self.action() == Action::Tile {
            let tile = buffer.part(self.get(Field::Offset), launch.tile);
            let queue = self.block.index() * launch.ranks + sender;
            let slot: Address = inbox
                .slot(launch.layout.pairs, queue * PAIR_SLOTS as u32 + (self.get(Field::Tiles) % PAIR_SLOTS) as u32);
            let (from, to) = if self.end.receives { (slot, tile.address) } else { (tile.address, slot) };
            copy(crew, tile.bytes, from, to);
            return Ok(());
        }
        let (number, area) = (self.get(Field::Messages), launch.layout.pair_lines);
        let lines = Lines::at(inbox.slot(area, sender * 2 + (number & 1) as u32), number as u32);
        if self.end.receives {
            return lines.receive_each(self.block, crew, buffer.words(), |index, word| buffer.word(index).write(word));
        }
        let short = if buffer.bytes <= launch.layout.short_message() { buffer } else { Span::EMPTY };
        short.read_each(crew, |index, word| lines.put(index, word));
        if self.fills() {
            for index in crew.share_of(area.slot / LINE_BYTES as u32 - short.words()) {
                lines.put(short.words() + index, 0);
            }
        }
        Ok(())
    }

    /// Records the step's action, once the block has done it.
    #[inline(always)]
    pub(super) unsafe fn publish(&self) {
        let (launch, index, End { peer, receives }) = (self.block.launch, self.block.index(), self.end);
        match self.action() {
            Action::Lines => self.set(Field::HasLines, 0),
            Action::Tile => {
                let tiles = self.get(Field::Tiles).wrapping_add(1);
                self.set(Field::Tiles, tiles);
                self.set(Field::Offset, self.get(Field::Offset) + u64::from(launch.layout.blocks) * launch.tile);
                launch.inbox.tiles(index, receives, peer).store(tiles, Relaxed);
                PostFlag(launch.inbox_of(peer).peer_tiles(index, !receives, launch.rank)).post(tiles);
            }
            Action::Wait | Action::Done => {}
        }
    }
}
