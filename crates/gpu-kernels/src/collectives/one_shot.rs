// SPDX-License-Identifier: Apache-2.0
//! One-shot LL: every rank sends its whole input to every rank, and reduces what it gets.

use super::buffers;
use crate::abi::Launch;
use crate::arch::Thread;
use crate::channel::{Leg, Mail};
use crate::sync::Arrival;

#[inline(always)]
pub(crate) unsafe fn one_shot(thread: Thread, launch: &Launch) {
    let arrival = Arrival::new(thread, launch);
    let (input, output) = buffers(launch);
    let start = u64::from(thread.block()) * launch.tile;
    let fetched = Mail::fetch(thread, launch, |_| input.part(start, launch.tile));
    arrival.run(fetched, |block| {
        block.post_header();
        let (mut mail, mut at) = (Mail::new(block), start);
        loop {
            let (own, result) = (input.part(at, launch.tile), output.part(at, launch.tile));
            mail.send(Leg::First, |_| own);
            mail.reduce(Leg::First, own, |index, word| result.word(index).write(word))?;
            at += u64::from(thread.blocks()) * launch.tile;
            if at >= launch.bytes {
                return Ok(());
            }
            mail.next_round()?;
        }
    });
}
