// SPDX-License-Identifier: Apache-2.0
//! How tiles pass between a host's ranks and its gateways.
//!
//! Ranks stage their inputs at the gateways, which stage the results back. On windows a host is *hybrid*: its gateways read
//! the inputs and write the outputs themselves. Other hosts cannot tell, so each decides for itself.

use super::lines;
use super::tiles::{Cell, Tiles};
use crate::abi::{Hold, RankSet, Step};
use crate::algorithms::Pieces;
use crate::arch::{self, Address};
use crate::call::{Barrier, Block};
use crate::channel::{PeerBuffers, Phase, Staging};
use crate::reduce::{copy_tile, Crew};
use crate::sync::Aborted;

/// Cells up to this size are copied by a thread each, as a warp would have little to do for a cell and too many of them.
const TINY_CELL: u64 = 64;

pub(super) struct WithinHost<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) tiles: Tiles<'a>,
    pub(super) barrier: Barrier<'a>,
    pub(super) is_hybrid: bool,
}

/// Inputs are staged in the first phase, and outputs in the second.
#[inline(always)]
fn is_input(phase: Phase) -> bool {
    matches!(phase, Phase::First)
}

impl<'a> WithinHost<'a> {
    #[inline(always)]
    fn set(&self, phase: Phase) -> RankSet {
        let flow = &self.block.launch.flow;
        if is_input(phase) {
            flow.sources
        } else {
            flow.destinations
        }
    }

    /// Whether any tile goes from one rank's scratch or buffer to another's, so that a barrier must follow.
    #[inline(always)]
    pub(super) fn is_staged(&self, phase: Phase) -> bool {
        let launch = self.block.launch;
        let stays = (self.set(phase) == RankSet::Own) & (launch.ranks == launch.network.rails);
        (launch.ranks > 1) & !self.is_hybrid & !stays
    }

    /// Whether every rank has all the cells of `step` side by side in scratch, so that a gateway takes them at once.
    #[inline(always)]
    pub(super) fn is_packed(&self, phase: Phase, step: &Step) -> bool {
        (self.tiles.cells_of(step).1 > 1) & (self.set(phase) == RankSet::All) & !self.is_hybrid
    }

    #[inline(always)]
    pub(super) fn hold(&self, hold: u8) -> Address {
        self.block.launch.hold(hold, self.block.index())
    }

    /// Where this round's tile for `peer` goes.
    #[inline(always)]
    fn to(&self, phase: Phase, peer: u32) -> Address {
        match self.block.launch.is_in_lines() {
            false => Staging::before(self.block, &self.barrier).to(phase, peer),
            true => lines::to(self.block, peer),
        }
    }

    /// Where the tile is that `peer` staged before the last meeting.
    #[inline(always)]
    fn from(&self, phase: Phase, peer: u32) -> Address {
        match self.block.launch.is_in_lines() {
            false => Staging::before(self.block, &self.barrier).from(phase, peer),
            true => lines::from(self.block, peer),
        }
    }

    /// Ends a round, and puts what it has staged in view. A call that goes in lines has one such round in each `phase`.
    ///
    /// # Safety
    /// The launch is sound.
    #[inline(always)]
    pub(super) unsafe fn meet(&mut self, phase: Phase) -> Result<(), Aborted> {
        match self.block.launch.is_in_lines() {
            false => self.barrier.sync(),
            true => lines::exchange(self.block, phase),
        }
    }

    /// How many of this host's ranks give a cell, or get it.
    #[inline(always)]
    pub(super) fn count(&self, phase: Phase) -> u32 {
        if self.set(phase) == RankSet::All {
            self.block.launch.ranks
        } else {
            1
        }
    }

    /// Where a gateway finds one of those inputs, or leaves one of those outputs. The `cell` is at `offset` in its tile.
    ///
    /// # Safety
    /// The cell is not empty, unless the step is packed. If the host is hybrid, the block has its lease.
    #[inline(always)]
    pub(super) unsafe fn place(&self, phase: Phase, index: u32, cell: Cell, offset: u64, is_packed: bool) -> Address {
        let (launch, pieces) = (self.block.launch, Pieces::across_hosts(self.block.launch));
        let rank = match self.set(phase) {
            RankSet::All => index,
            set => launch.network.table.index_in(launch.network.host, pieces.member(set, 0, cell.owner)),
        };
        if rank != launch.rank && !self.is_hybrid {
            return offset + if is_input(phase) { self.from(phase, rank) } else { self.to(phase, rank) };
        }
        if is_packed {
            return self.hold(Hold::PACKED) + offset;
        }
        let (is_own, peers) = (rank == launch.rank, PeerBuffers::granted(self.block));
        cell.at
            + match is_input(phase) {
                true => pieces.input_offset(cell.owner) + if is_own { launch.input } else { peers.input(rank) },
                false => pieces.output_offset(cell.owner) + if is_own { launch.output } else { peers.output(rank) },
            }
    }

    /// Copies this rank's inputs to the gateways, or their results to its output.
    ///
    /// # Safety
    /// The launch is sound. Results were staged before the host's last barrier.
    #[inline(always)]
    pub(super) unsafe fn stage(&self, phase: Phase, step: &Step, tile: u64) -> Result<(), Aborted> {
        let (launch, pieces) = (self.block.launch, Pieces::across_hosts(self.block.launch));
        let ((first, cells), is_packed) = (self.tiles.cells_of(step), self.is_packed(phase, step));
        if !self.is_staged(phase) && !is_packed {
            return Ok(());
        }
        // A thread that has given up must not leave its warp waiting for it in a copy, and the hold may still be in use.
        self.block.sync()?;
        let (crew, jobs) = (Crew::block(self.block.thread), launch.network.rails * cells);
        let is_tiny = launch.tile <= TINY_CELL;
        let (crew, jobs) = if is_tiny { (crew, self.block.share_of(jobs)) } else { crew.divide(jobs) };
        for job in jobs {
            let index = job.checked_div(launch.network.rails).unwrap_or(0);
            let rail = job - index * launch.network.rails;
            let Cell { owner, at, bytes } = self.tiles.cell(tile, rail, first + index);
            let own = if is_input(phase) { pieces.given(owner, at) } else { pieces.result(owner, at) };
            if bytes.min(own.bytes) == 0 || rail == launch.rank && !is_packed {
                continue;
            }
            let slot = u64::from(first + index) * launch.tile
                + match (rail == launch.rank, is_input(phase)) {
                    (true, _) => self.hold(Hold::PACKED),
                    (false, true) => self.to(phase, rail),
                    (false, false) => self.from(phase, rail),
                };
            let (from, to) = if is_input(phase) { (own.address, slot) } else { (slot, own.address) };
            if is_tiny {
                copy_alone(bytes as u32, from, to);
            } else {
                copy_tile(crew, bytes, from, to);
            }
        }
        Ok(())
    }
}

/// # Safety
/// Both buffers are mapped and apart, and only this thread accesses `to`.
#[inline(always)]
unsafe fn copy_alone(bytes: u32, from: Address, to: Address) {
    let unit = 1 << ((from | to) as u32 | bytes | 8).trailing_zeros();
    for at in arch::Strided::new(0, unit, bytes).map(u64::from) {
        arch::store(to + at, unit.into(), arch::load(from + at, unit.into()));
    }
}
