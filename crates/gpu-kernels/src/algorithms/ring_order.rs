// SPDX-License-Identifier: Apache-2.0
//! The order of steps round a ring of ranks.
//!
//! A tile goes round to its owner, being reduced on the way, and then on round to be handed out. A flow with one source
//! skips the first phase, and one with one destination the second. If the root is the only owner, the ring is a chain.

use crate::abi::RankSet;
use crate::arch::{opaque, Strided};
use crate::call::Block;
use crate::channel::{rank_after, DataPath};
use crate::sync::Aborted;

/// What one position of the ring does with one tile.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub(super) path: DataPath,
    /// The position of the tile's owner.
    pub(super) home: u32,
    /// Where the tile begins in its piece.
    pub(super) at: u64,
    /// How many positions it has been through.
    pub(super) earlier: u32,
}

pub(super) trait RingSchedule {
    /// The tiles that take a step together, so that a slow link is kept busy.
    const DEPTH: u32;

    /// How many positions the ring has.
    fn size(&self) -> u32;

    fn position(&self) -> u32;

    unsafe fn hop(&mut self, hop: Hop) -> Result<(), Aborted>;
}

/// A tile sets out at step `first`, is at its owner at step `home`, and stops at step `last`.
#[inline(always)]
fn data_path(step: u32, first: u32, home: u32, last: u32) -> DataPath {
    let path = match (step == first, step == last) {
        // The reduce-scatter phase.
        (true, _) if step < home => DataPath::SEND,
        _ if step < home => DataPath::RECV_REDUCE_SEND,
        // The all-gather phase.
        (_, false) if step > home => DataPath::RECV_COPY_SEND,
        _ if step > home => DataPath::RECV,
        // The owner, between the two, whichever of them the flow has.
        (false, false) => DataPath::RECV_REDUCE_COPY_SEND,
        (false, true) => DataPath::RECV_REDUCE_COPY,
        (true, false) => DataPath::COPY_SEND,
        (true, true) => DataPath::COPY,
    };
    path.opaque()
}

#[inline(always)]
pub(super) unsafe fn run<S: RingSchedule>(block: &Block, ring: &mut S) -> Result<(), Aborted> {
    let launch = block.launch;
    // Closures, since values that are kept across the loops take registers.
    let home = |ring: &S| ring.size() - 1;
    let first = |ring: &S| if launch.flow.sources == RankSet::All { 0 } else { home(ring) };
    let last = |ring: &S| if launch.flow.destinations == RankSet::All { 2 * home(ring) } else { home(ring) };
    let stride = || u64::from(block.thread.blocks()) * launch.tile;

    let mut start = u64::from(block.index()) * launch.tile;
    while start < launch.flow.piece {
        for step in Strided::new(first(ring), 1, last(ring) + 1) {
            let mut tile = 0;
            while tile == 0 || tile < S::DEPTH && start + u64::from(tile) * stride() < launch.flow.piece {
                let ahead = if step <= home(ring) { home(ring) - step } else { ring.size() + home(ring) - step };
                ring.hop(Hop {
                    path: data_path(step, first(ring), home(ring), last(ring)),
                    home: rank_after(ring.position(), ahead, ring.size()),
                    at: start + u64::from(tile) * stride(),
                    earlier: step - first(ring),
                })?;
                tile = if S::DEPTH == 1 { 1 } else { opaque(tile + 1) };
            }
        }
        start += u64::from(S::DEPTH) * stride();
    }
    Ok(())
}
