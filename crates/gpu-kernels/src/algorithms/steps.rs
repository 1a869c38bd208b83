// SPDX-License-Identifier: Apache-2.0
//! A block's way through a staged call. In each step sources send one tile of every piece, owners work on
//! an earlier tile, and destinations collect a still earlier one. The flow's `lag` says how many steps lie between them.

use super::Pieces;
use crate::abi::RankSet;
use crate::arch::Address;
use crate::call::{Barrier, Block};
use crate::channel::{Phase, Staging};
use crate::reduce::Span;
use crate::sync::Aborted;

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    block: &'a Block<'a>,
    staging: Staging<'a>,
    number: u64,
}

impl<'a> Step<'a> {
    /// Comes before the first step. If that writes to the output, this verifies the call.
    #[inline(always)]
    pub(super) fn begin(block: &Block) -> Result<(), Aborted> {
        if block.launch.flow.sources == RankSet::Own {
            block.verify()?;
        }
        Ok(())
    }

    /// The step of that `number`, from 0, which ends when the block next arrives at `barrier`.
    #[inline(always)]
    pub(super) fn new(block: &'a Block<'a>, barrier: &Barrier, number: u64) -> Step<'a> {
        Step { block, staging: Staging::before(block, barrier), number }
    }

    /// How many steps a tile takes to reach its owner.
    #[inline(always)]
    fn first_phase(&self) -> u64 {
        let flow = &self.block.launch.flow;
        u64::from(if flow.sources == RankSet::Own { 0 } else { flow.lag })
    }

    /// How many it takes to reach its destinations.
    #[inline(always)]
    fn both_phases(&self) -> u64 {
        let flow = &self.block.launch.flow;
        self.first_phase() + u64::from(if flow.destinations == RankSet::Own { 0 } else { flow.lag })
    }

    /// Where in a piece the tile begins that set out so many steps ago, if one did.
    #[inline(always)]
    fn tile_from(&self, steps_ago: u64) -> Option<u64> {
        let (block, launch) = (self.block, self.block.launch);
        let tile = self.number.checked_sub(steps_ago)? * u64::from(block.thread.blocks()) + u64::from(block.index());
        Some(tile * launch.tile).filter(|&at| at < launch.flow.piece)
    }

    /// Whether a slot must be collected from before it is sent to.
    #[inline(always)]
    pub(super) fn reuses_slots(&self) -> bool {
        self.staging.reuses_slots()
    }

    /// Whether a result is written only for this rank and for the next.
    #[inline(always)]
    pub(super) fn shares_results(&self) -> bool {
        self.staging.shares_results()
    }

    /// What this step sends to `peer`, and where to.
    #[inline(always)]
    pub(super) fn sent(&self, peer: u32) -> (Span, Address) {
        let (launch, pieces) = (self.block.launch, Pieces::of(self.block.launch));
        let tile = self.tile_from(0).filter(|_| peer != launch.rank).map_or(Span::EMPTY, |at| pieces.given(peer, at));
        (tile, self.staging.to(Phase::First, peer))
    }

    /// Where this step collects from `peer`, and what that fills. Only a flow that concatenates has this rank among its peers.
    #[inline(always)]
    pub(super) fn collected(&self, peer: u32) -> (Address, Span) {
        let (launch, pieces) = (self.block.launch, Pieces::of(self.block.launch));
        match (launch.flow.concatenates, self.tile_from(self.both_phases())) {
            (_, None) => (0, Span::EMPTY),
            (false, Some(at)) => (self.staging.result_from(peer), pieces.result(peer, at)),
            (true, Some(at)) if peer == launch.rank => (pieces.given(peer, at).address, pieces.placed(peer, at)),
            (true, Some(at)) => (self.staging.from(Phase::First, peer), pieces.placed(peer, at)),
        }
    }

    /// Where in this rank's piece the tile begins that this step reduces, if there is one.
    #[inline(always)]
    pub(super) fn reduced(&self) -> Option<u64> {
        self.tile_from(self.first_phase()).filter(|_| !self.block.launch.flow.concatenates)
    }

    /// Where that tile is, as `source` gave it.
    #[inline(always)]
    pub(super) fn given_by(&self, source: u32, at: u64) -> Address {
        match source == self.block.launch.rank {
            true => Pieces::of(self.block.launch).input(source) + at,
            false => self.staging.from(Phase::First, source),
        }
    }

    /// Where its result goes, for `destination`.
    #[inline(always)]
    pub(super) fn result_for(&self, destination: u32, at: u64) -> Address {
        match destination == self.block.launch.rank {
            true => Pieces::of(self.block.launch).output(destination) + at,
            false => self.staging.result_to(destination),
        }
    }

    /// Ends this step, and tells whether there is another. The first ends with the call verified.
    ///
    /// With a lag of 2 the block waits only for the peers' step before, whose flags have had this step in which to come. It
    /// goes on while its first threads make their fence.
    #[inline(always)]
    pub(super) fn end(&self, barrier: &mut Barrier) -> Result<bool, Aborted> {
        self.block.verify()?;
        let is_pipelined = self.block.launch.flow.lag > 1;
        if is_pipelined {
            barrier.wait_in_part()?;
        }
        let oldest_on_its_way = (self.both_phases() - 1).min(self.number);
        if self.tile_from(oldest_on_its_way).is_none() {
            return Ok(false);
        }
        barrier.arrive()?;
        if !is_pipelined {
            barrier.wait()?;
        }
        Ok(true)
    }
}
