// SPDX-License-Identifier: Apache-2.0
//! FIFOs over memory links, and the primitives on them, with nothing but the credits to hold a sender back.

use super::rank::{read, write, Rank};
use super::search::{ONE_PREEMPTION, TWO_PREEMPTIONS};
use crate::abi::FIFO_SLOTS;
use crate::arch;
use crate::call::Block;
use crate::channel::{DataPath, Fifo, Primitives, Protocol, Step};
use crate::reduce::{RedOp, RingStep};

/// A step of one word, in place. Every source sends the sum of one rank.
fn step(block: &Block, path: DataPath, sources: u32) -> Step {
    let earlier = if path.receives() { sources } else { 0 };
    let terms = RingStep { earlier, inputs: path.reads_input().into(), first_rank: 0, finishes: path.writes_output() };
    let (red_op, buffer) = (RedOp::at_ring_step(block.launch, terms), block.launch.input);
    Step { path, red_op, input: buffer, output: buffer, bytes: 8 }
}

/// Passes more words from rank 0 to rank 1 than there are slots.
fn stream(mut rank: Rank, protocol: Protocol) {
    rank.run(|block| {
        let (sends, buffer) = (block.launch.rank == 0, block.launch.input);
        let fifo = |receives, _| Fifo::in_host_ring(block.launch, 0, protocol, receives);
        let mut primitives = Primitives::<_, 1, 1>::new(block, 1, 1, fifo);
        for number in 1..=FIFO_SLOTS + 2 {
            let word = number << 32 | number;
            write(buffer, if sends { word } else { 0 });
            // SAFETY: model memory checks every access.
            unsafe { primitives.run(protocol, step(block, if sends { DataPath::SEND } else { DataPath::RECV }, 1)) }?;
            assert_eq!(read(buffer), word);
        }
        Ok(())
    });
}

#[test]
fn a_slot_is_not_refilled_while_it_is_read() {
    TWO_PREEMPTIONS.ranks(|rank| stream(rank, Protocol::Simple));
}

#[test]
fn a_slot_of_lines_is_not_refilled_while_it_is_read() {
    TWO_PREEMPTIONS.ranks(|rank| stream(rank, Protocol::Ll));
}

/// Rank 1 is a node of a tree, and rank 0 plays its three children, each on the FIFOs of another block. They send
/// different words, and the first is a step ahead of the others.
fn fan_in_and_out(mut rank: Rank, protocol: Protocol) {
    const CHILDREN: u32 = 3;
    let both_halves = |value: f32| arch::join(value.to_bits(), value.to_bits());
    rank.most_blocks = CHILDREN;
    // SAFETY: model memory checks every access.
    rank.run(|block| unsafe {
        let (is_node, buffer) = (block.launch.rank == 1, block.launch.input);
        let fifo = |receives, child| Fifo::in_host_ring(block.launch, child, protocol, receives);
        let with_child = |child, path| {
            let mut primitives = Primitives::<_, 1, 1>::new(block, 1, 1, |receives, _| fifo(receives, child));
            primitives.run(protocol, step(block, path, 1))
        };
        write(buffer, both_halves(1000.0));
        with_child(0, if is_node { DataPath::RECV } else { DataPath::SEND })?;
        if is_node {
            let mut primitives = Primitives::<_, 4, 3>::new(block, CHILDREN, CHILDREN, fifo);
            primitives.run(protocol, step(block, DataPath::RECV_REDUCE_COPY_SEND, CHILDREN))?;
            assert_eq!(read(buffer), both_halves(1111.0));
            return Ok(());
        }
        for (child, value) in [(0, 1.0), (1, 10.0), (2, 100.0)] {
            write(buffer, both_halves(value));
            with_child(child, DataPath::SEND)?;
        }
        for child in 0..CHILDREN {
            write(buffer, 0);
            with_child(child, DataPath::RECV)?;
            assert_eq!(read(buffer), both_halves(1111.0));
        }
        Ok(())
    });
}

#[test]
fn a_step_has_several_sources_and_destinations() {
    ONE_PREEMPTION.ranks(|rank| fan_in_and_out(rank, Protocol::Simple));
}

#[test]
fn a_step_of_lines_has_several_sources_and_destinations() {
    ONE_PREEMPTION.ranks(|rank| fan_in_and_out(rank, Protocol::Ll));
}
