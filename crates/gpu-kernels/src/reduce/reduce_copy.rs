// SPDX-License-Identifier: Apache-2.0
//! Bulk transfers. Their loops are out of line, and all schedules share them.

use super::copy_loop::{CopyLoop, NO_WORK_COUNTER};
use super::element::First;
use super::{for_reduction, reduce_chunk, reduce_pack, Crew, RedOp, Reduction, Transfer, CHUNK_BYTES};
use crate::arch::{self, Address, Flag, Thread, WARP};

use crate::sync::{Aborted, SharedTable, SharedWord, Waiter};

/// From 1 to `MAX_RANKS` addresses, by index.
pub(crate) struct Places<F>(pub(crate) u32, pub(crate) F);

/// Who shares a transfer.
#[derive(Clone, Copy)]
pub(crate) enum Workers {
    Block,
    /// All blocks. Their warps draw chunks from this counter, which no other transfer is using.
    Grid(Flag),
}

/// Reduces `bytes` bytes of the sources, in their order, and writes the result to every
/// destination. The whole block calls this, and it begins
/// with a barrier.
///
/// # Safety
/// All places are mapped and aligned for the call's elements. Destinations are equal to a source or
/// apart from it, and only the workers access them.
#[inline(always)]
pub(crate) unsafe fn reduce_copy(
    block: &impl Waiter,
    workers: Workers,
    red_op: RedOp,
    bytes: u64,
    Places(sources, source): Places<impl Fn(u32) -> Address>,
    Places(destinations, destination): Places<impl Fn(u32) -> Address>,
) -> Result<(), Aborted> {
    let thread = block.thread();
    // Other threads may still be reading the last transfer's tables.
    block.sync()?;
    let (first, mut skew) = (source(0), 0);
    for index in Crew::block(thread).share_of(sources.max(destinations)) {
        let (from, to) = (source(index.min(sources - 1)), destination(index.min(destinations - 1)));
        SharedTable::Sources.set(thread, index, from);
        SharedTable::Destinations.set(thread, index, to);
        skew |= (from ^ first) | (to ^ first);
    }
    let (crew, work_counter) = match workers {
        Workers::Grid(counter) if thread.blocks() > 1 => (Crew::grid_by_warps(thread), counter.address()),
        _ => (Crew::block(thread), NO_WORK_COUNTER),
    };
    if thread.index() == 0 {
        SharedWord::ReduceBytes.set(thread, bytes);
        SharedWord::ReduceWorkCounter.set(thread, work_counter);
        SharedWord::ReduceWarps.set(thread, (crew.size / WARP).into());
    }
    let skewed = thread.vote(skew & 15 != 0);
    if red_op.copies(sources) {
        let by_fours = (first | bytes) & 3 == 0 && !(skewed && thread.vote(skew & 3 != 0));
        fan_out(thread, crew, work_counter, bytes, destinations, (skewed, by_fours));
    } else {
        let transfer = Transfer { first: 0, sources: sources as u8, destinations: destinations as u8, outputs: 0 };
        let head = if skewed { bytes } else { (first.wrapping_neg() & 15).min(bytes) };
        reduce(thread, crew, work_counter, red_op, transfer, (head, bytes));
    }
    Ok(())
}

/// Copies `bytes` bytes, with no barrier.
///
/// # Safety
/// Both buffers are mapped, and equal or apart, and only the crew accesses `to`.
#[inline(always)]
pub(crate) unsafe fn copy(crew: Crew, bytes: u64, from: Address, to: Address) {
    copy_dynamic(crew, NO_WORK_COUNTER, bytes, from, to);
}

/// The same, with a flag that no other transfer is using, by which quick warps take work from slow ones.
///
/// # Safety
/// As for `copy`.
#[inline(never)]
pub(crate) unsafe fn copy_dynamic(crew: Crew, work_counter: Address, bytes: u64, from: Address, to: Address) {
    if from == to {
        return;
    }
    let (source, destination, skewed) = (|_| from, |_| to, (from ^ to) & 15 != 0);
    let copy_loop = CopyLoop {
        crew,
        by_warps: true,
        work_counter,
        bytes,
        skewed,
        sources: 1,
        source,
        destinations: 1,
        destination,
    };
    move_bytes(copy_loop, (from | to | bytes) & 3 == 0);
}

#[inline(never)]
unsafe fn fan_out(
    thread: Thread,
    crew: Crew,
    work_counter: Address,
    bytes: u64,
    destinations: u32,
    (skewed, by_fours): (bool, bool),
) {
    move_bytes(from_tables(thread, crew, work_counter, bytes, (1, destinations), skewed), by_fours);
}

#[inline(always)]
unsafe fn move_bytes(copy_loop: CopyLoop<impl Fn(u32) -> Address, impl Fn(u32) -> Address>, by_fours: bool) {
    if !copy_loop.body_alone(First::<8>) {
        let done = copy_loop.whole_pieces::<_, 1, 8>(First::<8>);
        copy_loop.body::<_, 1, 1>(First::<8>, done);
    }
    if by_fours {
        copy_loop.edges::<_, 1, 4>(First::<4>);
    } else {
        copy_loop.edges::<_, 1, 4>(First::<1>);
    }
}

/// After the first `head` of its `bytes`, all of the transfer's buffers are aligned.
#[inline(never)]
unsafe fn reduce(
    thread: Thread,
    crew: Crew,
    work_counter: Address,
    red_op: RedOp,
    transfer: Transfer,
    (head, bytes): (u64, u64),
) {
    let body = (bytes - head) & !15;
    // The bytes after the body come first here, as one pack.
    let mut at = u64::from(crew.index) * 16;
    while at < head + 16 {
        let (start, end) = if at == 0 { (head + body, bytes) } else { (at - 16, head.min(at)) };
        if start < end {
            reduce_pack(thread, red_op, transfer, start, (end - start) as u32);
        }
        at += u64::from(crew.size) * 16;
    }
    if arch::VECTORISES && crew.size == 1 && body > 0 && red_op.operator.is_float_sum(red_op.data_type) {
        let counts = (transfer.sources.into(), transfer.destinations.into());
        for_reduction!(red_op.data_type, add_alone(&from_tables(thread, crew, work_counter, bytes, counts, false)));
    } else {
        // Counting chunks in 32 bits saves registers. The planner stages a call that has more.
        let chunks = |body: u64| ((body + u64::from(CHUNK_BYTES) - 1) / u64::from(CHUNK_BYTES)) as u32;
        let mut chunk = if body == 0 { u32::MAX } else { crew.index / WARP };
        let draws = work_counter != NO_WORK_COUNTER && chunks(body) > crew.size / WARP && crew.lane() == 0;
        loop {
            let (bytes, first) = (SharedWord::ReduceBytes.get(thread), SharedTable::Sources.get(thread, 0));
            let (head, at) = (first.wrapping_neg() & 15, u64::from(chunk) * u64::from(CHUNK_BYTES));
            let body = bytes.saturating_sub(head) & !15;
            if chunk >= chunks(body) {
                return;
            }
            // Every chunk draws one number, which leaves the work counter at zero. A draw is as slow as a load, so it is made early.
            let drawn =
                if draws { Flag::at(SharedWord::ReduceWorkCounter.get(thread)).draw(chunks(body) - 1) } else { chunk };
            reduce_chunk::<false>(thread, red_op, transfer, head + at, (body - at).min(CHUNK_BYTES.into()) as u32);
            chunk = SharedWord::ReduceWarps.get(thread) as u32 + arch::from_lane(drawn, 0);
        }
    }
}

#[inline(always)]
unsafe fn add_alone(sum: impl Reduction, copy_loop: &CopyLoop<impl Fn(u32) -> Address, impl Fn(u32) -> Address>) {
    copy_loop.body_alone(sum);
}

#[inline(always)]
unsafe fn from_tables(
    thread: Thread,
    crew: Crew,
    work_counter: Address,
    bytes: u64,
    (sources, destinations): (u32, u32),
    skewed: bool,
) -> CopyLoop<impl Fn(u32) -> Address, impl Fn(u32) -> Address> {
    let source = move |index| SharedTable::Sources.get(thread, index);
    let destination = move |index| SharedTable::Destinations.get(thread, index);
    CopyLoop { crew, by_warps: true, work_counter, bytes, skewed, sources, source, destinations, destination }
}
