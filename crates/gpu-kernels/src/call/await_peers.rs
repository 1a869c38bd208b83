// SPDX-License-Identifier: Apache-2.0
//! A kernel of one warp that waits for late peers, so that the large launch behind it holds no multiprocessor meanwhile.
//!
//! It takes no call number and touches no buffer, and tells the peers only that the launch behind it is about to begin. So it
//! may end at any time without harm, and does at the first sign of trouble, which the launch behind it then deals with.
//! Peers cannot tell whether a rank has one, as a header or a label ends the wait too.
//!
//! Accesses are relaxed: the stream orders this kernel after those that wrote the rank's own words, and only
//! an inbox's credit vouches for other memory.

use super::{header, trace, Block};
use crate::abi::{has_reached, CallCounter, Collective, Header, Holdup, Launch, Partners, Scratch, Verdict, MAX_RANKS};
use crate::arch::{self, Strided, Thread, SPINS_BEFORE_BUFFERING, WARP};
use crate::reduce::Crew;
use crate::sync::{spin, Line};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// Ends when `launch` can make progress: when all ranks have come to its collective, or any of its `partners` to a message.
/// Sends that can all be buffered wait only for a moment.
///
/// # Safety
/// The launch is sound, and is the next in this kernel's stream. The grid is one warp.
#[inline(always)]
pub(crate) unsafe fn await_peers(thread: Thread, launch: &Launch, partners: &Partners) {
    arch::await_stream();
    // The host must not suspend the rank meanwhile. And a second waiter is that of a launch which overlaps another.
    let others = if thread.index() == 0 { launch.scratch().waiters().fetch_add(1) } else { 0 };
    wait(thread, launch, *partners, others);
    if thread.index() == 0 {
        launch.scratch().waiters().fetch_add(u64::MAX);
    }
}

#[inline(always)]
unsafe fn wait(thread: Thread, launch: &Launch, partners: Partners, other_waiters: u64) {
    let scratch = launch.scratch();
    let calls = CallCounter(scratch.call_counter().load(Relaxed));
    let messages = CallCounter(scratch.message_counter().load(Relaxed));
    let is_call = launch.signature.collective != Collective::Messages;
    let is_unusual = (scratch.fault().load(Relaxed) | scratch.kernel_fault().load(Relaxed) | other_waiters != 0)
        | CallCounter(calls.0 | messages.0).is_running()
        | launch.upstream.has_failed();
    if arch::count_in_warp(is_unusual) > 0 {
        return;
    }
    let block = Block::new(thread, launch, calls.last().next(), (!is_call).then_some(messages.last().word(2)));
    // On the timeline the call begins here, and the launch behind this kernel ends it.
    let traces = launch.tracing.is_on() && thread.index() == 0;
    if traces {
        trace::enter(thread, launch.trace_ring, block.call, launch.summary, (launch.kernel, launch.ranks));
    }
    arch::converge();
    // Then another launch has run beside this one, and what this waits for may have passed.
    let is_overtaken =
        || (scratch.call_counter().load(Relaxed) != calls.0) | (scratch.message_counter().load(Relaxed) != messages.0);
    if is_call {
        await_call(&block, is_overtaken);
    } else {
        await_messages(&block, partners, is_overtaken);
    }
    if traces {
        trace::write_waits(thread, launch.ranks);
    }
}

/// Sends a *preview* of the header: its count and signature. If two ranks differ, neither waits for the rest.
#[inline(always)]
unsafe fn await_call(block: &Block, is_overtaken: impl Fn() -> bool) {
    let (launch, call) = (block.launch, block.call);
    let words = || Crew::warp(block.thread).share_of(2 * launch.ranks).map(|index| (index / 2, index % 2));
    for (peer, word) in words() {
        Line::at(launch.scratch_of(peer).preview_line(launch.rank, word)).put(launch.header_word(word), call.stamp());
    }
    let is_over = || {
        let (mut is_missing, mut differs) = (false, false);
        for (peer, word) in words().filter(|&(peer, _)| peer != launch.rank) {
            let value = header::look_for(launch.scratch(), call, peer, word);
            is_missing |= !value.has(call.stamp());
            differs |= value.has(call.stamp()) & (value.data() != launch.header_word(word));
        }
        arch::count_in_warp(is_missing) == 0 || arch::count_in_warp(differs | is_overtaken()) > 0
    };
    // A failure is latched, and so the launch finds it.
    let _ = block.spin_as_warp(is_over);
}

const _: () = assert!(Header::COUNT == 0 && Header::SIGNATURE == 1);

/// It may not wait for all of them, as one may come only after another has had its message.
#[inline(always)]
unsafe fn await_messages(block: &Block, partners: Partners, is_overtaken: impl Fn() -> bool) {
    let Partners { sends, receives, large_sends } = partners;
    let (launch, scratch, lane) = (block.launch, block.launch.scratch(), block.thread.index());
    let ends = || {
        let is_used =
            move |&(peer, is_receive): &(u32, bool)| (if is_receive { receives } else { sends }) >> peer & 1 != 0;
        Strided::new(lane, WARP, 2 * launch.ranks).map(|index| (index / 2, index % 2 == 1)).filter(is_used)
    };
    for (peer, receives) in ends() {
        let number = scratch.messages(receives, peer).load(Relaxed).wrapping_add(1);
        scratch.ready(receives, peer).store(number, Relaxed);
        launch.scratch_of(peer).peer_ready(!receives, launch.rank).store(number, Relaxed);
    }
    set_holdups(scratch, lane, large_sends, Holdup::TOO_LARGE);
    let (needed, mut spins) = (receives | large_sends, 0u32);
    let is_over = || {
        spins = spins.wrapping_add(1);
        let can_buffer = (needed == 0) & (spins >= SPINS_BEFORE_BUFFERING);
        let is_in_vain = || block.departures(spins) & (sends | receives) != 0 || is_overtaken();
        let has_ended = lane == 0 && (is_in_vain() || block.keep_waiting(spins, || needed).is_err());
        arch::count_in_warp(ends().any(|(peer, receives)| has_come(scratch, peer, receives)) | has_ended | can_buffer)
            > 0
    };
    let _ = spin(is_over, |_| false);
    set_holdups(scratch, lane, large_sends, Holdup::NONE);
    block.end_wait();
}

#[inline(always)]
fn set_holdups(scratch: Scratch, lane: u32, peers: u64, holdup: Holdup) {
    for peer in Strided::new(lane, WARP, MAX_RANKS) {
        if peers >> peer & 1 != 0 {
            scratch.holdup(peer).store(holdup.0, Relaxed);
        }
    }
}

/// Whether `peer` has come to the next message. If that lets a long send go in tiles, it gives the verdict, for which the
/// launch's other blocks would have to wait on the first. Senders and receivers do the same loads, so that they travel together.
#[inline(always)]
unsafe fn has_come(scratch: Scratch, peer: u32, receives: bool) -> bool {
    let number = scratch.ready(receives, peer).load(Relaxed);
    let ready = scratch.peer_ready(receives, peer).load(Relaxed);
    let written = scratch.inbox_position(false, peer).load(Relaxed);
    let label = Line::at(scratch.label_line(receives, peer, number)).look(Relaxed);
    // Acquire: the receiver has read what the tiles are to overwrite.
    let is_inbox_empty = scratch.inbox_credit(peer).load(Acquire) == written;
    let has_come = label.has(number as u32) | has_reached(ready, number);
    if has_come & !receives & is_inbox_empty {
        scratch.verdict(peer).store(Verdict::direct_until(number).0, Relaxed);
    }
    has_come
}
