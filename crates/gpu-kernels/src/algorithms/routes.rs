// SPDX-License-Identifier: Apache-2.0
//! The messages of an uneven all-to-all; and, across hosts, of an all-to-all, a gather or a scatter.

use super::message_list::{array_word, List};
use super::Pieces;
use crate::abi::{Cause, Collective, DataType, Header, Label, Message, Upstream};
use crate::arch::Strided;
use crate::channel::Endpoint;
use crate::sync::{Aborted, SharedTable};

/// The offset and the count, in elements, in an uneven all-to-all.
#[inline(always)]
unsafe fn range<const HOSTS: bool>(list: List<HOSTS>, end: Endpoint) -> (u64, u64) {
    let (routes, side) = (&list.block.launch.routes, usize::from(end.receives));
    if list.block.launch.list_words == 0 {
        return (array_word(routes.offsets[side], end.peer.into()), array_word(routes.counts[side], end.peer.into()));
    }
    let part = |part: u32| list.word(((2 * side as u32 + part) * list.ranks() + end.peer).into());
    (part(1), part(0))
}

/// A collective has at most one message for each end. `end.peer` is a rank of the whole job.
#[inline(always)]
pub(super) unsafe fn route<const HOSTS: bool>(list: List<HOSTS>, end: Endpoint, index: u64) -> Option<Message> {
    let (launch, data_type) = (list.block.launch, list.block.launch.signature.data_type);
    if index > 0 {
        return None;
    }
    let (address, bytes, label) = if HOSTS && launch.signature.collective != Collective::AllToAllV {
        let (pieces, bytes) = (Pieces::across_hosts(launch), launch.header_word(Header::COUNT));
        let (source, owner) = if end.receives { (end.peer, pieces.rank()) } else { (pieces.rank(), end.peer) };
        if bytes == 0 || !pieces.gives(source, owner) {
            return None;
        }
        // The headers have had their types compared.
        let label = Label::new(bytes, DataType::U8, true).untyped();
        (if end.receives { pieces.output(source) } else { pieces.input(owner) }, bytes, label)
    } else {
        let ((offset, count), buffer) = (range(list, end), if end.receives { launch.output } else { launch.input });
        let address = buffer.wrapping_add(offset.wrapping_mul(data_type.bytes()));
        (address, count * data_type.bytes(), Label::new(count, data_type, true))
    };
    Some(Message { address, bytes, label, upstream: Upstream::default() })
}

/// Fails unless every range that is not empty lies in its buffer, and no two receives overlap.
#[inline(always)]
pub(super) unsafe fn check_routes<const HOSTS: bool>(list: List<HOSTS>) -> Result<(), Aborted> {
    let (block, launch, thread) = (list.block, list.block.launch, list.block.thread);
    let extent = |(offset, count): (u64, u64)| if count > 0 { (offset, offset + count) } else { (0, 0) };
    for end in block.share_of(2 * list.ranks()).map(|index| Endpoint::at(index, list.ranks())) {
        let ((offset, count), length) = (range(list, end), launch.routes.lengths[usize::from(end.receives)]);
        if count > 0 && (count > length || offset > length - count) {
            return Err(block.fail(Cause::BadRouting));
        }
        if end.receives && !HOSTS {
            SharedTable::Sources.set(thread, end.peer, extent((offset, count)).0);
            SharedTable::Destinations.set(thread, end.peer, extent((offset, count)).1);
        }
    }
    block.sync()?;
    // The tables have room for one host only.
    let received = |peer| match HOSTS {
        true => extent(range(list, Endpoint { peer, receives: true })),
        false => (SharedTable::Sources.get(thread, peer), SharedTable::Destinations.get(thread, peer)),
    };
    // The host has checked a table that it could see.
    for peer in block.share_of(if launch.list_words == 0 { list.ranks() } else { 0 }) {
        let (start, stop) = received(peer);
        if Strided::below(peer).map(received).any(|other| start < other.1 && other.0 < stop) {
            return Err(block.fail(Cause::BadRouting));
        }
    }
    block.sync()
}
