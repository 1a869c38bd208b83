// SPDX-License-Identifier: Apache-2.0
//! The direct all-reduce, with one load and one store for each pack in place of one for each rank.

use super::{direct, general::bulk_with};
use crate::abi::{Launch, Offer, Window};
use crate::arch::{self, unroll, Addends, Address, Strided, Thread, WARP};
use crate::call::{Barrier, Block};
use crate::channel::{addends, in_rank_order, PeerBuffers};
use crate::reduce::{for_reduction, Crew, Reduction};
use crate::sync::Aborted;

/// The packs that a thread has in flight.
const DEPTH: usize = 4;
/// A pack for each thread of a warp.
const ROW: u64 = WARP as u64 * 16;

/// It does what the bulk kernel does, which peers may be running, unless all ranks gave the same places in windows.
///
/// # Safety
/// As for [`Kernel::run`](crate::Kernel::run). The launch is a direct all-reduce of a specialised sum, whose buffers are aligned
/// alike and whose list is their multicast addresses. Ranks that offer the same places in windows all run this kernel.
#[inline(always)]
pub(crate) unsafe fn multicast_all_reduce(thread: Thread, launch: &Launch) {
    if arch::MULTICASTS {
        bulk_with(thread, launch, |block, buffers, barrier| match are_symmetric(block, &buffers) {
            true => run(block, &buffers, barrier),
            false => direct::run(block, buffers, barrier),
        });
    }
}

/// All ranks get the same answer. They are known to have offered the same windows, if any.
#[inline(always)]
unsafe fn are_symmetric(block: &Block, buffers: &PeerBuffers) -> bool {
    let launch = block.launch;
    let own = |offer: Offer, table, rank| Window::look_up(table, rank) + offer.offset();
    let differs = |rank| {
        (buffers.input(rank) != own(launch.header.input(), launch.windows[0], rank))
            | (buffers.output(rank) != own(launch.header.output(), launch.windows[1], rank))
    };
    launch.header.input().is_window() && !block.thread.vote(block.share_of(launch.ranks).any(differs))
}

#[inline(always)]
unsafe fn run(block: &Block, buffers: &PeerBuffers, mut barrier: Barrier) -> Result<(), Aborted> {
    let (launch, data_type) = (block.launch, block.launch.signature.data_type);
    let head = (launch.input.wrapping_neg() & 15).min(launch.flow.bytes);
    let body = (launch.flow.bytes - head) & !15;
    let (from, to) = (launch.carried_word(0) + head, launch.carried_word(1) + head);
    // The headers came after plain accesses to every rank's buffers.
    arch::alias_fence();
    match addends(data_type) {
        Addends::F32 => sum_body(block, Addends::F32, from, to, body),
        Addends::F16 => sum_body(block, Addends::F16, from, to, body),
        Addends::Bf16 => sum_body(block, Addends::Bf16, from, to, body),
    }
    // Plain ones follow the barrier.
    arch::alias_fence();
    if launch.rank == 0 && block.index() == 0 {
        for_reduction!(data_type, sum_edges(block, buffers, head, body));
    }
    barrier.sync()?;
    // A rank that is killed after it has come to that barrier may drop out of the switch, and so out of the sums that
    // others are still taking. To come to this one it must have outlasted them all.
    barrier.sync()?;
    arch::alias_fence();
    Ok(())
}

/// The warps of all ranks take pieces in turn, since no piece is nearer to one rank than to another.
#[inline(always)]
unsafe fn sum_body(block: &Block, addends: Addends, from: Address, to: Address, bytes: u64) {
    let (crew, launch, piece) = (Crew::grid_by_warps(block.thread), block.launch, ROW * DEPTH as u64);
    let (warp, warps) = (crew.index / WARP * launch.ranks + launch.rank, crew.size / WARP * launch.ranks);
    let mut first = u64::from(warp) * piece + u64::from(crew.index & (WARP - 1)) * 16;
    while first < bytes {
        let (place, mut sums) = (|deep| first + deep as u64 * ROW, [[0; 2]; DEPTH]);
        unroll!(for deep in DEPTH => {
            // Past the end it reads its first pack again, which is cheaper than a branch.
            sums[deep] = arch::multicast_sum(from + if place(deep) < bytes { place(deep) } else { first }, addends);
        });
        unroll!(for deep in DEPTH => {
            if place(deep) < bytes {
                arch::multicast_store(to + place(deep), sums[deep]);
            }
        });
        first += u64::from(warps) * piece;
    }
}

/// The elements before and after the body. A switch cannot address a lone half.
#[inline(always)]
unsafe fn sum_edges<R: Reduction>(sum: R, block: &Block, buffers: &PeerBuffers, head: u64, body: u64) {
    let launch = block.launch;
    for index in block.share_of(((launch.flow.bytes - body) / R::ELEMENT) as u32) {
        let at = u64::from(index) * R::ELEMENT;
        let at = if at < head { at } else { at + body };
        let total = in_rank_order(sum, launch.ranks, |rank| arch::load(buffers.input(rank) + at, R::ELEMENT));
        Strided::below(launch.ranks).for_each(|rank| arch::store(buffers.output(rank) + at, R::ELEMENT, total));
    }
}

/// What the host tries before it trusts the switch.
///
/// # Safety
/// The grid is one thread. The launch is from `of_proof`, with addresses of packs that are bound.
#[inline(always)]
pub(crate) unsafe fn multicast_proof(_: Thread, launch: &Launch) {
    if arch::MULTICASTS {
        arch::alias_fence();
        arch::multicast_store(launch.output, arch::multicast_sum(launch.input, Addends::F32));
        arch::alias_fence();
    }
}
