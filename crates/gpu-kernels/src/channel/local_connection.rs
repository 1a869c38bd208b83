// SPDX-License-Identifier: Apache-2.0
//! One block's share of a connection with a rank of the same host. Its state is in shared memory.
//!
//! Block 0 has each message's [`MessageEnd`], which other blocks share if the message is short and its end's only one.
//! A long one is divided among the blocks in tiles, and each block has a FIFO.
//!
//! A credit costs a fence. So a receiving block ends a message without one for its last tile, and posts that as it begins
//! its next, while the sender fills the other slot.

use super::connection::{Action, Connection, Field};
use super::{rank_after, Endpoint, Fifo, MessageEnd};
use crate::abi::{Collective, Launch, Message, MAX_RANKS};
use crate::arch::Strided;
use crate::call::Block;
use crate::reduce::{copy_tile, Crew, Span};
use crate::sync::Aborted;
use core::sync::atomic::Ordering::Relaxed;

/// The words of state that follow those of every connection.
#[derive(Clone, Copy)]
enum LocalField {
    /// The step of this block's FIFO.
    Step,
    /// The size of the message's tiles.
    TileBytes,
    /// Whether this block may owe the sender a credit.
    OwesCredit,
    /// How many blocks share the lines, and whether those are yet to move.
    LineBlocks,
    HasLines,
}

const WORDS: u32 = Field::COUNT + LocalField::HasLines as u32 + 1;
/// The words at the start of the block's rows that connections take.
pub(crate) const STATE_WORDS: u32 = 2 * MAX_RANKS * WORDS;

pub(super) struct LocalConnection<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) end: Endpoint,
}

impl Connection for LocalConnection<'_> {
    #[inline(always)]
    fn block(&self) -> &Block<'_> {
        self.block
    }

    #[inline(always)]
    fn end(&self) -> Endpoint {
        self.end
    }

    #[inline(always)]
    unsafe fn get(&self, field: Field) -> u64 {
        self.block.thread.row_word(self.first_word() + field as u32)
    }

    #[inline(always)]
    unsafe fn set(&self, field: Field, value: u64) {
        self.block.thread.set_row_word(self.first_word() + field as u32, value);
    }

    #[inline(always)]
    unsafe fn announce(&self, message: Message) -> Result<(), Aborted> {
        let (launch, index) = (self.block.launch, self.block.index());
        let is_short = self.is_short(message.bytes);
        if index == 0 {
            self.message_end().post_label(message.label.0);
            for absent in Strided::new(self.block.thread.blocks(), 1, launch.layout.line_blocks()) {
                self.message_end().count_for(absent);
            }
        }
        if index < launch.layout.line_blocks() {
            self.message_end().count_for(index);
        }
        if !is_short {
            // Ends whose sizes differ may cut differently. Each stays within its buffer and its slots until the labels fail.
            let tile = launch.layout.message_tile(message.bytes, launch.tile);
            self.set(Field::BytesLeft, message.bytes.saturating_sub(u64::from(self.first_tile()) * tile));
            self.set_local(LocalField::TileBytes, tile);
            self.set_local(LocalField::OwesCredit, self.delays_credit().into());
            self.set_local(LocalField::LineBlocks, 1);
        }
        if u64::from(index) < self.get_local(LocalField::LineBlocks) {
            self.set(Field::Unmatched, (index == 0 || self.end.receives).into());
            self.set_local(LocalField::HasLines, (is_short || !self.end.receives && self.message_end().fills()).into());
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn compare_labels(&self) -> Result<bool, Aborted> {
        self.message_end().is_matched(self.get(Field::Label))
    }

    #[inline(always)]
    unsafe fn has_lines(&self) -> bool {
        self.get_local(LocalField::HasLines) != 0
    }

    #[inline(always)]
    unsafe fn owes_credit(&self) -> bool {
        self.get_local(LocalField::OwesCredit) != 0
    }

    /// Only the first block sees a long message's labels, so tiles do not wait for them.
    #[inline(always)]
    unsafe fn is_fifo_ready(&self, _: bool) -> Result<bool, Aborted> {
        Ok(self.fifo().is_ready(self.get_local(LocalField::Step)))
    }

    #[inline(always)]
    fn fail_without_peer(&self) -> Aborted {
        self.block.fail_without(self.end.peer)
    }
}

impl<'a> LocalConnection<'a> {
    #[inline(always)]
    fn first_word(&self) -> u32 {
        self.end.index(self.block.launch.ranks) * WORDS
    }

    #[inline(always)]
    unsafe fn get_local(&self, field: LocalField) -> u64 {
        self.block.thread.row_word(self.first_word() + Field::COUNT + field as u32)
    }

    #[inline(always)]
    unsafe fn set_local(&self, field: LocalField, value: u64) {
        self.block.thread.set_row_word(self.first_word() + Field::COUNT + field as u32, value);
    }

    #[inline(always)]
    fn fifo(&self) -> Fifo {
        Fifo::of_local_pair(self.block.launch, self.block.index(), self.end)
    }

    #[inline(always)]
    unsafe fn message_end(&self) -> MessageEnd<'a> {
        let blocks = self.get_local(LocalField::LineBlocks) as u32;
        MessageEnd { block: self.block, end: self.end, number: self.get(Field::Messages), blocks }
    }

    /// Starts a launch. `is_alone` says that it has at most one message for this end.
    #[inline(always)]
    pub(super) unsafe fn open(&self, is_alone: bool) {
        let (launch, index) = (self.block.launch, self.block.index());
        let line_blocks = launch.layout.line_blocks();
        let count = || launch.scratch.block_messages(index, self.end.receives, self.end.peer);
        // Relaxed: the stream orders this kernel after the one that wrote it.
        let messages = if index < line_blocks { count().load(Relaxed) } else { 0 };
        self.set_local(LocalField::Step, self.fifo().step());
        self.set(Field::Messages, messages);
        let sharing_blocks = if is_alone { line_blocks.min(self.block.thread.blocks()) } else { 1 };
        self.set_local(LocalField::LineBlocks, sharing_blocks.into());
        self.set_local(LocalField::HasLines, 0);
        self.reset();
    }

    /// Across hosts, collectives use these FIFOs too, and expect every credit.
    #[inline(always)]
    fn delays_credit(&self) -> bool {
        self.end.receives && self.block.launch.network.table.hosts <= 1
    }

    /// Whether every rank has a message for every other, and all its blocks if one of them is long.
    #[inline(always)]
    fn is_all_to_all(&self) -> bool {
        self.block.launch.signature.collective == Collective::AllToAllV
    }

    #[inline(always)]
    fn is_short(&self, bytes: u64) -> bool {
        let Launch { layout, ranks, .. } = self.block.launch;
        if self.is_all_to_all() {
            layout.is_short_route(bytes, *ranks)
        } else {
            bytes <= layout.short_message()
        }
    }

    /// This block's first tile of a message. In an all-to-all each pair begins at another block, which spreads the work.
    #[inline(always)]
    fn first_tile(&self) -> u32 {
        let (launch, blocks) = (self.block.launch, u32::from(self.block.launch.layout.blocks));
        let (receiver, sender) = self.end.ranks(launch.rank);
        let hops = rank_after(receiver, launch.ranks - sender, launch.ranks);
        let shift = (hops * blocks).checked_div(launch.ranks).filter(|_| self.is_all_to_all());
        rank_after(self.block.index(), shift.unwrap_or(0), blocks)
    }

    /// Moves the lines or the tile of this step. The whole crew calls this.
    #[inline(always)]
    pub(super) unsafe fn act(&self, crew: Crew) -> Result<(), Aborted> {
        let buffer = self.buffer();
        if self.action() == Action::Tile {
            let tile = self.next_tile(self.get_local(LocalField::TileBytes));
            let slot = self.fifo().slot(self.get_local(LocalField::Step));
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
        let posts = match self.action() {
            Action::Lines => {
                self.set_local(LocalField::HasLines, 0);
                false
            }
            Action::Credit => {
                self.set_local(LocalField::OwesCredit, 0);
                true
            }
            Action::Tile => {
                let step = self.get_local(LocalField::Step).wrapping_add(1);
                let stride = u64::from(self.block.launch.layout.blocks) * self.get_local(LocalField::TileBytes);
                let left = self.get(Field::BytesLeft).saturating_sub(stride);
                self.set_local(LocalField::Step, step);
                self.set(Field::BytesLeft, left);
                self.fifo().store_step(step);
                left > 0 || !self.delays_credit()
            }
            Action::Wait | Action::Done => false,
        };
        // In one place, so that a warp's connections share a fence.
        if posts {
            self.fifo().memory_link().post(self.get_local(LocalField::Step));
        }
    }
}
