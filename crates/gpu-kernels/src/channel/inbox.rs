// SPDX-License-Identifier: Apache-2.0
//! Buffers messages between local ranks.
//!
//! A pair's inbox is a ring of bytes in the receiver's scratch, so it outlives the sender. It has the memory of the pair's
//! FIFOs: a message is buffered only while those are empty, and tiles go only to a receiver that has emptied the inbox and is
//! ready for them. The first block of each end does all the work. The sender's tells its other blocks by a [`Verdict`],
//! and the receiver's blocks see a mark on the label.

use super::{Fifo, MessageEnd, Way};
use crate::abi::{has_reached, Holdup, Label, Verdict, BUFFERED_MESSAGES};
use crate::arch::{self, Address, Strided, SPINS_BEFORE_BUFFERING};
use crate::reduce::{Crew, Span};
use crate::sync::PostFlag;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// One message's use of its pair's inbox.
#[derive(Clone, Copy)]
pub(crate) struct Inbox<'a> {
    pub(crate) message: MessageEnd<'a>,
    pub(crate) buffer: Span,
}

impl Inbox<'_> {
    #[inline(always)]
    fn size(self) -> u32 {
        let offsets = self.message.block.launch.layout.inbox(0);
        offsets.end - offsets.start
    }

    /// The room that the message takes. Even an empty one takes some, so that an empty inbox means that there is none.
    #[inline(always)]
    fn footprint(self) -> u32 {
        (self.buffer.bytes as u32 + 128) & !127
    }

    /// Where the message begins, in two laps.
    #[inline(always)]
    fn position(self) -> u32 {
        let MessageEnd { block, end, .. } = self.message;
        // Relaxed: only this block writes it, before a barrier or in an earlier kernel.
        block.launch.scratch().inbox_position(end.receives, end.peer).load(Relaxed) as u32
    }

    /// Whether the blocks after the first have begun this end's message with that `number`.
    #[inline(always)]
    pub(super) fn have_others_begun(self, number: u64) -> bool {
        let MessageEnd { block, end, .. } = self.message;
        // Relaxed: `choose` has a fence before it relies on their FIFOs' counts, and nothing else is read by these.
        let count = |index| block.launch.scratch().block_messages(index, end.receives, end.peer).load(Relaxed);
        Strided::new(1, 1, block.thread.blocks()).all(|index| has_reached(count(index), number))
    }

    /// Which way a send goes, for a block that has been `idle` for so many steps. It `is_first` if its launch has no earlier
    /// one to that peer. Only the first block goes on to use the inbox, and it must.
    #[inline(always)]
    pub(crate) fn choose(self, is_short: bool, is_first: bool, idle: u32) -> Way {
        let MessageEnd { block, end, number, .. } = self.message;
        let (scratch, layout) = (block.launch.scratch(), &block.launch.layout);
        // Relaxed: a receiver's word that it has read lines needs no more, and the inbox has its credit.
        let begun = scratch.peer_begun(end.peer).load(Relaxed);
        let has_lines = is_short & MessageEnd::has_room(begun, number);
        if block.index() != 0 {
            // Acquire: pairs with the first block, which has seen that the receiver is done with the inbox.
            let verdict = Verdict(scratch.verdict(end.peer).load(Acquire));
            return match verdict == Verdict::buffered(number) {
                true => Way::Inbox,
                false if has_lines | (!is_short & verdict.clears(number)) => Way::Direct,
                false => Way::Unknown,
            };
        }
        // Relaxed: the first is only a number, and this block wrote the second.
        let ready = scratch.peer_ready(false, end.peer).load(Relaxed);
        let verdict = Verdict(scratch.verdict(end.peer).load(Relaxed));
        let ready = if has_reached(ready, begun) { ready } else { begun };
        // Acquire: the receiver has read what is to be overwritten.
        let (position, credit) = (self.position(), scratch.inbox_credit(end.peer).load(Acquire) as u32);
        let used = if position >= credit { position - credit } else { position + 2 * self.size() - credit };
        // No block may miss a verdict that one of its messages is buffered.
        let is_in_step = || is_first || self.have_others_begun(number);
        let (mut way, mut holdup) = (Way::Unknown, Holdup::NONE);
        if has_lines {
            way = Way::Direct;
        } else if has_reached(ready, number) {
            // The receiver's launch is running, and will come to this message.
            if !is_short && used == 0 && (!verdict.is_buffered() || is_in_step()) {
                PostFlag(scratch.verdict(end.peer)).free(Verdict::direct_until(ready).0);
                way = Way::Direct;
            }
        } else if self.buffer.bytes > layout.buffered_message() {
            holdup = Holdup::TOO_LARGE;
        } else if used + self.footprint() > self.size() || number.wrapping_sub(begun) > BUFFERED_MESSAGES {
            holdup = Holdup::full(begun, credit.into());
        } else if idle >= SPINS_BEFORE_BUFFERING && is_in_step() && self.are_fifos_empty() {
            // Relaxed: it only tells blocks to do nothing.
            scratch.verdict(end.peer).store(Verdict::buffered(number).0, Relaxed);
            way = Way::Inbox;
        }
        // Relaxed: the host orders its reading by `Control::idle_polls`.
        scratch.holdup(end.peer).store(holdup.0, Relaxed);
        way
    }

    /// All blocks have finished this end's earlier messages.
    #[inline(always)]
    fn are_fifos_empty(self) -> bool {
        let MessageEnd { block, end, .. } = self.message;
        // Acquire: pairs with the fence of each block's last tile, so their counts are up to date.
        arch::fence(Acquire);
        let is_empty = |index| Fifo::of_local_pair(block.launch, index, end).is_empty();
        let are_empty = Strided::below(block.launch.layout.message_blocks()).all(is_empty);
        // Acquire: the receiver has read the tiles that are to be overwritten.
        arch::fence(Acquire);
        are_empty
    }

    /// Moves the message in or out, with a `copy` that takes a source and the address of its destination.
    ///
    /// # Safety
    /// The whole crew calls this, in the first block, once the message's way is known to be the inbox. Its buffer is mapped.
    #[inline(always)]
    pub(crate) unsafe fn copy(self, crew: Crew, copy: impl Fn(Span, Address)) {
        let MessageEnd { block, end, .. } = self.message;
        let (receiver, sender) = end.ranks(block.launch.rank);
        if end.receives {
            // The sender could not, as the lines may have held an earlier message.
            self.message.fill(crew, 0);
        }
        let position = self.position();
        let (mut at, mut rest) = (if position < self.size() { position } else { position - self.size() }, self.buffer);
        while rest.bytes > 0 {
            let bytes = (rest.bytes as u32).min(self.size() - at);
            let offset = block.launch.layout.inbox(sender).start + at;
            let place = block.launch.scratch_of(receiver).address() + u64::from(offset);
            let (from, to) = if end.receives { (place, rest.address) } else { (rest.address, place) };
            copy(Span { address: from, bytes: bytes.into() }, to);
            (at, rest) = (0, rest.part(bytes.into(), u64::MAX));
        }
    }

    /// Tells the other end, after a barrier that follows `copy`.
    #[inline(always)]
    pub(crate) fn publish(self, label: u64) {
        let MessageEnd { block, end, .. } = self.message;
        let next = self.position() + self.footprint();
        let next = u64::from(if next < 2 * self.size() { next } else { next - 2 * self.size() });
        // Relaxed: as in `position`.
        block.launch.scratch().inbox_position(end.receives, end.peer).store(next, Relaxed);
        // AcqRel: the label vouches for the data. The credit, and the receiver's next label, vouch for its reads and its lines.
        arch::fence(AcqRel);
        if end.receives {
            PostFlag(block.launch.scratch_of(end.peer).inbox_credit(block.launch.rank)).acknowledge(next);
        } else {
            self.message.post_label(label | Label::BUFFERED);
        }
    }
}
