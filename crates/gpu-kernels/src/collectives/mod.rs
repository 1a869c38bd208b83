// SPDX-License-Identifier: Apache-2.0
//! The schedules. Each unsafe function here needs what [`Kernel::run`](crate::Kernel::run) needs.

mod direct;
mod one_shot;
mod quick;
mod ring;
mod staged;
mod two_shot;

pub(crate) use one_shot::one_shot;
pub(crate) use quick::quick;
pub(crate) use two_shot::two_shot;

use crate::abi::{Launch, Schedule};
use crate::arch::Thread;
use crate::channel::{LinePipe, PeerBuffers, SimplePipe, Staging};
use crate::reduce::Span;
use crate::sync::{Arrival, Barrier};

/// The schedules that reduce through `reduce_copy`, for every type.
#[inline(always)]
pub(crate) unsafe fn general(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    Arrival::new(thread, launch).run(false, |block| {
        if launch.signature.schedule == Schedule::RingSimple {
            return ring::all_reduce(block, SimplePipe::new(block));
        }
        let barrier = Barrier::new(block);
        if PeerBuffers::request(block, &barrier)? {
            direct::all_reduce(block, PeerBuffers::granted(block), barrier)
        } else {
            staged::all_reduce(block, Staging::new(block, barrier))
        }
    });
}

#[inline(always)]
pub(crate) unsafe fn ring_ll(thread: Thread, launch: &Launch) {
    Arrival::new(thread, launch).run(false, |block| ring::all_reduce(block, LinePipe::new(block)));
}

/// The call's input and output.
#[inline(always)]
fn buffers(launch: &Launch) -> (Span, Span) {
    (Span { address: launch.input, bytes: launch.bytes }, Span { address: launch.output, bytes: launch.bytes })
}

/// The tile that begins `at` bytes into `owner`'s slice of `buffer`.
#[inline(always)]
fn tile_of(launch: &Launch, buffer: Span, owner: u32, at: u64) -> Span {
    buffer.part(u64::from(owner) * launch.slice, launch.slice).part(at, launch.tile)
}
