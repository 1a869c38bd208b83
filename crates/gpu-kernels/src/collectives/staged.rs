// SPDX-License-Identifier: Apache-2.0
//! Staged: the direct schedule, pipelined through scratch. In each step sources send one tile of
//! every piece, owners work on the tile before, and destinations collect the one before that.

use super::Pieces;
use crate::abi::Party;
use crate::channel::{rank_after, Leg, Staging};
use crate::reduce::{copy, reduce_copy, Crew, Places, Recipe, Span, Workers};
use crate::sync::{Aborted, Block};

#[inline(always)]
pub(super) unsafe fn run(block: &Block, mut staging: Staging) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::of(block.launch));
    let mut step = 0u64;
    loop {
        let tile_from = |steps_ago: u64| {
            let tile = step.checked_sub(steps_ago)? * u64::from(block.thread.blocks()) + u64::from(block.index());
            Some(tile * launch.tile).filter(|&at| at < launch.flow.piece)
        };
        if let Some(at) = tile_from(1).filter(|_| !launch.flow.places) {
            reduce_tile(block, &staging, at)?;
        }
        let (crew, hops) = Crew::block(block.thread).divide(launch.ranks - 1 + u32::from(launch.flow.places));
        for peer in hops.map(|hop| rank_after(launch.rank, hop + 1, launch.ranks)) {
            let send = || {
                let sent =
                    tile_from(0).filter(|_| peer != launch.rank).map_or(Span::EMPTY, |at| pieces.given(peer, at));
                if sent.bytes > 0 {
                    copy(crew, sent.bytes, sent.address, staging.to(Leg::First, peer));
                }
            };
            if !staging.hands_back() {
                send();
            }
            let (from, to) = match (launch.flow.places, tile_from(if launch.flow.places { 1 } else { 2 })) {
                (_, None) => (0, Span::EMPTY),
                (false, Some(at)) => (staging.result_from(peer), pieces.result(peer, at)),
                (true, Some(at)) if peer == launch.rank => (pieces.given(peer, at).address, pieces.placed(peer, at)),
                (true, Some(at)) => (staging.from(Leg::First, peer), pieces.placed(peer, at)),
            };
            if to.bytes > 0 {
                copy(crew, to.bytes, from, to.address);
            }
            if staging.hands_back() {
                send();
            }
        }
        block.verify()?;

        if tile_from(0).is_none() && (launch.flow.destinations == Party::Own || tile_from(1).is_none()) {
            return Ok(());
        }
        staging.end_step()?;
        step += 1;
    }
}

#[inline(always)]
unsafe fn reduce_tile(block: &Block, staging: &Staging, at: u64) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::of(block.launch));
    let (rank, sources, destinations) = (launch.rank, launch.flow.sources, launch.flow.destinations);
    let from = |index| match pieces.member(sources, index, rank) {
        source if source == rank => launch.input + pieces.input_offset(rank) + at,
        source => staging.from(Leg::First, source),
    };
    let to = |index| match pieces.member(destinations, index, rank) {
        destination if destination == rank => launch.output + pieces.output_offset(rank) + at,
        destination => staging.result_to(destination),
    };
    let (from, to) = (Places(pieces.size_of(sources), from), Places(pieces.size_of(destinations), to));
    reduce_copy(block, Workers::Block, Recipe::whole(launch), pieces.tile_bytes(rank, at), from, to)
}
