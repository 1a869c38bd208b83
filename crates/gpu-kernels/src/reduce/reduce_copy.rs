// SPDX-License-Identifier: Apache-2.0
//! Bulk transfers. Each type and operator has one loop, out of line, which all schedules share.

use super::element::First;
use super::sweep::Sweep;
use super::{for_reduction, Crew, Reduction};
use crate::arch::{Address, Thread};
use crate::sync::{Aborted, Block, SharedTable};

/// From 1 to `MAX_RANKS` addresses, by index.
pub(crate) struct Places<F>(pub(crate) u32, pub(crate) F);

/// Reduces `bytes` bytes of the sources, in their order, and writes the result to every
/// destination. A single source is copied bit for bit. The whole block calls this, and it begins
/// with a barrier.
///
/// # Safety
/// All places are mapped and aligned for the call's elements. Destinations are equal to a source or
/// apart from it, and only the crew accesses them.
#[inline(always)]
pub(crate) unsafe fn reduce_copy(
    block: &Block,
    crew: Crew,
    bytes: u64,
    Places(sources, source): Places<impl Fn(u32) -> Address>,
    Places(destinations, destination): Places<impl Fn(u32) -> Address>,
) -> Result<(), Aborted> {
    let thread = block.thread;
    // Other threads may still be reading the last transfer's tables.
    block.sync()?;
    for index in block.share_of(sources) {
        SharedTable::Sources.set(thread, index, source(index));
    }
    for index in block.share_of(destinations) {
        SharedTable::Destinations.set(thread, index, destination(index));
    }
    block.sync()?;
    if sources == 1 {
        fan_out(thread, crew, bytes, destinations);
    } else {
        for_reduction!(block.launch.signature, reduce(thread, crew, bytes, sources, destinations));
    }
    Ok(())
}

/// Copies `bytes` bytes, with no barrier.
///
/// # Safety
/// Both buffers are mapped and do not overlap, and only the crew accesses `to`.
#[inline(never)]
pub(crate) unsafe fn copy(crew: Crew, bytes: u64, from: Address, to: Address) {
    move_bytes(Sweep { crew, bytes, sources: 1, source: |_| from, destinations: 1, destination: |_| to });
}

#[inline(never)]
unsafe fn fan_out(thread: Thread, crew: Crew, bytes: u64, destinations: u32) {
    move_bytes(from_tables(thread, crew, bytes, 1, destinations));
}

#[inline(always)]
unsafe fn move_bytes(sweep: Sweep<impl Fn(u32) -> Address, impl Fn(u32) -> Address>) {
    let (body, low_bits) = sweep.survey();
    sweep.body::<First<8>, 1, 8>(body);
    if low_bits & 3 == 0 {
        sweep.edges::<First<4>, 1, 4>(body);
    } else {
        sweep.edges::<First<1>, 1, 4>(body);
    }
}

#[inline(never)]
unsafe fn reduce<R: Reduction>(thread: Thread, crew: Crew, bytes: u64, sources: u32, destinations: u32) {
    let sweep = from_tables(thread, crew, bytes, sources, destinations);
    let (body, _) = sweep.survey();
    // Eight loads in flight in each thread, however many sources there are.
    match sources {
        0..=2 => sweep.body::<R, 2, 4>(body),
        3..=4 => sweep.body::<R, 4, 2>(body),
        _ => sweep.body::<R, 8, 1>(body),
    }
    sweep.edges::<R, 8, 1>(body);
}

#[inline(always)]
unsafe fn from_tables(
    thread: Thread,
    crew: Crew,
    bytes: u64,
    sources: u32,
    destinations: u32,
) -> Sweep<impl Fn(u32) -> Address, impl Fn(u32) -> Address> {
    let source = move |index| SharedTable::Sources.get(thread, index);
    let destination = move |index| SharedTable::Destinations.get(thread, index);
    Sweep { crew, bytes, sources, source, destinations, destination }
}
