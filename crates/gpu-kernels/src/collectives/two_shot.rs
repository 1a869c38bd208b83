// SPDX-License-Identifier: Apache-2.0
//! Two-shot LL: each rank is sent one slice by every rank, reduces it, and sends the result to all.

use super::{buffers, tile_of};
use crate::abi::Launch;
use crate::arch::{Strided, Thread};
use crate::channel::{rank_after, Leg, Mail};
use crate::sync::Arrival;

#[inline(always)]
pub(crate) unsafe fn two_shot(thread: Thread, launch: &Launch) {
    let arrival = Arrival::new(thread, launch);
    let ((input, output), rank) = (buffers(launch), launch.rank);
    let start = u64::from(thread.block()) * launch.tile;
    let fetched = Mail::fetch(thread, launch, |owner| tile_of(launch, input, owner, start));
    arrival.run(fetched, |block| {
        block.post_header();
        let (mut mail, mut at) = (Mail::new(block), start);
        loop {
            mail.send(Leg::First, |peer| tile_of(launch, input, peer, at));
            let result = tile_of(launch, output, rank, at);
            mail.reduce(Leg::First, tile_of(launch, input, rank, at), |index, word| {
                for hops in Strided::new(1, 1, launch.ranks) {
                    mail.to(Leg::Second, rank_after(rank, hops, launch.ranks)).put(index, word);
                }
                result.word(index).write(word);
            })?;
            mail.receive(Leg::Second, |peer| tile_of(launch, output, peer, at))?;
            at += u64::from(thread.blocks()) * launch.tile;
            if at >= launch.slice {
                return Ok(());
            }
            mail.next_round()?;
        }
    });
}
