// SPDX-License-Identifier: Apache-2.0
//! Staged: the direct schedule, pipelined through scratch. Each step scatters one tile of every
//! slice, reduces the tile before, and gathers the one before that.

use super::{buffers, tile_of};
use crate::channel::{rank_after, Leg, Staging};
use crate::reduce::{copy, reduce_copy, Crew, Places, Workers};
use crate::sync::{Aborted, Block};

#[inline(always)]
pub(super) unsafe fn all_reduce(block: &Block, mut staging: Staging) -> Result<(), Aborted> {
    // The launch is read where it is used, since values kept across the loop cost registers.
    let launch = block.launch;
    let input = |owner, at| tile_of(launch, buffers(launch).0, owner, at);
    let output = |owner, at| tile_of(launch, buffers(launch).1, owner, at);
    let mut step = 0u64;
    loop {
        let tile_from = |steps_ago: u64| {
            let tile = step.checked_sub(steps_ago)? * u64::from(block.thread.blocks()) + u64::from(block.index());
            Some(tile * launch.tile).filter(|&at| at < launch.slice)
        };
        if let Some(at) = tile_from(1) {
            let (own, result) = (input(launch.rank, at), output(launch.rank, at));
            let from = |peer| if peer == launch.rank { own.address } else { staging.from(Leg::First, peer) };
            let to = |peer| if peer == launch.rank { result.address } else { staging.to(Leg::Second, peer) };
            reduce_copy(block, Workers::Block, own.bytes, Places(launch.ranks, from), Places(launch.ranks, to))?;
        }
        let (crew, hops) = Crew::block(block.thread).divide(launch.ranks - 1);
        for peer in hops.map(|hop| rank_after(launch.rank, hop + 1, launch.ranks)) {
            if let Some(part) = tile_from(0).map(|at| input(peer, at)) {
                copy(crew, part.bytes, part.address, staging.to(Leg::First, peer));
            }
            if let Some(part) = tile_from(2).map(|at| output(peer, at)) {
                copy(crew, part.bytes, staging.from(Leg::Second, peer), part.address);
            }
        }
        block.verify()?;

        if tile_from(0).is_none() && tile_from(1).is_none() {
            return Ok(());
        }
        staging.end_step()?;
        step += 1;
    }
}
