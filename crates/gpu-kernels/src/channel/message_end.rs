// SPDX-License-Identifier: Apache-2.0
//! One end of a message between local ranks: its label, and its lines if it is short.
//!
//! A receiver says that it has begun a message, and so has finished those before. Messages take two sides of lines in
//! turn, so a sender may write one's lines once the receiver has begun the one before. Otherwise it has the inbox.
//!
//! Several blocks may share an end's lines, if it has no other message in their launch. The first posts the label. As
//! its next comes from a later launch, that still shows that all are done with this message, and that all have read the
//! peer's label. A word has the same line whichever block moves it, so the two ends need not have as many blocks.

use super::{Endpoint, Lines};
use crate::abi::{has_reached, Label, LINE_BYTES};
use crate::arch::{self, Strided, WARP};
use crate::call::Block;
use crate::reduce::{Crew, Span};
use crate::sync::{refreshes_lines, Aborted, Line, PostFlag};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// How a message's data travels, as far as one end knows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Unknown,
    /// As lines, or in tiles.
    Direct,
    Inbox,
}

#[derive(Clone, Copy)]
pub(crate) struct MessageEnd<'a> {
    pub(crate) block: &'a Block<'a>,
    pub(crate) end: Endpoint,
    /// Its place among all the messages of that end.
    pub(crate) number: u64,
    /// How many of the grid's first blocks share its lines.
    pub(crate) blocks: u32,
}

impl MessageEnd<'_> {
    /// Counts the message as begun by this block. The first one's `crew` also does so for the blocks that the grid lacks.
    #[inline(always)]
    pub(crate) fn count_as_begun(self, crew: Crew) {
        let (launch, index, Endpoint { peer, receives }) = (self.block.launch, self.block.index(), self.end);
        // Relaxed: it has one writer in a launch, and vouches for no other memory.
        let count_for = |reader| launch.scratch().block_messages(reader, receives, peer).store(self.number, Relaxed);
        if index == 0 {
            let first = self.block.thread.blocks() + crew.index;
            Strided::new(first, crew.size, launch.layout.message_blocks()).for_each(count_for);
        }
        if crew.index == 0 {
            count_for(index);
        }
    }

    /// Tells the other end that it has begun.
    #[inline(always)]
    pub(crate) fn post_label(self, label: u64) {
        let (launch, Endpoint { peer, receives }) = (self.block.launch, self.end);
        let theirs = launch.scratch_of(peer);
        // SAFETY: the scratch keeps this place for a line.
        unsafe { Line::at(theirs.label_line(!receives, launch.rank, self.number)) }.put(label, self.number as u32);
        if receives {
            PostFlag(theirs.peer_begun(launch.rank)).acknowledge(self.number);
        }
    }

    /// Whether the lines of the message with this `number` may be written, if the receiver has `begun` so many.
    #[inline(always)]
    pub(crate) fn has_room(begun: u64, number: u64) -> bool {
        has_reached(begun.wrapping_add(1), number)
    }

    /// The other end's label, if it has come.
    #[inline(always)]
    pub(crate) fn peer_label(self) -> Option<u64> {
        let Endpoint { peer, receives } = self.end;
        // SAFETY: as above. Relaxed: a line carries its own data.
        let value =
            unsafe { Line::at(self.block.launch.scratch().label_line(receives, peer, self.number)) }.look(Relaxed);
        value.has(self.number as u32).then_some(value.data())
    }

    /// What the other end's label says. It fails if that does not match `label`.
    #[inline(always)]
    pub(crate) fn compare(self, label: u64) -> Result<Way, Aborted> {
        match self.peer_label() {
            None => Ok(Way::Unknown),
            Some(theirs) if theirs == label => Ok(Way::Direct),
            Some(theirs) => self.compare_unequal(label, theirs),
        }
    }

    #[inline(always)]
    fn compare_unequal(self, label: u64, theirs: u64) -> Result<Way, Aborted> {
        let unmarked = theirs & !Label::BUFFERED;
        // An all-to-all may post its labels before all ranks are in it. The peer then waits for this rank, which waits for the
        // peer, and the search for cycles says so.
        if Label(theirs).is_routed() && !Label(label).is_routed() {
            Ok(Way::Unknown)
        } else if !Label(label).matches(Label(unmarked)) {
            Err(self.block.fail_labels(self.end.receives, self.end.peer, label, unmarked))
        } else if theirs == unmarked {
            Ok(Way::Direct)
        } else {
            // Acquire: pairs with `Inbox::publish`.
            arch::fence(Acquire);
            Ok(Way::Inbox)
        }
    }

    /// Whether all of its side's lines must be written, even if it is long or buffered.
    #[inline(always)]
    pub(crate) fn fills(self) -> bool {
        refreshes_lines(self.number, 0, 2)
    }

    #[inline(always)]
    fn lines(self) -> Lines {
        let launch = self.block.launch;
        let (receiver, sender) = self.end.ranks(launch.rank);
        let slot = launch.scratch_of(receiver).slot(launch.layout.pair_lines, sender * 2 + (self.number & 1) as u32);
        // SAFETY: the slot is for lines, and holds a short message.
        unsafe { Lines::at(slot, self.number as u32) }
    }

    /// This block's part of `buffer`, and the lines for that. It does not depend on the crew, which differs among blocks.
    #[inline(always)]
    fn share(self, buffer: Span) -> (Span, Lines) {
        let even = (buffer.words() + self.blocks - 1).checked_div(self.blocks).unwrap_or(0);
        let words = (even + WARP - 1) & !(WARP - 1);
        let first = self.block.index() * words;
        (buffer.part((8 * first).into(), (8 * words).into()), self.lines().skip(first))
    }

    /// # Safety
    /// `buffer` is mapped and short. Each of the `blocks` calls this.
    #[inline(always)]
    pub(crate) unsafe fn send(self, crew: Crew, buffer: Span) {
        let (part, lines) = self.share(buffer);
        part.read_each_shifted(crew, |index, word| lines.put(index, word));
        if self.block.index() == 0 {
            self.fill(crew, buffer.words());
        }
    }

    /// Stamps the lines of its side from `first` on, if it `fills` them.
    #[inline(always)]
    pub(super) fn fill(self, crew: Crew, first: u32) {
        if self.fills() {
            for index in crew.share_of(self.block.launch.layout.pair_lines.slot / LINE_BYTES as u32 - first) {
                self.lines().put(first + index, 0);
            }
        }
    }

    /// # Safety
    /// As for `send`; and only their crews access the buffer.
    #[inline(always)]
    pub(crate) unsafe fn receive(self, crew: Crew, buffer: Span) -> Result<(), Aborted> {
        let (part, lines) = self.share(buffer);
        lines.receive_each(self.block, crew, part.words(), |index, word| part.word(index).write(word))
    }
}
