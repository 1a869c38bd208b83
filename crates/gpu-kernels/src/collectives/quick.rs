// SPDX-License-Identifier: Apache-2.0
//! One-shot LL for the smallest calls, where every instruction shows in the time.
//!
//! Each thread has at most one word of each piece, and keeps it in registers. There are at most
//! `WIDTH` ranks. All that does not depend on the call's number is worked out while the block
//! waits to learn it.

use super::Pieces;
use crate::abi::{Launch, Party};
use crate::arch::{pinned, unroll, Thread, LOADS_EARLY};
use crate::channel::Postcards;
use crate::reduce::{nothing_to_add, sum_words, Crew, Span};
use crate::sync::{Arrival, FewHeaders};

/// Any flow that places, or that sums a hot type.
#[inline(always)]
pub(crate) unsafe fn quick<const WIDTH: usize>(thread: Thread, launch: &Launch) {
    let arrival = Arrival::new(thread, launch);
    let (pieces, flow, index) = (Pieces::of(launch), launch.flow, Crew::grid(thread).index);
    let word_at =
        |address, wanted: u32| Span { address, bytes: if wanted & 1 != 0 { flow.piece } else { 0 } }.word(index);
    let ranks_in = |party| if party == Party::All { (1 << launch.ranks) - 1 } else { 1 << pieces.root() };
    let takes_part = |party| ranks_in(party) >> launch.rank & 1 != 0 && word_at(0, 1).exists();
    let owners = if takes_part(flow.sources) { ranks_in(flow.owners) } else { 0 };
    let sources = if takes_part(flow.owners) { ranks_in(flow.sources) } else { 0 };
    let read_all = || {
        let mut words = [0; WIDTH];
        unroll!(for owner in WIDTH => {
            words[owner] = word_at(launch.input + pieces.input_offset(owner as u32), owners >> owner).read();
        });
        words
    };
    let early = if LOADS_EARLY { read_all() } else { [0; WIDTH] };
    let cards = Postcards::<WIDTH>::new(launch, index, owners, sources);
    let headers = FewHeaders::new(thread, launch);
    let nothing = pinned(nothing_to_add(launch.signature));

    arrival.run(|block| {
        let mut words = if LOADS_EARLY { early } else { read_all() };
        cards.send(block, |owner| words[owner]);
        headers.exchange(block)?;
        if sources != 0 {
            let mut own = nothing;
            unroll!(for rank in WIDTH => { own = if rank as u32 == launch.rank { words[rank] } else { own } });
            words = cards.receive(block, |rank| if rank as u32 == launch.rank { own } else { nothing })?;
        }
        block.settle()?;
        if flow.places {
            unroll!(for source in WIDTH => {
                word_at(launch.output + pieces.output_offset(source as u32), sources >> source).write(words[source]);
            });
        } else {
            word_at(launch.output, sources).write(sum_words(launch.signature, words));
        }
        Ok(())
    });
}

/// The same for all-reduce alone, which has one word to read and one to write.
#[inline(always)]
pub(crate) unsafe fn quick_all_reduce<const WIDTH: usize>(thread: Thread, launch: &Launch) {
    let arrival = Arrival::new(thread, launch);
    let index = Crew::grid(thread).index;
    let word_at = |address| Span { address, bytes: launch.flow.piece }.word(index);
    let (own, result) = (word_at(launch.input), word_at(launch.output));
    let early = if LOADS_EARLY { own.read() } else { 0 };
    let ranks = if own.exists() { (1 << launch.ranks) - 1 } else { 0 };
    let cards = Postcards::<WIDTH>::new(launch, index, ranks, ranks);
    let headers = FewHeaders::new(thread, launch);
    let nothing = pinned(nothing_to_add(launch.signature));

    arrival.run(|block| {
        let word = if LOADS_EARLY { early } else { own.read() };
        cards.send(block, |_| word);
        headers.exchange(block)?;
        let mut sum = 0;
        if own.exists() {
            let words = cards.receive(block, |rank| if rank as u32 == launch.rank { word } else { nothing })?;
            sum = sum_words(launch.signature, words);
        }
        block.settle()?;
        result.write(sum);
        Ok(())
    });
}
