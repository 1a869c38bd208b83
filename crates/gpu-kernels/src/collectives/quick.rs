// SPDX-License-Identifier: Apache-2.0
//! One-shot LL for the smallest calls, where every instruction shows in the time.
//!
//! Each thread has at most one word and keeps it in registers. There are at most `WIDTH` ranks.

use super::buffers;
use crate::abi::Launch;
use crate::arch::{unroll, Thread};
use crate::channel::{Leg, Mail};
use crate::reduce::{reduce_words, Crew};
use crate::sync::Block;

#[inline(always)]
pub(crate) unsafe fn quick<const WIDTH: usize>(thread: Thread, launch: &Launch) {
    let (input, output) = buffers(launch);
    let index = Crew::grid(thread).index;
    let has_word = index < input.words();
    let first_read = || has_word.then_some(input.address + u64::from(index) * 8);
    Block::run(thread, launch, first_read, |block| {
        let mail = Mail::for_grid(block);
        let mut result = 0;
        if has_word {
            let own = input.read(index);
            unroll!(for peer in WIDTH => {
                if launch.is_peer(peer as u32) {
                    mail.to(Leg::First, peer as u32).put(index, own);
                }
            });
            result = own;
        }
        block.post_header();
        block.check_headers()?;
        if has_word {
            result = reduce_words(launch.signature, launch.ranks, mail.receive_from_all::<WIDTH>(index, result)?);
        }
        block.sync()?;
        if has_word {
            output.write(index, result);
        }
        Ok(())
    });
}
