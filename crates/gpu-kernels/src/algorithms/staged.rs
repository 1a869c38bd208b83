// SPDX-License-Identifier: Apache-2.0
//! Staged: the direct schedule, pipelined through scratch.

use super::{Pieces, Step};
use crate::call::{Barrier, Block};
use crate::channel::rank_after;
use crate::reduce::{copy_tile, reduce_copy, Crew, Places, RedOp, Workers};
use crate::sync::{Aborted, SharedTable};

// The entries of `SharedTable::Steps`.
const NUMBER: u32 = 0;
const EPOCH: u32 = 1;

#[inline(always)]
pub(super) unsafe fn run(block: &Block, barrier: Barrier) -> Result<(), Aborted> {
    let Block { thread, launch, .. } = *block;
    let mut epoch = barrier.epoch();
    let mut number = 0;
    Step::begin(block)?;
    loop {
        let step = Step::new(block, &Barrier::after(block, epoch), number);
        if let Some(at) = step.reduced() {
            // A reduction leaves no registers for these. It begins with a barrier, and the step ends with one.
            if thread.index() == 0 {
                SharedTable::Steps.set(thread, NUMBER, number);
                SharedTable::Steps.set(thread, EPOCH, epoch);
            }
            reduce_tile(block, &step, at)?;
            number = SharedTable::Steps.get(thread, NUMBER);
            epoch = SharedTable::Steps.get(thread, EPOCH);
        }
        let mut barrier = Barrier::after(block, epoch);
        let step = Step::new(block, &barrier, number);
        let (crew, hops) = Crew::block(thread).divide(launch.ranks - 1 + u32::from(launch.flow.concatenates));
        for peer in hops.map(|hop| rank_after(launch.rank, hop + 1, launch.ranks)) {
            let send = || {
                let (from, to) = step.sent(peer);
                if from.bytes > 0 {
                    copy_tile(crew, from.bytes, from.address, to);
                }
            };
            if !step.reuses_slots() {
                send();
            }
            let (from, to) = step.collected(peer);
            if to.bytes > 0 && from != to.address {
                copy_tile(crew, to.bytes, from, to.address);
            }
            if step.reuses_slots() {
                send();
            }
        }
        if !step.end(&mut barrier)? {
            return Ok(());
        }
        number += 1;
        epoch = barrier.epoch();
    }
}

#[inline(always)]
unsafe fn reduce_tile(block: &Block, step: &Step, at: u64) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::of(block.launch));
    let (rank, sources, destinations) = (launch.rank, launch.flow.sources, launch.flow.destinations);
    let from = Places(pieces.size_of(sources), |index| step.given_by(pieces.member(sources, index, rank), at));
    let count = if step.shares_results() { launch.ranks.min(2) } else { pieces.size_of(destinations) };
    let to = Places(count, |index| {
        let index = if step.shares_results() { rank_after(rank, index, launch.ranks) } else { index };
        step.result_for(pieces.member(destinations, index, rank), at)
    });
    reduce_copy(block, Workers::Block, RedOp::whole(launch), pieces.tile_bytes(rank, at), from, to)
}
