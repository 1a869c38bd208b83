// SPDX-License-Identifier: Apache-2.0
//! Direct: each owner reads its piece from its sources' inputs, and writes to its destinations' outputs.

use super::Pieces;
use crate::arch::Strided;
use crate::call::{Barrier, Block};
use crate::channel::{rank_after, PeerBuffers};
use crate::reduce::{copy_dynamic, reduce_copy, Crew, Places, RedOp, Workers};
use crate::sync::Aborted;

/// Every rank is an owner here.
#[inline(always)]
pub(crate) unsafe fn run(block: &Block, buffers: PeerBuffers, mut barrier: Barrier) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::of(block.launch));
    let (rank, ranks) = (launch.rank, launch.ranks);
    if launch.flow.concatenates {
        // Sources write rather than owners read, since a link carries writes better.
        for hop in Strided::below(ranks) {
            let owner = rank_after(rank, hop, ranks);
            let (from, to) =
                (launch.input + pieces.input_offset(owner), buffers.output(owner) + pieces.output_offset(rank));
            let crew = Crew::grid_by_warps(block.thread).turned(hop, ranks);
            copy_dynamic(crew, launch.scratch().work_counter(hop).address(), launch.flow.piece, from, to);
        }
    } else {
        let (sources, destinations) = (launch.flow.sources, launch.flow.destinations);
        let input = |index| buffers.input(pieces.member(sources, index, rank)) + pieces.input_offset(rank);
        let output = |index| buffers.output(pieces.member(destinations, index, rank)) + pieces.output_offset(rank);
        let (inputs, outputs) = (Places(pieces.size_of(sources), input), Places(pieces.size_of(destinations), output));
        let workers = Workers::Grid(launch.scratch().work_counter(0));
        reduce_copy(block, workers, RedOp::whole(launch), pieces.bytes(rank), inputs, outputs)?;
    }
    barrier.sync()?;
    buffers.confirm()
}
