// SPDX-License-Identifier: Apache-2.0
//! Ring: a tile goes round to its owner, being reduced on the way, and then on round to be handed
//! out. A flow with one source skips the first lap, and one with one destination the second. If
//! the root is the only owner, the ring is a chain.

use super::Pieces;
use crate::abi::Party;
use crate::arch::Strided;
use crate::channel::{rank_after, Hop, Pipe};
use crate::sync::{Aborted, Block};

#[inline(always)]
pub(super) unsafe fn run(block: &Block, mut pipe: impl Pipe) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces(block.launch));
    block.post_header();
    // At this step a tile is at its owner.
    let home = || launch.ranks - 1;
    let first = || if launch.flow.sources == Party::All { 0 } else { home() };
    let last = || if launch.flow.destinations == Party::All { 2 * home() } else { home() };
    let mut at = u64::from(block.index()) * launch.tile;
    while at < launch.flow.piece {
        for step in Strided::new(first(), 1, last() + 1) {
            let places_ahead = if step <= home() { home() - step } else { launch.ranks + home() - step };
            let owner = launch.ring.rank_at(rank_after(launch.ring.position, places_ahead, launch.ranks));
            if !pieces.owns(owner) {
                continue;
            }
            let hop = Hop {
                receives: step > first(),
                input: (step <= home()).then_some(launch.input + pieces.input_offset(owner) + at),
                sends: step < last(),
                output: (step >= home()).then_some(launch.output + pieces.output_offset(owner) + at),
                bytes: pieces.tile_bytes(owner, at),
            };
            if hop.receives || hop.output.is_some() {
                block.verify()?;
            }
            pipe.hop(hop)?;
        }
        at += u64::from(block.thread.blocks()) * launch.tile;
    }
    block.verify()
}
