// SPDX-License-Identifier: Apache-2.0
//! One-shot LL for the smallest calls, where every instruction shows in the time.
//!
//! Each thread has at most one word of each piece, and keeps it in registers. There are at most
//! `WIDTH` ranks. All that does not depend on the call's number is worked out while the block
//! waits to learn it.

use crate::abi::Launch;
use crate::algorithms::Pieces;
use crate::arch::{admit_next_kernel, pinned, unroll, Thread, LOADS_EARLY};
use crate::call::{Prologue, SmallHeaders};
use crate::channel::ThreadLines;
use crate::reduce::{nothing_to_add, Column, Crew, RedOp, Reducer, Span};

/// 1 if a piece has a word at `index`, or else 0.
#[inline(always)]
fn own_bit(launch: &Launch, index: u32) -> u32 {
    (index * 8 < launch.flow.piece as u32).into()
}

#[inline(always)]
unsafe fn reduce<const WIDTH: usize>(reducer: Reducer, words: [u64; WIDTH]) -> u64 {
    let mut columns = [[0]; WIDTH];
    unroll!(for rank in WIDTH => { columns[rank] = [words[rank]] });
    reducer.reduce(columns)[0]
}

/// Any flow of one shot.
#[inline(always)]
pub(crate) unsafe fn small<const WIDTH: usize>(thread: Thread, launch: &Launch) {
    let prologue = Prologue::new(thread, launch);
    let (flow, index) = (launch.flow, Crew::grid(thread).index);
    let column = |address, stride| Column::new(Span { address, bytes: flow.piece }, stride, index);
    let ranks_in = |set| Pieces::of(launch).bits_of(set);
    let (sources, owners, own) = (ranks_in(flow.sources), ranks_in(flow.owners), own_bit(launch, index) << launch.rank);
    let (owners, sources) = (if sources & own != 0 { owners } else { 0 }, if owners & own != 0 { sources } else { 0 });
    let read_all = || column(launch.input, flow.input_stride).read::<WIDTH>(owners);
    let early = if LOADS_EARLY { read_all() } else { [0; WIDTH] };
    let lines = ThreadLines::<WIDTH>::new(launch, index, owners, sources);
    let headers = SmallHeaders::new(thread, launch);
    let reducer = Reducer::new(thread, RedOp::whole(launch));
    let nothing = pinned(nothing_to_add(launch.signature.data_type));

    prologue.run(|block| {
        let words = if LOADS_EARLY { early } else { read_all() };
        lines.send(block, |owner| words[owner]);
        let words = block.settle(headers.exchange(block).and_then(|()| {
            if sources == 0 {
                return Ok(words);
            }
            let mut own = nothing;
            unroll!(for rank in WIDTH => { own = if rank as u32 == launch.rank { words[rank] } else { own } });
            lines.receive(block, |rank| if rank as u32 == launch.rank { own } else { nothing })
        }))?;
        admit_next_kernel();
        if flow.concatenates {
            column(launch.output, flow.output_stride).write(sources, words);
        } else {
            column(launch.output, 0).write((sources != 0).into(), [reduce(reducer, words)]);
        }
        Ok(())
    });
}

/// The same for all-reduce alone, which has one word to read and one to write.
#[inline(always)]
pub(crate) unsafe fn small_all_reduce<const WIDTH: usize>(thread: Thread, launch: &Launch) {
    let prologue = Prologue::new(thread, launch);
    let index = Crew::grid(thread).index;
    let column = |address| Column::new(Span { address, bytes: launch.flow.piece }, 0, index);
    let own = own_bit(launch, index);
    let read = || column(launch.input).read::<1>(own)[0];
    let early = if LOADS_EARLY { read() } else { 0 };
    let ranks = if own != 0 { (1 << launch.ranks) - 1 } else { 0 };
    let lines = ThreadLines::<WIDTH>::new(launch, index, ranks, ranks);
    let headers = SmallHeaders::new(thread, launch);
    let reducer = Reducer::new(thread, RedOp::whole(launch));
    let nothing = pinned(nothing_to_add(launch.signature.data_type));

    prologue.run(|block| {
        let word = if LOADS_EARLY { early } else { read() };
        lines.send(block, |_| word);
        let words = block.settle(headers.exchange(block).and_then(|()| {
            if own == 0 {
                return Ok([0; WIDTH]);
            }
            lines.receive(block, |rank| if rank as u32 == launch.rank { word } else { nothing })
        }))?;
        admit_next_kernel();
        column(launch.output).write(own, [reduce(reducer, words)]);
        Ok(())
    });
}
