// SPDX-License-Identifier: Apache-2.0
//! One block's share of a connection with a rank of the same host. Its state is in shared memory.
//!
//! Block 0 has each message's [`MessageEnd`], which other blocks share if the message is short and its end's only one.
//! A long one is divided among the blocks in tiles, and each block has a FIFO.

use super::connection::{Action, Connection, Field};
use super::{rank_after, Endpoint, Fifo, Inbox, MessageEnd, Way};
use crate::abi::{Collective, Label, Launch, Message, Verdict, MAX_RANKS};
use crate::arch::{self, SPINS_BEFORE_BUFFERING};
use crate::call::Block;
use crate::reduce::{copy_out_of_line, copy_tile, Crew, Span};
use crate::sync::Aborted;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The words of state that follow those of every connection.
#[derive(Clone, Copy)]
enum LocalField {
    /// The step of this block's FIFO.
    Step,
    /// The size of the message's tiles.
    TileBytes,
    /// Whether a sender has yet to choose its way.
    IsChoosing,
    /// A sender's [`Verdict`] as the launch began, or how many messages a receiver has in it.
    Outlook,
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
        if index == 0 && self.end.receives {
            self.message_end().post_label(message.label.0);
        }
        self.message_end().count_as_begun(Crew::thread());
        if !is_short {
            // Ends whose sizes differ may cut differently. Each stays within its buffer and its slots until the labels fail.
            let tile = launch.layout.message_tile(message.bytes, launch.tile);
            self.set(Field::BytesLeft, message.bytes.saturating_sub(u64::from(self.first_tile()) * tile));
            self.set_local(LocalField::TileBytes, tile);
            self.set_local(LocalField::LineBlocks, 1);
        }
        let has_share = u64::from(index) < self.get_local(LocalField::LineBlocks);
        let chooses = !self.end.receives & (has_share | (self.get(Field::BytesLeft) > 0));
        self.set(Field::Unmatched, (has_share | chooses).into());
        self.set_local(LocalField::IsChoosing, chooses.into());
        let fills = !self.end.receives && self.message_end().fills();
        self.set_local(LocalField::HasLines, (has_share & (is_short | fills)).into());
        Ok(())
    }

    #[inline(always)]
    unsafe fn poll(&self, idle: u32) -> Result<bool, Aborted> {
        let way = if self.get_local(LocalField::IsChoosing) != 0 {
            self.choose(idle)
        } else if self.get(Field::Unmatched) != 0 {
            let way = self.message_end().compare(self.get(Field::Label))?;
            self.set(Field::Unmatched, (way == Way::Unknown).into());
            way
        } else {
            // A block that has only tiles to take need not see the label, unless they fail to come.
            let is_buffered = || matches!(self.message_end().peer_label(), Some(label) if label & Label::BUFFERED != 0);
            match self.end.receives && self.block.index() != 0 && idle >= SPINS_BEFORE_BUFFERING / 8 && is_buffered() {
                true => Way::Inbox,
                false => Way::Unknown,
            }
        };
        if way == Way::Inbox {
            self.set(Field::Unmatched, 0);
            self.set(Field::BytesLeft, 0);
            self.set_local(LocalField::HasLines, 0);
        }
        Ok(way == Way::Inbox && self.block.index() == 0)
    }

    #[inline(always)]
    unsafe fn has_lines(&self) -> bool {
        self.get_local(LocalField::HasLines) != 0
    }

    /// Only the first block sees a long message's labels, so tiles do not wait for them.
    #[inline(always)]
    unsafe fn is_fifo_ready(&self, _: bool) -> Result<bool, Aborted> {
        Ok(self.get_local(LocalField::IsChoosing) == 0 && self.fifo().is_ready(self.get_local(LocalField::Step)))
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

    #[inline(always)]
    unsafe fn inbox(&self) -> Inbox<'a> {
        Inbox { message: self.message_end(), buffer: self.buffer() }
    }

    /// Starts a launch that has so many `messages` for this end.
    #[inline(always)]
    pub(super) unsafe fn open(&self, messages: u64) {
        let (launch, index, Endpoint { peer, receives }) = (self.block.launch, self.block.index(), self.end);
        // Relaxed: the stream orders this kernel after the one that wrote it.
        let (begun, step) = (launch.scratch().block_messages(index, receives, peer).load(Relaxed), self.fifo().step());
        // Acquire: as in `Inbox::choose`.
        let verdict = launch.scratch().verdict(peer).load(Acquire);
        self.set_local(LocalField::Outlook, if receives { messages } else { verdict });
        self.set_local(LocalField::Step, step);
        self.set(Field::Messages, begun);
        if receives & (index == 0) & (messages > 1) {
            // The sender may then go from one long message to the next without a pause. Relaxed: it is only a number.
            launch.scratch_of(peer).peer_ready(false, launch.rank).store(begun.wrapping_add(messages), Relaxed);
        }
        let sharers = if messages <= 1 { launch.layout.line_blocks().min(self.block.thread.blocks()) } else { 1 };
        self.set_local(LocalField::LineBlocks, sharers.into());
        self.set_local(LocalField::HasLines, 0);
        self.reset();
    }

    /// Tries to choose a send's way. If that is direct, it sends the label.
    #[inline(always)]
    unsafe fn choose(&self, idle: u32) -> Way {
        let (label, is_short) = (self.get(Field::Label), self.is_short(self.get(Field::Bytes)));
        // A collective's ranks have all come, and have finished their earlier launches.
        let is_routed = Label(label).is_routed();
        let is_cleared = !is_short & Verdict(self.get_local(LocalField::Outlook)).clears(self.get(Field::Messages));
        let way = match is_routed | is_cleared {
            true => Way::Direct,
            false => self.inbox().choose(is_short, self.get(Field::Begun) == 1, idle),
        };
        self.set_local(LocalField::IsChoosing, (way == Way::Unknown).into());
        if way == Way::Direct {
            let is_first = self.block.index() == 0;
            if is_first {
                self.message_end().post_label(label);
            }
            // The receiver of a long send is there, so a difference can fail the send itself.
            self.set(Field::Unmatched, (is_first & !is_short & !is_routed).into());
        }
        way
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
        let (launch, blocks) = (self.block.launch, self.block.launch.layout.message_blocks());
        let (receiver, sender) = self.end.ranks(launch.rank);
        let hops = rank_after(receiver, launch.ranks - sender, launch.ranks);
        let shift = (hops * blocks).checked_div(launch.ranks).filter(|_| self.is_all_to_all());
        rank_after(self.block.index(), shift.unwrap_or(0), blocks)
    }

    /// Moves the data of this step. The whole crew calls this.
    #[inline(always)]
    pub(super) unsafe fn act(&self, crew: Crew) -> Result<(), Aborted> {
        let buffer = self.buffer();
        if self.action() == Action::Tile {
            let tile = self.next_tile(self.get_local(LocalField::TileBytes));
            let slot = self.fifo().slot(self.get_local(LocalField::Step));
            let (from, to) = if self.end.receives { (slot, tile.address) } else { (tile.address, slot) };
            copy_tile(crew, tile.bytes, from, to);
        } else if self.action() == Action::Inbox {
            self.inbox().copy(crew, |from, to| copy_out_of_line(crew, from.bytes as u32, from.address, to));
        } else if self.end.receives {
            self.message_end().receive(crew, buffer)?;
        } else {
            self.message_end().send(crew, if self.is_short(buffer.bytes) { buffer } else { Span::EMPTY });
        }
        Ok(())
    }

    /// Records the step's action, once the block has done it.
    #[inline(always)]
    pub(super) unsafe fn publish(&self) -> Result<(), Aborted> {
        match self.action() {
            Action::Lines => self.set_local(LocalField::HasLines, 0),
            Action::Inbox => {
                if self.end.receives && self.get(Field::Begun) < self.get_local(LocalField::Outlook) {
                    // The credit lets the next message's tiles come, which no block may take for this one's. The blocks
                    // have all that they need in order to get past it.
                    let next = self.get(Field::Messages).wrapping_add(1);
                    self.block.spin(|| self.inbox().have_others_begun(next))?;
                }
                self.inbox().publish(self.get(Field::Label));
            }
            Action::Tile => {
                let step = self.get_local(LocalField::Step).wrapping_add(1);
                let blocks = u64::from(self.block.launch.layout.message_blocks());
                let left = self.get(Field::BytesLeft).saturating_sub(blocks * self.get_local(LocalField::TileBytes));
                self.set_local(LocalField::Step, step);
                self.set(Field::BytesLeft, left);
                self.fifo().store_step(step);
                if !self.end.receives {
                    // Release: the receiver goes from the count to the tile, and the first block from this one's next
                    // message to its step.
                    arch::fence(Release);
                }
                // One store for both ends, so that a warp's credits leave with its tiles' counts, and not a fence sooner.
                // The peer then finds both at once, and moves both in one step.
                self.fifo().memory_link().free(step);
            }
            Action::Wait | Action::Done => {}
        }
        Ok(())
    }
}
