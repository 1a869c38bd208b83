// SPDX-License-Identifier: Apache-2.0
//! One end of a message between local ranks: its label, and its lines if it is short.
//!
//! The ends swap labels, and neither finishes the message until they match. That also keeps them within one message
//! of each other, so two sides of lines are enough.
//!
//! Several blocks may share an end's lines, if it has no other message in their launch. The first posts the label. As
//! its next comes from a later launch, that still shows that all are done with this message, and that all have read the
//! peer's label. A word has the same line whichever block moves it, so the two ends need not have as many blocks.

use super::{Endpoint, Lines};
use crate::abi::{Label, LINE_BYTES};
use crate::arch::WARP;
use crate::call::Block;
use crate::reduce::{Crew, Span};
use crate::sync::{refreshes_lines, Aborted, Line};
use core::sync::atomic::Ordering::Relaxed;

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
    /// Counts the message as begun, in the count that block `reader` keeps.
    #[inline(always)]
    pub(crate) fn count_for(self, reader: u32) {
        // Relaxed: it has one writer in a launch, and no other block of that launch reads it.
        self.block.launch.scratch.block_messages(reader, self.end.receives, self.end.peer).store(self.number, Relaxed);
    }

    /// Tells the other end that it has begun.
    #[inline(always)]
    pub(crate) fn post_label(self, label: u64) {
        let (launch, Endpoint { peer, receives }) = (self.block.launch, self.end);
        // SAFETY: the scratch keeps this place for a line.
        unsafe { Line::at(launch.scratch_of(peer).label_line(!receives, launch.rank, self.number)) }
            .put(label, self.number as u32);
    }

    /// Whether the other end's label has come. It fails if that is not `label`.
    #[inline(always)]
    pub(crate) fn is_matched(self, label: u64) -> Result<bool, Aborted> {
        let Endpoint { peer, receives } = self.end;
        // SAFETY: as above. Relaxed: a line carries its own data.
        let value =
            unsafe { Line::at(self.block.launch.scratch.label_line(receives, peer, self.number)) }.look(Relaxed);
        match value.has(self.number as u32) {
            // An all-to-all may post its labels before all ranks are in it. The peer then waits for this rank, which
            // waits for the peer, and the search for cycles says so.
            true if Label(value.data()).is_routed() && !Label(label).is_routed() => Ok(false),
            true if value.data() != label => Err(self.block.fail_labels(receives, peer, label, value.data())),
            has_come => Ok(has_come),
        }
    }

    /// Whether its sender must write all of its side's lines, even if it is long.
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
        // The first block's lines begin where the side does.
        if self.fills() && self.block.index() == 0 {
            for index in crew.share_of(self.block.launch.layout.pair_lines.slot / LINE_BYTES as u32 - buffer.words()) {
                lines.put(buffer.words() + index, 0);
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
