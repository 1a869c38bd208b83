// SPDX-License-Identifier: Apache-2.0
//! One-shot LL for the smallest calls, where every instruction shows in the time.
//!
//! Each thread has at most one word and keeps it in registers. There are at most `WIDTH` ranks.
//! All that does not depend on the call's number is worked out while the block waits to learn it.

use super::buffers;
use crate::abi::Launch;
use crate::arch::{pinned, Thread, LOADS_EARLY};
use crate::channel::Postcards;
use crate::reduce::{nothing_to_add, sum_words, Crew};
use crate::sync::{Arrival, FewHeaders};

#[inline(always)]
pub(crate) unsafe fn quick<const WIDTH: usize>(thread: Thread, launch: &Launch) {
    let arrival = Arrival::new(thread, launch);
    let ((input, output), index) = (buffers(launch), Crew::grid(thread).index);
    let (own, result) = (input.word(index), output.word(index));
    let early = if LOADS_EARLY { own.read() } else { 0 };
    let cards = Postcards::<WIDTH>::new(launch, index, own.exists());
    let headers = FewHeaders::new(thread, launch);
    let nothing = pinned(nothing_to_add(launch.signature));

    arrival.run(false, |block| {
        let word = if LOADS_EARLY { early } else { own.read() };
        cards.send(block, word);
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
