// SPDX-License-Identifier: Apache-2.0
//! Ring: a tile goes round once to be reduced, and once more to be handed out.

use super::{buffers, tile_of};
use crate::arch::Strided;
use crate::channel::{Hop, Pipe};
use crate::sync::{Aborted, Block};

#[inline(always)]
pub(super) unsafe fn all_reduce(block: &Block, mut pipe: impl Pipe) -> Result<(), Aborted> {
    block.post_header();
    let (launch, ranks) = (block.launch, block.launch.ranks);
    let mut at = u64::from(block.index()) * launch.tile;
    while at < launch.slice {
        // The sum of slice `s` starts at position `s + 1`, and is complete at position `s`.
        let mut slice = launch.ring.position;
        for step in Strided::below(2 * ranks - 1) {
            slice = if slice == 0 { ranks - 1 } else { slice - 1 };
            let (input, output) = buffers(launch);
            let (own, result) = (tile_of(launch, input, slice, at), tile_of(launch, output, slice, at));
            let hop = Hop {
                receives: step > 0,
                input: (step < ranks).then_some(own.address),
                sends: step < 2 * ranks - 2,
                output: (step >= ranks - 1).then_some(result.address),
                bytes: own.bytes,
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
