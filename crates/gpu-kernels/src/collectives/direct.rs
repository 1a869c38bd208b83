// SPDX-License-Identifier: Apache-2.0
//! Direct: each rank reduces one slice of every rank's input, and writes it to every rank's output.

use crate::channel::PeerBuffers;
use crate::reduce::{reduce_copy, Places, Workers};
use crate::sync::{Aborted, Barrier, Block};

#[inline(always)]
pub(super) unsafe fn all_reduce(block: &Block, buffers: PeerBuffers, mut barrier: Barrier) -> Result<(), Aborted> {
    let launch = block.launch;
    let start = u64::from(launch.rank) * launch.slice;
    let bytes = launch.bytes.saturating_sub(start).min(launch.slice);
    let inputs = Places(launch.ranks, |rank| buffers.input(rank) + start);
    let outputs = Places(launch.ranks, |rank| buffers.output(rank) + start);
    reduce_copy(block, Workers::Grid, bytes, inputs, outputs)?;
    barrier.meet()
}
