// SPDX-License-Identifier: Apache-2.0
//! A chain of small all-reduces, all at once.
//!
//! The first call sends the words of all, and its header offers to carry out the others. If every rank offers the same,
//! it does. Otherwise, as when ranks group their calls differently, the first block runs the rest one by one.
//!
//! A large fused group has two phases: each word of the later calls goes to one owner, which sends the sum back.

use crate::abi::{FusedCall, FusedGroup, Launch};
use crate::algorithms::lines;
use crate::arch::{admit_next_kernel, converge, fence, unroll, Address, Thread, WARP};
use crate::call::{Barrier, Block, Prologue};
use crate::channel::ThreadLines;
use crate::reduce::{nothing_to_add, Crew, RedOp, Reducer, Span, Word};
use crate::sync::Aborted;
use core::sync::atomic::Ordering::Release;

#[inline(always)]
pub(crate) unsafe fn fused(thread: Thread, first: &Launch, fused: &FusedGroup) {
    let (later, mut has_calls_left) = (fused.count - 1, false);
    let prologue = Prologue::new(thread, first);
    let epoch = Barrier::load_epoch(thread, first);
    prologue.run(|block| {
        block.check_abort_for(later)?;
        block.post_header();
        each_word(block, fused, fused.count, |item| {
            let word = item.at(item.call.input).read();
            ThreadLines::<8>::new(first, item.line, item.owners, 0).send(block, |_| word);
            Ok(())
        })?;
        block.verify()?;
        let fuses = block.can_fuse(later);
        let count = if fuses { fused.count } else { 1 };
        let summed = each_word(block, fused, count, |item| sum_if_owned(block, fused, item));
        let returned = if fused.second_phase != 0 { count } else { 0 };
        let mut outcome = summed.and_then(|()| each_word(block, fused, returned, |item| collect(block, fused, item)));
        if fuses && fused.count % 2 == 0 {
            converge();
            outcome?;
            // The next call has this one's parity, so it may not begin until every rank has read these lines.
            let mut barrier = Barrier::after(block, epoch);
            barrier.arrive_unfenced()?;
            outcome = barrier.await_peers();
        }
        block.settle(outcome)?;
        if fuses {
            admit_next_kernel();
            block.count_fused(later, fused.last_summary);
        } else {
            if thread.index() == 0 {
                // Release: the first block's next header will say that this block has read its lines.
                fence(Release);
            }
            has_calls_left = block.index() == 0;
        }
        Ok(())
    });
    if has_calls_left {
        let mut launch = thread.stash(first);
        while launch.next_launch != 0 {
            launch = thread.stash_next(launch.next_launch, launch.call_words());
            Prologue::alone(thread, launch).run(|block| lines::run(block));
        }
    }
}

/// One word of one call.
#[derive(Clone, Copy)]
struct Item<'a> {
    call: &'a FusedCall,
    index: u32,
    /// A bit for each rank that sums it: all, or one.
    owners: u32,
    /// Its line in the first phase.
    line: u32,
}

impl Item<'_> {
    /// Its place in the call's buffer at `address`.
    #[inline(always)]
    fn at(self, address: Address) -> Word {
        Span { address, bytes: self.call.bytes.into() }.word(self.index)
    }
}

#[inline(always)]
fn everyone(launch: &Launch) -> u32 {
    (1 << launch.ranks) - 1
}

#[inline(always)]
unsafe fn sum_if_owned(block: &Block, fused: &FusedGroup, item: Item) -> Result<(), Aborted> {
    let launch = block.launch;
    if item.owners >> launch.rank & 1 != 0 {
        let own = item.at(item.call.input).read();
        let otherwise = |rank| if rank as u32 == launch.rank { own } else { nothing_to_add(item.call.data_type) };
        let terms = ThreadLines::<8>::new(launch, item.line, 0, everyone(launch)).receive(block, otherwise)?;
        let mut columns = [[0]; 8];
        unroll!(for rank in 8 => { columns[rank] = [terms[rank]] });
        let red_op = RedOp::new(item.call.data_type, item.call.operator, launch.ranks);
        let ([sum], others) = (Reducer::new(block.thread, red_op).reduce(columns), everyone(launch) & !item.owners);
        if others != 0 {
            ThreadLines::<8>::new(launch, item.line + fused.second_phase, others, 0).send(block, |_| sum);
        }
        item.at(item.call.output).write(sum);
    }
    Ok(())
}

/// Takes the sum from its owner, if that is another rank.
#[inline(always)]
unsafe fn collect(block: &Block, fused: &FusedGroup, item: Item) -> Result<(), Aborted> {
    if item.owners >> block.launch.rank & 1 == 0 {
        let lines = ThreadLines::<8>::new(block.launch, item.line + fused.second_phase, 0, item.owners);
        let (words, mut sum) = (lines.receive(block, |_| 0)?, 0);
        unroll!(for rank in 8 => { sum |= words[rank] });
        item.at(item.call.output).write(sum);
    }
    Ok(())
}

/// Hands `visit` this thread's words of the first `count` calls.
#[inline(always)]
unsafe fn each_word(
    block: &Block,
    fused: &FusedGroup,
    count: u32,
    visit: impl Fn(Item) -> Result<(), Aborted>,
) -> Result<(), Aborted> {
    let (launch, (crew, places)) = (block.launch, Crew::grid(block.thread).divide(fused.count));
    for place in places.filter(|&place| place < count) {
        let call = fused.calls.get_unchecked(place as usize);
        for index in crew.share_of(Span { address: call.input, bytes: call.bytes.into() }.words()) {
            let word = call.first_word + index;
            // The first call must suit a rank that has no fused group.
            let (owners, line) = if fused.second_phase == 0 || place == 0 {
                (everyone(launch), word)
            } else {
                let (round, owner) = div_rem(word / WARP, launch.ranks);
                (1 << owner, fused.calls[1].first_word + round * WARP + (word & (WARP - 1)))
            };
            visit(Item { call, index, owners, line })?;
        }
    }
    Ok(())
}

/// The quotient and the remainder, with no check that could trap.
#[inline(always)]
fn div_rem(row: u32, ranks: u32) -> (u32, u32) {
    let round = row.checked_div(ranks).unwrap_or(0);
    (round, row - round * ranks)
}
