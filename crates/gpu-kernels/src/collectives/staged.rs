// SPDX-License-Identifier: Apache-2.0
//! Staged: the direct schedule, pipelined through scratch. Each step scatters one tile of every
//! slice, reduces the tile before, and gathers the one before that.

use super::{buffers, tile_of};
use crate::channel::{rank_after, Leg, Staging};
use crate::reduce::{copy, reduce_copy, Crew, Places, Workers};
use crate::sync::{Aborted, Block};

#[inline(always)]
pub(super) unsafe fn all_reduce(block: &Block, mut staging: Staging) -> Result<(), Aborted> {
    let (launch, whole) = (block.launch, Crew::block(block.thread));
    let ((input, output), rank) = (buffers(launch), launch.rank);
    let stride = u64::from(block.thread.blocks()) * launch.tile;
    let tile = |buffer, owner, at| tile_of(launch, buffer, owner, at);

    let mut to_scatter = u64::from(block.index()) * launch.tile;
    let (mut to_reduce, mut to_gather) = (None, None);
    loop {
        if let Some(at) = to_reduce {
            let (own, result) = (tile(input, rank, at), tile(output, rank, at));
            let from = |peer| if peer == rank { own.address } else { staging.from(Leg::First, peer) };
            let to = |peer| if peer == rank { result.address } else { staging.to(Leg::Second, peer) };
            reduce_copy(block, Workers::Block, own.bytes, Places(launch.ranks, from), Places(launch.ranks, to))?;
        }
        let (crew, hops) = whole.divide(launch.ranks - 1);
        for peer in hops.map(|hop| rank_after(rank, hop + 1, launch.ranks)) {
            let part = tile(input, peer, to_scatter);
            if part.bytes > 0 {
                copy(crew, part.bytes, part.address, staging.to(Leg::First, peer));
            }
            if let Some(at) = to_gather {
                let part = tile(output, peer, at);
                copy(crew, part.bytes, staging.from(Leg::Second, peer), part.address);
            }
        }
        block.verify()?;

        (to_gather, to_reduce) = (to_reduce, (to_scatter < launch.slice).then_some(to_scatter));
        if to_gather.is_none() && to_reduce.is_none() {
            return Ok(());
        }
        to_scatter += stride;
        staging.end_step()?;
    }
}
