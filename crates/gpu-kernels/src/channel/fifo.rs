// SPDX-License-Identifier: Apache-2.0
//! A block's queues to its neighbours in the ring, in the Simple and the LL protocol.

use super::Lines;
use crate::abi::{Area, FifoFlags, FIFO_SLOTS, LINE_BYTES};
use crate::arch::Address;
use crate::call::Block;
use crate::reduce::{reduce_copy, Crew, Places, RedOp, RingStep, Rows, Span, Workers};
use crate::sync::{refreshes_lines, Aborted, PostFlag, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// One step round the ring. What is received is reduced with the input, in that order, and the
/// result is both sent and written to the output. It has at least one source and one destination.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub(crate) receives: bool,
    /// How many ranks' inputs are in what it receives.
    pub(crate) earlier: u32,
    pub(crate) input: Option<Address>,
    pub(crate) sends: bool,
    pub(crate) output: Option<Address>,
    /// At most a slot's payload.
    pub(crate) bytes: u64,
}

impl Hop {
    #[inline(always)]
    fn red_op(self, block: &Block) -> RedOp {
        let (inputs, finishes) = (self.input.is_some().into(), self.output.is_some());
        RedOp::at_ring_step(
            block.launch,
            RingStep { earlier: self.earlier, inputs, first_rank: block.launch.rank, finishes },
        )
    }

    /// Moves it between slots of plain payload. It begins with a barrier.
    ///
    /// # Safety
    /// As for [`Pipe::hop`], and the slots that it uses are ready.
    #[inline(always)]
    pub(crate) unsafe fn transfer(
        self,
        block: &Block,
        incoming: impl Fn() -> Address,
        outgoing: impl Fn() -> Address,
    ) -> Result<(), Aborted> {
        let (sources, destinations) =
            (places(self.receives, incoming, self.input), places(self.sends, outgoing, self.output));
        reduce_copy(block, Workers::Block, self.red_op(block), self.bytes, sources, destinations)
    }
}

/// A protocol for hops.
pub(crate) trait Pipe {
    /// # Safety
    /// The hop's buffers are mapped, and only this block accesses the output.
    unsafe fn hop(&mut self, hop: Hop) -> Result<(), Aborted>;
}

/// The credits of both queues: the sender raises `tail` when a slot is full, and the receiver
/// raises `head` when it is free again.
struct Fifo<'a> {
    block: &'a Block<'a>,
    protocol: Protocol,
    sent: u64,
    received: u64,
}

#[derive(Clone, Copy)]
enum Protocol {
    Simple,
    Ll,
}

impl<'a> Fifo<'a> {
    #[inline(always)]
    fn new(block: &'a Block<'a>, protocol: Protocol) -> Fifo<'a> {
        let fifo = Fifo { block, protocol, sent: 0, received: 0 };
        // Relaxed: only this block writes them, in an earlier kernel.
        Fifo { sent: fifo.own().sent.load(Relaxed), received: fifo.own().received.load(Relaxed), ..fifo }
    }

    #[inline(always)]
    fn flags_of(&self, rank: u32) -> FifoFlags {
        self.block.launch.scratch_of(rank).fifo(self.block.index(), self.protocol as u64)
    }

    #[inline(always)]
    fn own(&self) -> FifoFlags {
        self.flags_of(self.block.launch.rank)
    }

    #[inline(always)]
    fn next_tail(&self) -> PostFlag {
        PostFlag(self.flags_of(self.block.launch.ring.next).tail)
    }

    #[inline(always)]
    fn previous_head(&self) -> PostFlag {
        PostFlag(self.flags_of(self.block.launch.ring.previous).head)
    }

    #[inline(always)]
    fn area(&self) -> Area {
        match self.protocol {
            Protocol::Simple => self.block.launch.layout.ring,
            Protocol::Ll => self.block.launch.layout.ring_lines,
        }
    }

    #[inline(always)]
    fn slot(&self, owner: u32, step: u64) -> Address {
        let index = self.block.index() * FIFO_SLOTS as u32 + (step % FIFO_SLOTS) as u32;
        self.block.launch.scratch_of(owner).slot(self.area(), index)
    }

    #[inline(always)]
    fn incoming(&self) -> Address {
        self.slot(self.block.launch.rank, self.received)
    }

    #[inline(always)]
    fn outgoing(&self) -> Address {
        self.slot(self.block.launch.ring.next, self.sent)
    }

    /// The first thread deals with the next rank and the last with the previous one, so that their
    /// fences overlap.
    #[inline(always)]
    fn is_sender(&self, hop: Hop) -> bool {
        hop.sends && self.block.thread.index() == 0
    }

    #[inline(always)]
    fn is_receiver(&self, hop: Hop) -> bool {
        hop.receives && self.block.thread.index() == self.block.thread.block_size() - 1
    }

    #[inline(always)]
    fn wait_for_room(&self, hop: Hop) -> Result<(), Aborted> {
        if self.is_sender(hop) {
            WaitFlag(self.own().head).wait(self.block, self.sent.wrapping_sub(FIFO_SLOTS - 1))?;
        }
        Ok(())
    }

    /// Counts the hop, once every thread has done its part.
    #[inline(always)]
    fn advance(&mut self, hop: Hop) -> Result<(), Aborted> {
        self.block.sync()?;
        self.sent = self.sent.wrapping_add(hop.sends.into());
        self.received = self.received.wrapping_add(hop.receives.into());
        if self.block.thread.index() == 0 {
            self.own().sent.store(self.sent, Relaxed);
            self.own().received.store(self.received, Relaxed);
        }
        Ok(())
    }
}

/// Slots of plain payload, with a fence for each.
pub(crate) struct SimplePipe<'a>(Fifo<'a>);

impl<'a> SimplePipe<'a> {
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>) -> SimplePipe<'a> {
        SimplePipe(Fifo::new(block, Protocol::Simple))
    }
}

/// The places of a hop: a slot if it `uses_slot`, then the buffer if there is one.
#[inline(always)]
fn places(uses_slot: bool, slot: impl Fn() -> Address, buffer: Option<Address>) -> Places<impl Fn(u32) -> Address> {
    let place = move |index| if uses_slot && index == 0 { slot() } else { buffer.unwrap_or(0) };
    Places(u32::from(uses_slot) + u32::from(buffer.is_some()), place)
}

impl Pipe for SimplePipe<'_> {
    #[inline(always)]
    unsafe fn hop(&mut self, hop: Hop) -> Result<(), Aborted> {
        let fifo = &mut self.0;
        fifo.wait_for_room(hop)?;
        if fifo.is_receiver(hop) {
            WaitFlag(fifo.own().tail).wait(fifo.block, fifo.received.wrapping_add(1))?;
        }
        let (incoming, outgoing) = (fifo.incoming(), fifo.outgoing());
        hop.transfer(fifo.block, || incoming, || outgoing)?;
        fifo.advance(hop)?;
        if fifo.is_sender(hop) {
            fifo.next_tail().post(fifo.sent);
        }
        if fifo.is_receiver(hop) {
            fifo.previous_head().post(fifo.received);
        }
        Ok(())
    }
}

/// Slots of LL lines, stamped with their step. They need no fence and no `tail`.
pub(crate) struct LinePipe<'a>(Fifo<'a>);

impl<'a> LinePipe<'a> {
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>) -> LinePipe<'a> {
        LinePipe(Fifo::new(block, Protocol::Ll))
    }
}

impl Pipe for LinePipe<'_> {
    #[inline(always)]
    unsafe fn hop(&mut self, hop: Hop) -> Result<(), Aborted> {
        let (block, fifo) = (self.0.block, &mut self.0);
        let (crew, step) = (Crew::block(block.thread), fifo.sent.wrapping_add(1));
        let incoming = Lines::at(fifo.incoming(), fifo.received.wrapping_add(1) as u32);
        let outgoing = Lines::at(fifo.outgoing(), step as u32);
        let span = |address| Span { address, bytes: hop.bytes };
        let words = span(0).words();
        // An empty hop has a line too, or a receiver could run ahead to a slot that is yet to be filled.
        let lines = words.max(1);
        // The planner keeps a tile within a row.
        let rows = Rows::new(block.thread, u32::from(hop.receives) + u32::from(hop.input.is_some()));

        if let Some(input) = hop.input {
            span(input).read_each(crew, |column, word| rows.set(hop.receives.into(), column, word));
        }
        fifo.wait_for_room(hop)?;
        if hop.receives {
            incoming.receive_each(block, crew, lines, |column, word| rows.set(0, column, word))?;
        }
        block.sync()?;
        rows.reduce(hop.red_op(block), words, |index, word| {
            if hop.sends {
                outgoing.put(index, word);
            }
            if let Some(output) = hop.output {
                span(output).word(index).write(word);
            }
        });
        if hop.sends {
            let fills = refreshes_lines(step, 0, FIFO_SLOTS as u32);
            let end = if fills { fifo.area().slot / LINE_BYTES as u32 } else { lines };
            for index in crew.share_of(end - words) {
                outgoing.put(words + index, 0);
            }
        }
        fifo.advance(hop)?;
        if fifo.is_receiver(hop) {
            fifo.previous_head().acknowledge(fifo.received);
        }
        Ok(())
    }
}
