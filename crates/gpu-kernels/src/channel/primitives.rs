// SPDX-License-Identifier: Apache-2.0
//! What schedules are made of: steps that move a tile from some FIFOs and buffers to others, reducing it on the way.
//!
//! A schedule names each step's [`DataPath`] and runs all steps from one place in its code. A call for each name
//! would inline the waits and the transfer once for each.

use super::{Fifo, Lines, Protocol};
use crate::abi::LINE_BYTES;
use crate::arch::{opaque, pinned, unroll, Address};
use crate::call::Block;
use crate::reduce::{reduce_copy, Crew, Places, RedOp, Rows, Span, Workers};
use crate::sync::{refreshes_lines, Aborted};

/// Where a step's tile comes from and where it goes, in NCCL's words. It *receives* from all source FIFOs, *reduces*
/// that with the input, *copies* the result to the output, and *sends* it to all destination FIFOs.
#[derive(Clone, Copy)]
pub(crate) struct DataPath(u32);

const RECEIVES: u32 = 1;
const READS_INPUT: u32 = 2;
const WRITES_OUTPUT: u32 = 4;
const SENDS: u32 = 8;

impl DataPath {
    pub(crate) const SEND: DataPath = DataPath(READS_INPUT | SENDS);
    pub(crate) const COPY: DataPath = DataPath(READS_INPUT | WRITES_OUTPUT);
    pub(crate) const COPY_SEND: DataPath = DataPath(READS_INPUT | WRITES_OUTPUT | SENDS);
    pub(crate) const RECV: DataPath = DataPath(RECEIVES | WRITES_OUTPUT);
    pub(crate) const RECV_COPY_SEND: DataPath = DataPath(RECEIVES | WRITES_OUTPUT | SENDS);
    pub(crate) const RECV_REDUCE_SEND: DataPath = DataPath(RECEIVES | READS_INPUT | SENDS);
    pub(crate) const RECV_REDUCE_COPY: DataPath = DataPath(RECEIVES | READS_INPUT | WRITES_OUTPUT);
    pub(crate) const RECV_REDUCE_COPY_SEND: DataPath = DataPath(RECEIVES | READS_INPUT | WRITES_OUTPUT | SENDS);

    /// The same path. The compiler can no longer tell which it is, so it makes no copy of a step for each.
    #[inline(always)]
    pub(crate) fn opaque(self) -> DataPath {
        DataPath(opaque(self.0))
    }

    #[inline(always)]
    pub(crate) fn receives(self) -> bool {
        self.0 & RECEIVES != 0
    }

    #[inline(always)]
    pub(crate) fn reads_input(self) -> bool {
        self.0 & READS_INPUT != 0
    }

    #[inline(always)]
    pub(crate) fn writes_output(self) -> bool {
        self.0 & WRITES_OUTPUT != 0
    }

    #[inline(always)]
    pub(crate) fn sends(self) -> bool {
        self.0 & SENDS != 0
    }
}

/// One step. Its buffers are used only if its path says so.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) path: DataPath,
    /// How to combine what the sources send, in their order, and then the input.
    pub(crate) red_op: RedOp,
    pub(crate) input: Address,
    pub(crate) output: Address,
    /// At most a slot's payload. In LL, what is combined must also fit the block's rows.
    pub(crate) bytes: u64,
}

/// The FIFOs on one side of a block, of which there may be up to `MAX`, and at most 8. Every thread keeps their steps
/// in registers.
#[derive(Clone, Copy)]
struct Fan<const MAX: usize> {
    count: u32,
    steps: [u64; MAX],
}

impl<const MAX: usize> Fan<MAX> {
    #[inline(always)]
    fn load(count: u32, fifo: impl Fn(u32) -> Fifo) -> Fan<MAX> {
        let mut steps = [0; MAX];
        unroll!(for index in MAX => {
            if (index as u32) < count {
                steps[index] = fifo(index as u32).step();
            }
        });
        Fan { count, steps }
    }

    /// An index that is not a constant would move the array to local memory.
    #[inline(always)]
    fn step(self, wanted: u32) -> u64 {
        let mut step = self.steps[0];
        unroll!(for index in MAX => {
            if index as u32 == wanted {
                step = self.steps[index];
            }
        });
        step
    }

    #[inline(always)]
    fn advance_if(&mut self, is_used: bool) {
        unroll!(for index in MAX => { self.steps[index] = self.steps[index].wrapping_add(is_used.into()) });
    }

    #[inline(always)]
    fn count_if(self, is_used: bool) -> u32 {
        u32::from(is_used) * self.count
    }
}

/// A block and its FIFOs: one each way in a ring, and more in a tree. The whole block calls every method.
///
/// Its first threads serve the destinations and its last threads the sources, so that their fences overlap.
pub(crate) struct Primitives<'a, F, const SOURCES: usize, const DESTINATIONS: usize> {
    block: &'a Block<'a>,
    fifo: F,
    sources: Fan<SOURCES>,
    destinations: Fan<DESTINATIONS>,
}

impl<'a, F: Fn(bool, u32) -> Fifo, const SOURCES: usize, const DESTINATIONS: usize>
    Primitives<'a, F, SOURCES, DESTINATIONS>
{
    /// `fifo(true, index)` gives each of the `sources`, and `fifo(false, index)` each of the `destinations`. They are
    /// worked out at each use, as keeping them would take registers.
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>, sources: u32, destinations: u32, fifo: F) -> Self {
        let sources = Fan::load(sources, |index| fifo(true, index));
        let destinations = Fan::load(destinations, |index| fifo(false, index));
        Primitives { block, fifo, sources, destinations }
    }

    /// Runs one step, in the protocol that the FIFOs were made for.
    ///
    /// # Safety
    /// The step's buffers are mapped, and only this block accesses the output.
    #[inline(always)]
    pub(crate) unsafe fn run(&mut self, protocol: Protocol, step: Step) -> Result<(), Aborted> {
        if let Protocol::Ll = protocol {
            return self.run_ll(step);
        }
        let inputs = Places(step.path.reads_input().into(), |_| step.input);
        let outputs = Places(step.path.writes_output().into(), |_| step.output);
        self.wait(step.path)?;
        self.transfer(step.path, step.red_op, step.bytes, inputs, outputs)?;
        self.advance(step.path, step.bytes)
    }

    /// Where the next tile from a source is.
    #[inline(always)]
    pub(crate) fn incoming(&self, source: u32) -> Address {
        (self.fifo)(true, source).slot(self.sources.step(source))
    }

    /// Where the tile for a destination goes, `earlier` steps before the next.
    #[inline(always)]
    pub(crate) fn outgoing(&self, destination: u32, earlier: u32) -> Address {
        (self.fifo)(false, destination).slot(self.destinations.step(destination).wrapping_sub(earlier.into()))
    }

    /// The first part of a Simple step. All its slots are ready after the block's next barrier.
    #[inline(always)]
    pub(crate) fn wait(&self, path: DataPath) -> Result<(), Aborted> {
        self.wait_for_room(path)?;
        for source in self.block.share_from_last(self.sources.count_if(path.receives())) {
            (self.fifo)(true, source).wait(self.block, self.sources.step(source))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn wait_for_room(&self, path: DataPath) -> Result<(), Aborted> {
        for destination in self.block.share_of(self.destinations.count_if(path.sends())) {
            (self.fifo)(false, destination).wait(self.block, self.destinations.step(destination))?;
        }
        Ok(())
    }

    /// The second part, for any number of buffers, which come after the slots. It begins with a barrier.
    ///
    /// # Safety
    /// As for [`reduce_copy`].
    #[inline(always)]
    pub(crate) unsafe fn transfer(
        &self,
        path: DataPath,
        red_op: RedOp,
        bytes: u64,
        Places(inputs, input): Places<impl Fn(u32) -> Address>,
        Places(outputs, output): Places<impl Fn(u32) -> Address>,
    ) -> Result<(), Aborted> {
        let sources = self.sources.count_if(path.receives());
        let destinations = self.destinations.count_if(path.sends());
        let from = |index| if index < sources { self.incoming(index) } else { input(index - sources) };
        let to = |index| if index < destinations { self.outgoing(index, 0) } else { output(index - destinations) };
        let (from, to) = (Places(sources + inputs, from), Places(destinations + outputs, to));
        reduce_copy(self.block, Workers::Block, red_op, bytes, from, to)
    }

    /// The last part, which tells the peers. It begins with a barrier.
    #[inline(always)]
    pub(crate) fn advance(&mut self, path: DataPath, bytes: u64) -> Result<(), Aborted> {
        let block = self.block;
        // Pinned, or each of its bits holds a register during the transfer.
        let path = DataPath(pinned(path.0.into()) as u32);
        block.sync()?;
        for destination in block.share_of(self.destinations.count_if(path.sends())) {
            (self.fifo)(false, destination).advance(block, self.destinations.step(destination), bytes)?;
        }
        for source in block.share_from_last(self.sources.count_if(path.receives())) {
            (self.fifo)(true, source).advance(block, self.sources.step(source), bytes)?;
        }
        self.sources.advance_if(path.receives());
        self.destinations.advance_if(path.sends());
        Ok(())
    }

    /// Lines are stamped with their step, so they need no fence and no count from the sender.
    #[inline(always)]
    unsafe fn run_ll(&mut self, Step { path, red_op, input, output, bytes }: Step) -> Result<(), Aborted> {
        let (block, crew) = (self.block, Crew::block(self.block.thread));
        let sources = self.sources.count_if(path.receives());
        let destinations = self.destinations.count_if(path.sends());
        let stamp = |step: u64| step.wrapping_add(1) as u32;
        let outgoing = |index| Lines::at(self.outgoing(index, 0), stamp(self.destinations.step(index)));
        let words = Span { address: input, bytes }.words();
        // An empty step has a line too, or a receiver could run ahead to a slot that is yet to be filled.
        let lines = words.max(1);
        let rows = Rows::new(block.thread, sources + u32::from(path.reads_input()));

        if path.reads_input() {
            Span { address: input, bytes }.read_each(crew, |column, word| rows.set(sources, column, word));
        }
        self.wait_for_room(path)?;
        for source in 0..sources {
            let incoming = Lines::at(self.incoming(source), stamp(self.sources.step(source)));
            incoming.receive_each(block, crew, lines, |column, word| rows.set(source, column, word))?;
        }
        block.sync()?;
        rows.reduce(red_op, words, |index, word| {
            for destination in 0..destinations {
                outgoing(destination).put(index, word);
            }
            if path.writes_output() {
                Span { address: output, bytes }.word(index).write(word);
            }
        });
        for destination in 0..destinations {
            let fifo = (self.fifo)(false, destination);
            let fills = refreshes_lines(self.destinations.step(destination).wrapping_add(1), 0, fifo.depth() as u32);
            let end = if fills { fifo.slot_bytes() / LINE_BYTES as u32 } else { lines };
            for index in crew.share_of(end - words) {
                outgoing(destination).put(words + index, 0);
            }
        }
        block.sync()?;

        self.sources.advance_if(path.receives());
        self.destinations.advance_if(path.sends());
        for destination in block.share_of(destinations) {
            (self.fifo)(false, destination).store_step(self.destinations.step(destination));
        }
        for source in block.share_from_last(sources) {
            let fifo = (self.fifo)(true, source);
            fifo.store_step(self.sources.step(source));
            fifo.memory_link().acknowledge(self.sources.step(source));
        }
        Ok(())
    }
}
