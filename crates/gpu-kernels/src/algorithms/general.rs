// SPDX-License-Identifier: Apache-2.0
//! The general kernels for collectives on one host, which take any alignment and any number of ranks.

use super::{direct, lines, ring, staged};
use crate::abi::{Launch, Schedule};
use crate::arch::Thread;
use crate::call::{Barrier, Block, Prologue};
use crate::channel::PeerBuffers;
use crate::sync::Aborted;

/// The direct schedule, or the staged one if any buffer is out of reach.
#[inline(always)]
pub(crate) unsafe fn bulk(thread: Thread, launch: &Launch) {
    bulk_with(thread, launch, |block, buffers, barrier| direct::run(block, buffers, barrier));
}

/// The same, with `direct` for calls whose buffers are all in reach.
#[inline(always)]
pub(crate) unsafe fn bulk_with(
    thread: Thread,
    launch: &Launch,
    direct: impl FnOnce(&Block, PeerBuffers, Barrier) -> Result<(), Aborted>,
) {
    let launch = thread.stash(launch);
    let prologue = Prologue::new(thread, launch);
    let epoch = Barrier::load_epoch(thread, launch);
    prologue.run(|block| {
        block.post_scalar();

        let barrier = Barrier::after(block, epoch);
        if PeerBuffers::request(block, &barrier)? {
            direct(block, PeerBuffers::granted(block), barrier)
        } else {
            staged::run(block, barrier)
        }
    });
}

/// The Simple ring. It is apart from `bulk`, as together they would keep more in registers than a reduction leaves them.
/// Its blocks are smaller for the same reason.
#[inline(always)]
pub(crate) unsafe fn simple_ring(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    Prologue::new(thread, launch).run(|block| {
        block.post_scalar();
        ring::on_one_host::<false>(block)
    });
}

/// The schedules that move LL lines. A grid of one block goes on to the launches chained to its first.
#[inline(always)]
pub(crate) unsafe fn low_latency(thread: Thread, first: &Launch) {
    let mut launch = thread.stash(first);
    loop {
        Prologue::new(thread, launch).run(|block| {
            block.post_scalar();
            if launch.signature.schedule == Schedule::RingLl {
                ring::on_one_host::<true>(block)
            } else {
                lines::run(block)
            }
        });
        if launch.next_launch == 0 {
            return;
        }
        launch = thread.stash_next(launch.next_launch, launch.call_words());
    }
}
