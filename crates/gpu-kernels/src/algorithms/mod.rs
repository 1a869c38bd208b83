// SPDX-License-Identifier: Apache-2.0
//! The schedules. Each unsafe function here needs what [`Kernel::run`](crate::Kernel::run) needs.

mod across;
mod direct;
mod lines;
mod messages;
mod multicast;
mod pieces;
mod ring;
mod ring_order;
mod routes;
mod small;
mod staged;
mod staged_aligned;
mod steps;

pub(crate) use across::across_hosts;
pub(crate) use messages::messages;
pub(crate) use multicast::{multicast_all_reduce, multicast_proof};
use pieces::Pieces;
pub(crate) use small::{fused, ll128, small, small_all_reduce, small_all_to_all_v, small_messages};
pub(crate) use staged_aligned::staged_aligned;
use steps::Step;

use crate::abi::{Launch, Schedule};
use crate::arch::Thread;
use crate::call::{Barrier, Block, Prologue};
use crate::channel::{LinePipe, PeerBuffers, SimplePipe};
use crate::sync::Aborted;

/// The schedules that move plain payload.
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
    prologue.run_traced(|block| {
        block.post_scalar();
        if launch.signature.schedule == Schedule::RingSimple {
            return ring::run(block, SimplePipe::new(block));
        }
        let barrier = Barrier::after(block, epoch);
        if PeerBuffers::request(block, &barrier)? {
            direct(block, PeerBuffers::granted(block), barrier)
        } else {
            staged::run(block, barrier)
        }
    });
}

/// The schedules that move LL lines. A grid of one block goes on to the launches chained to its first.
#[inline(always)]
pub(crate) unsafe fn low_latency(thread: Thread, first: &Launch) {
    let mut launch = thread.stash(first);
    loop {
        Prologue::new(thread, launch).run_traced(|block| {
            block.post_scalar();
            if launch.signature.schedule == Schedule::RingLl {
                ring::run(block, LinePipe::new(block))
            } else {
                lines::run(block)
            }
        });
        if launch.next == 0 {
            return;
        }
        launch = thread.stash_next(launch.next, launch.call_words());
    }
}
