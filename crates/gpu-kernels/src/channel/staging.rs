// SPDX-License-Identifier: Apache-2.0
//! Scratch slots between every pair of ranks, for buffers that peers cannot address.

use super::{rank_after, Phase};
use crate::abi::{Collective, RankSet};
use crate::arch::{Address, READS_PEERS};
use crate::call::{Barrier, Block};

/// The slots of one step of a pipeline whose steps end at barriers. What a block writes in one step, its peer reads in
/// the next or the one after, while other sets of slots are filled. The sets follow the count of barriers, which runs
/// on from call to call, so a quick rank's next call cannot overwrite what a slow one is reading.
#[derive(Clone, Copy)]
pub(crate) struct Staging<'a> {
    block: &'a Block<'a>,
    /// The low bits of that count.
    epoch: u32,
}

impl<'a> Staging<'a> {
    /// For the step that ends when the block next arrives at `barrier`.
    #[inline(always)]
    pub(crate) fn before(block: &'a Block<'a>, barrier: &Barrier) -> Staging<'a> {
        Staging { block, epoch: barrier.epoch() as u32 }
    }

    /// Where this step's tile for `peer` goes.
    #[inline(always)]
    pub(crate) fn to(&self, phase: Phase, peer: u32) -> Address {
        self.slot(peer, self.epoch, phase, self.block.launch.rank)
    }

    /// Where `peer` put the tile that this step reads.
    #[inline(always)]
    pub(crate) fn from(&self, phase: Phase, peer: u32) -> Address {
        let launch = self.block.launch;
        self.slot(launch.rank, self.epoch.wrapping_sub(launch.flow.lag.into()), phase, peer)
    }

    /// Whether results go back in their inputs' slots, which must then be emptied before they are refilled.
    /// An all-reduce does that on the CPU, in blocks of one thread. A core pays dearly to write a line that another has only read, and little if that one has written it.
    #[inline(always)]
    pub(crate) fn reuses_slots(&self) -> bool {
        READS_PEERS
            && self.block.thread.block_size() == 1
            && self.block.launch.signature.collective == Collective::AllReduce
            && !self.block.launch.is_through_host()
    }

    /// Whether a result for all ranks is written once, to the slot of the rank after its owner, where the others read it
    /// too. In host memory that is as near to them as their own, and every write saved is a crossing of PCIe. No slot is
    /// refilled too soon, since its writer waits for all ranks at each barrier.
    #[inline(always)]
    pub(crate) fn shares_results(&self) -> bool {
        self.block.launch.is_through_host() && self.block.launch.flow.destinations == RankSet::All
    }

    /// A flow with one phase takes the first, so that its tiles can fill the slots of both.
    #[inline(always)]
    fn result_phase(&self) -> Phase {
        if self.block.launch.flow.has_one_phase() {
            Phase::First
        } else {
            Phase::Second
        }
    }

    /// Where this step's result for `peer` goes.
    #[inline(always)]
    pub(crate) fn result_to(&self, peer: u32) -> Address {
        if self.reuses_slots() {
            self.from(Phase::First, peer)
        } else {
            self.to(self.result_phase(), peer)
        }
    }

    /// Where `peer` put the result that this step collects.
    #[inline(always)]
    pub(crate) fn result_from(&self, peer: u32) -> Address {
        if self.reuses_slots() {
            self.to(Phase::First, peer)
        } else if self.shares_results() {
            let launch = self.block.launch;
            let epoch = self.epoch.wrapping_sub(launch.flow.lag.into());
            self.slot(rank_after(peer, 1, launch.ranks), epoch, self.result_phase(), peer)
        } else {
            self.from(self.result_phase(), peer)
        }
    }

    #[inline(always)]
    fn slot(&self, owner: u32, epoch: u32, phase: Phase, sender: u32) -> Address {
        let launch = self.block.launch;
        let staging_depth = u32::from(launch.layout.staging_depth);
        let row = self.block.index() * staging_depth + (epoch & (staging_depth - 1));
        let pair = row * (launch.ranks - 1) + (sender - u32::from(sender > owner));
        launch.scratch_of(owner).slot(launch.layout.staging, pair * 2 + phase as u32)
    }
}
