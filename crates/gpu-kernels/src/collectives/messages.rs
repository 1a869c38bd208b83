// SPDX-License-Identifier: Apache-2.0
//! Sends and receives, from a list or from an all-to-all's counts and offsets.

use crate::abi::{Cause, Collective, Label, Launch, Message, Upstream};
use crate::arch::{Address, Flag, Strided, Thread, ROW_WORDS};
use crate::channel::{exchange, End, STATE_WORDS};
use crate::sync::{Aborted, Arrival, Barrier, Block, SharedTable};
use core::sync::atomic::Ordering::Relaxed;

#[inline(always)]
pub(crate) unsafe fn messages(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    let routed = || launch.signature.collective == Collective::AllToAllV;
    let arrival = if routed() { Arrival::new(thread, launch) } else { Arrival::between_calls(thread, launch) };
    arrival.run(|block| {
        cache_list(block)?;
        if routed() {
            block.refuse_running_messages()?;
            block.post_header();
            block.verify()?;
            check_routes(block)?;
        }
        exchange(block, |end, index| if routed() { route(block, end, index) } else { listed(block, end, index) })?;
        if routed() && block.index() == 0 {
            // Only two ranks compare a pair's counts, and no other may succeed until they have.
            Barrier::new(block).meet()?;
        }
        Ok(())
    });
}

/// Relaxed, and so never from a stale cache: the host, or an earlier kernel, wrote it.
#[inline(always)]
unsafe fn word(array: Address, index: u64) -> u64 {
    Flag::at(array + index * 8).load(Relaxed)
}

/// As much of the list as fits beside the connections is read once, by all threads together.
const CACHED_WORDS: u32 = ROW_WORDS as u32 - STATE_WORDS;

#[inline(always)]
unsafe fn cache_list(block: &Block) -> Result<(), Aborted> {
    let launch = block.launch;
    for index in block.share_of(launch.list_words.min(CACHED_WORDS.into()) as u32) {
        let value = if launch.next == 0 { launch.carried_word(index) } else { word(launch.next, index.into()) };
        block.thread.set_row_word(STATE_WORDS + index, value);
    }
    block.sync()
}

#[inline(always)]
unsafe fn list_word(block: &Block, index: u64) -> u64 {
    if index < CACHED_WORDS.into() {
        block.thread.row_word(STATE_WORDS + index as u32)
    } else {
        word(block.launch.next, index)
    }
}

#[inline(always)]
unsafe fn listed(block: &Block, end: End, index: u64) -> Option<Message> {
    let (ranks, slot) = (block.launch.ranks, u64::from(end.index(block.launch.ranks)));
    let (first, after) = (list_word(block, slot), list_word(block, slot + 1));
    let start = u64::from(2 * ranks + 1) + (first + index) * 5;
    (first + index < after).then(|| Message::from_words(|field| list_word(block, start + field)))
}

/// The offset and the count, in elements.
#[inline(always)]
unsafe fn range(block: &Block, end: End) -> (u64, u64) {
    let (routes, side) = (&block.launch.routes, usize::from(end.receives));
    if block.launch.list_words == 0 {
        return (word(routes.offsets[side], end.peer.into()), word(routes.counts[side], end.peer.into()));
    }
    let part =
        |part: u32| block.thread.row_word(STATE_WORDS + (2 * side as u32 + part) * block.launch.ranks + end.peer);
    (part(1), part(0))
}

#[inline(always)]
unsafe fn route(block: &Block, end: End, index: u64) -> Option<Message> {
    let launch = block.launch;
    (index == 0).then(|| {
        let ((offset, count), data_type) = (range(block, end), launch.signature.data_type);
        let buffer = if end.receives { launch.output } else { launch.input };
        let (address, bytes) = (buffer.wrapping_add(offset.wrapping_mul(data_type.bytes())), count * data_type.bytes());
        Message { address, bytes, label: Label::new(count, data_type, true), upstream: Upstream::default() }
    })
}

/// Fails unless every range that is not empty lies in its buffer, and no two receives overlap.
#[inline(always)]
unsafe fn check_routes(block: &Block) -> Result<(), Aborted> {
    let (launch, thread) = (block.launch, block.thread);
    for end in block.share_of(2 * launch.ranks).map(|index| End::at(index, launch.ranks)) {
        let ((offset, count), length) = (range(block, end), launch.routes.lengths[usize::from(end.receives)]);
        if count > 0 && (count > length || offset > length - count) {
            return Err(block.fail(Cause::BadRouting));
        }
        if end.receives {
            SharedTable::Sources.set(thread, end.peer, if count > 0 { offset } else { 0 });
            SharedTable::Destinations.set(thread, end.peer, if count > 0 { offset + count } else { 0 });
        }
    }
    block.sync()?;
    let (start, stop) =
        (|peer| SharedTable::Sources.get(thread, peer), |peer| SharedTable::Destinations.get(thread, peer));
    for peer in block.share_of(launch.ranks) {
        if Strided::below(peer).any(|other| start(peer) < stop(other) && start(other) < stop(peer)) {
            return Err(block.fail(Cause::BadRouting));
        }
    }
    block.sync()
}
