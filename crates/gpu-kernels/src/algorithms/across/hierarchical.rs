// SPDX-License-Identifier: Apache-2.0
//! Hierarchical: a ring of hosts on each rail. At each hop a host's ranks stage their tiles at its
//! gateways, which reduce them, use the network, and stage the results back.
//!
//! Between two hosts an all-reduce is a *swap*: each gateway sends its host's sum and adds the other's
//! to it. That moves no more bytes than the ring, in one exchange.
//!
//! On windows a host is *hybrid*: its gateways read the inputs and write the outputs themselves. Other
//! hosts cannot tell, so each decides for itself.

use super::HeadStart;
use crate::abi::{RankSet, Schedule};
use crate::algorithms::ring_order::{self, RingSchedule, Step};
use crate::algorithms::Pieces;
use crate::arch::Strided;
use crate::call::{Barrier, Block};
use crate::channel::{between_wires, rank_after, PeerBuffers, Phase, Staging, Wire, LEAD};
use crate::reduce::{copy, reduce_copy, Crew, Places, RedOp, RingStep, Span, Workers};
use crate::sync::Aborted;

struct Rails<'a, 'b> {
    block: &'a Block<'a>,
    start: &'b mut HeadStart<'a>,
    barrier: Barrier<'a>,
    /// In a swap, the tiles that have been sent and still await the other host's.
    unanswered: u32,
    is_hybrid: bool,
}

#[inline(always)]
pub(super) unsafe fn run<'a>(block: &'a Block<'a>, start: &mut HeadStart<'a>, is_hybrid: bool) -> Result<(), Aborted> {
    let mut rails = Rails { block, start, barrier: Barrier::new(block), unanswered: 0, is_hybrid };
    ring_order::run(block, &mut rails)?;
    if is_hybrid {
        rails.barrier.sync()?;
        PeerBuffers::granted(block).confirm()?;
    }
    Ok(())
}

impl RingSchedule for Rails<'_, '_> {
    const DEPTH: u32 = LEAD;

    #[inline(always)]
    fn stops(&self) -> u32 {
        self.block.launch.network.table.hosts
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.block.launch.network.host
    }

    #[inline(always)]
    fn counter(&self) -> u32 {
        if self.swaps() {
            1
        } else {
            self.block.launch.network.owners_per_rail
        }
    }

    #[inline(always)]
    fn has_second_pass(&self, block: &Block) -> bool {
        block.launch.flow.destinations == RankSet::All && !self.swaps()
    }

    #[inline(always)]
    unsafe fn hop(&mut self, step: Step) -> Result<(), Aborted> {
        let launch = self.block.launch;
        if Strided::below(launch.network.rails).all(|rail| self.tile(step, rail).1 == 0) {
            return Ok(());
        }
        self.start.allow(step)?;
        let step = Step { adds: step.adds && !(self.swaps() && step.receives), ..step };
        let stages = launch.ranks > 1 && !self.is_hybrid;
        if step.adds && stages {
            // A thread that gave up in the last hop must not leave its warp waiting for it in a copy.
            self.block.sync()?;
            self.stage(step, Phase::First);
            self.barrier.sync()?;
        }
        if launch.rank < launch.network.rails {
            self.relay(step)?;
        }
        if step.delivers && stages {
            self.barrier.sync()?;
            self.stage(step, Phase::Second);
        }
        Ok(())
    }
}

impl<'a> Rails<'a, '_> {
    #[inline(always)]
    fn staging(&self) -> Staging<'a> {
        Staging::before(self.block, &self.barrier)
    }

    #[inline(always)]
    fn swaps(&self) -> bool {
        self.block.launch.signature.schedule == Schedule::Swap
    }

    /// The owner of what `rail` carries in this step, and its size. A swap has a piece for each rail.
    #[inline(always)]
    fn tile(&self, step: Step, rail: u32) -> (u32, u64) {
        let network = &self.block.launch.network;
        let index = step.turn * network.rails + rail;
        if index >= network.table.size_of(step.home) {
            return (0, 0);
        }
        let owner = if self.swaps() { rail } else { network.table.member(step.home, index) };
        (owner, Pieces::across_hosts(self.block.launch).tile_bytes(owner, step.at))
    }

    /// Copies this rank's inputs to the other gateways, or their results to its output.
    #[inline(always)]
    unsafe fn stage(&self, step: Step, phase: Phase) {
        let (launch, pieces) = (self.block.launch, Pieces::across_hosts(self.block.launch));
        let (crew, rails) = Crew::block(self.block.thread).divide(launch.network.rails);
        for rail in rails.filter(|&rail| rail != launch.rank) {
            let (owner, bytes) = self.tile(step, rail);
            let (from, to, Span { bytes: own_bytes, .. }) = match phase {
                Phase::First => {
                    (pieces.input(owner) + step.at, self.staging().to(phase, rail), pieces.given(owner, step.at))
                }
                Phase::Second => {
                    (self.staging().from(phase, rail), pieces.output(owner) + step.at, pieces.result(owner, step.at))
                }
            };
            if bytes.min(own_bytes) > 0 {
                copy(crew, bytes, from, to);
            }
        }
    }

    #[inline(always)]
    fn red_op(&self, step: Step) -> RedOp {
        let (launch, table) = (self.block.launch, self.block.launch.network.table);
        if self.swaps() && step.receives {
            return RedOp::of_two_partials(launch, table.size_of(0), table.size_of(1));
        }
        // A tile sets out from the host after its owner's, and has every rank's input when it comes back there.
        let origin = table.first_index(rank_after(step.home, 1, table.hosts));
        let here = table.first_index(launch.network.host);
        let between = if here > origin { here - origin } else { here + table.ranks - origin };
        let (earlier, inputs) = (if step.receives { between } else { 0 }, if step.adds { launch.ranks } else { 0 });
        RedOp::at_ring_step(launch, RingStep { earlier, inputs, first_rank: 0, finishes: step.delivers })
    }

    /// A gateway's hop along its rail.
    #[inline(always)]
    unsafe fn relay(&mut self, step: Step) -> Result<(), Aborted> {
        let (block, launch, pieces) = (self.block, self.block.launch, Pieces::across_hosts(self.block.launch));
        let ((owner, bytes), wire) = (self.tile(step, launch.rank), |end| Wire::on_rail(launch, block.index(), end));
        if bytes == 0 {
            return Ok(());
        }
        // A set is all of this host, or else the owner, which is then on it.
        let size_of = |set, wanted: bool| u32::from(wanted) * if set == RankSet::All { launch.ranks } else { 1 };
        let member =
            |set, index| if set == RankSet::All { index } else { step.turn * launch.network.rails + launch.rank };
        let (sources, destinations, ends_swap) =
            (launch.flow.sources, launch.flow.destinations, self.swaps() && step.receives);
        let buffers = PeerBuffers::granted(block);

        let from = |index: u32| match index.checked_sub(step.receives.into()) {
            // Both hosts add the two sums in the same order.
            _ if ends_swap && index == launch.network.host => wire(false).earlier_slot(self.unanswered),
            Some(index) if !ends_swap => match member(sources, index) {
                source if source == launch.rank => pieces.input(owner) + step.at,
                source if self.is_hybrid => buffers.input(source) + pieces.input_offset(owner) + step.at,
                source => self.staging().from(Phase::First, source),
            },
            _ => wire(true).slot(),
        };
        let to = |index: u32| match index.checked_sub(step.sends.into()).map(|index| member(destinations, index)) {
            None => wire(false).slot(),
            Some(destination) if destination == launch.rank => pieces.output(owner) + step.at,
            Some(destination) if self.is_hybrid => buffers.output(destination) + pieces.output_offset(owner) + step.at,
            Some(destination) => self.staging().to(Phase::Second, destination),
        };
        let from = Places(u32::from(step.receives) + u32::from(ends_swap) + size_of(sources, step.adds), from);
        let to = Places(u32::from(step.sends) + size_of(destinations, step.delivers), to);
        between_wires(block, (step.receives, step.sends), bytes, wire, || {
            reduce_copy(block, Workers::Block, self.red_op(step), bytes, from, to)?;
            if self.is_hybrid && step.adds && step.sends {
                buffers.confirm_reads()?;
            }
            Ok(())
        })?;
        self.unanswered = self.unanswered.wrapping_add(step.sends.into()).wrapping_sub(step.receives.into());
        Ok(())
    }
}
