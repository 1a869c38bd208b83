// SPDX-License-Identifier: Apache-2.0
//! Sends and receives, from a list or from an all-to-all's counts and offsets.

use crate::abi::{Cause, Collective, Label, Launch, Message, Upstream};
use crate::arch::{Address, Flag, Strided, Thread};
use crate::channel::{exchange, End};
use crate::sync::{Aborted, Arrival, Barrier, Block, SharedTable};
use core::sync::atomic::Ordering::Relaxed;

#[inline(always)]
pub(crate) unsafe fn messages(thread: Thread, launch: &Launch) {
    let launch = thread.stash(launch);
    let routed = || launch.signature.collective == Collective::AllToAllV;
    let arrival = if routed() { Arrival::new(thread, launch) } else { Arrival::between_calls(thread, launch) };
    arrival.run(|block| {
        if routed() {
            block.refuse_running_messages()?;
            block.post_header();
            block.verify()?;
            check_routes(block)?;
        }
        exchange(block, |end, index| if routed() { route(launch, end, index) } else { listed(launch, end, index) })?;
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

#[inline(always)]
unsafe fn listed(launch: &Launch, end: End, index: u64) -> Option<Message> {
    let (list, slot) = (launch.next, u64::from(end.index(launch.ranks)));
    let (first, after) = (word(list, slot), word(list, slot + 1));
    let start = u64::from(2 * launch.ranks + 1) + (first + index) * 5;
    (first + index < after).then(|| Message::from_words(|field| word(list, start + field)))
}

/// The offset and the count, in elements.
#[inline(always)]
unsafe fn range(launch: &Launch, end: End) -> (u64, u64) {
    let (routes, side) = (&launch.routes, usize::from(end.receives));
    (word(routes.offsets[side], end.peer.into()), word(routes.counts[side], end.peer.into()))
}

#[inline(always)]
unsafe fn route(launch: &Launch, end: End, index: u64) -> Option<Message> {
    (index == 0).then(|| {
        let ((offset, count), data_type) = (range(launch, end), launch.signature.data_type);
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
        let ((offset, count), length) = (range(launch, end), launch.routes.lengths[usize::from(end.receives)]);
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
