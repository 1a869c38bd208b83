// SPDX-License-Identifier: Apache-2.0
//! Hierarchical: a ring of hosts on each rail. At each hop a host's ranks stage their tiles at its
//! gateways, which reduce them, use the network, and stage the results back.
//!
//! Between two hosts an all-reduce is a *swap*: each gateway sends its host's sum and adds the other's
//! to it. That moves no more bytes than the ring, in one exchange.
//!
//! On windows a host is *hybrid*: its gateways read the inputs and write the outputs themselves. Other
//! hosts cannot tell, so each decides for itself.

use crate::abi::{RankSet, Schedule};
use crate::algorithms::ring_order::{self, Hop, RingSchedule};
use crate::algorithms::Pieces;
use crate::arch::{self, Strided};
use crate::call::{Barrier, Block};
use crate::channel::{
    rank_after, DataPath, Fifo, PeerBuffers, Phase, Primitives, RemoteHeaderCheck, Staging, TILES_IN_FLIGHT,
};
use crate::reduce::{copy, reduce_copy, Crew, Places, RedOp, RingStep, Workers};
use crate::sync::Aborted;

struct Rails<'a, 'b, F> {
    block: &'a Block<'a>,
    headers: &'b mut RemoteHeaderCheck<'a>,
    barrier: Barrier<'a>,
    /// Only a gateway uses them.
    primitives: Primitives<'a, F, 1, 1>,
    /// In a swap, the tiles that have been sent and still await the other host's.
    unanswered: u32,
    is_hybrid: bool,
}

#[inline(always)]
pub(super) unsafe fn run<'a>(
    block: &'a Block<'a>,
    headers: &mut RemoteHeaderCheck<'a>,
    is_hybrid: bool,
) -> Result<(), Aborted> {
    let launch = block.launch;
    // Pinned, or all the FIFO's addresses are worked out ahead of the loops, and fill the registers.
    let rail = move || arch::pinned(launch.rank.min(launch.network.rails - 1).into()) as u32;
    let primitives =
        Primitives::new(block, 1, 1, move |receives, _| Fifo::on_rail(launch, block.index(), rail(), receives));
    let mut rails = Rails { block, headers, barrier: Barrier::new(block), primitives, unanswered: 0, is_hybrid };
    ring_order::run(block, &mut rails)?;
    if is_hybrid {
        rails.barrier.sync()?;
        PeerBuffers::granted(block).confirm()?;
    }
    Ok(())
}

impl<F: Fn(bool, u32) -> Fifo> RingSchedule for Rails<'_, '_, F> {
    const DEPTH: u32 = TILES_IN_FLIGHT;

    #[inline(always)]
    fn size(&self) -> u32 {
        self.block.launch.network.table.hosts
    }

    #[inline(always)]
    fn position(&self) -> u32 {
        self.block.launch.network.host
    }

    #[inline(always)]
    fn owners_per_position(&self) -> u32 {
        if self.swaps() {
            1
        } else {
            self.block.launch.network.owners_per_rail.into()
        }
    }

    #[inline(always)]
    fn has_second_phase(&self, block: &Block) -> bool {
        block.launch.flow.destinations == RankSet::All && !self.swaps()
    }

    #[inline(always)]
    unsafe fn hop(&mut self, hop: Hop) -> Result<(), Aborted> {
        let launch = self.block.launch;
        if Strided::below(launch.network.rails).all(|rail| self.tile(hop, rail).1 == 0) {
            return Ok(());
        }
        self.headers.allow(hop.path)?;
        // This host's inputs are already in what it sent.
        let hop = if self.ends_swap(hop) { Hop { path: DataPath::RECV, ..hop } } else { hop };
        let stages = launch.ranks > 1 && !self.is_hybrid;
        if hop.path.reads_input() && stages {
            // A thread that gave up in the last hop must not leave its warp waiting for it in a copy.
            self.block.sync()?;
            self.stage(hop, Phase::First);
            self.barrier.sync()?;
        }
        if launch.rank < launch.network.rails {
            self.hop_on_rail(hop)?;
        }
        if hop.path.writes_output() && stages {
            self.barrier.sync()?;
            self.stage(hop, Phase::Second);
        }
        Ok(())
    }
}

impl<'a, F: Fn(bool, u32) -> Fifo> Rails<'a, '_, F> {
    #[inline(always)]
    fn staging(&self) -> Staging<'a> {
        Staging::before(self.block, &self.barrier)
    }

    #[inline(always)]
    fn swaps(&self) -> bool {
        self.block.launch.signature.schedule == Schedule::Swap
    }

    #[inline(always)]
    fn ends_swap(&self, hop: Hop) -> bool {
        self.swaps() && hop.path.receives()
    }

    /// The owner of what `rail` carries in this hop, and its size. A swap has a piece for each rail.
    #[inline(always)]
    fn tile(&self, hop: Hop, rail: u32) -> (u32, u64) {
        let network = &self.block.launch.network;
        let index = hop.owner_index * network.rails + rail;
        if index >= network.table.size_of(hop.home) {
            return (0, 0);
        }
        let owner = if self.swaps() { rail } else { network.table.member(hop.home, index) };
        (owner, Pieces::across_hosts(self.block.launch).tile_bytes(owner, hop.at))
    }

    /// Copies this rank's inputs to the other gateways, or their results to its output.
    #[inline(always)]
    unsafe fn stage(&self, hop: Hop, phase: Phase) {
        let (launch, pieces) = (self.block.launch, Pieces::across_hosts(self.block.launch));
        let (crew, rails) = Crew::block(self.block.thread).divide(launch.network.rails);
        for rail in rails.filter(|&rail| rail != launch.rank) {
            let (owner, bytes) = self.tile(hop, rail);
            let (own, from, to) = match phase {
                Phase::First => {
                    (pieces.given(owner, hop.at), pieces.input(owner) + hop.at, self.staging().to(phase, rail))
                }
                Phase::Second => {
                    (pieces.result(owner, hop.at), self.staging().from(phase, rail), pieces.output(owner) + hop.at)
                }
            };
            if bytes.min(own.bytes) > 0 {
                copy(crew, bytes, from, to);
            }
        }
    }

    #[inline(always)]
    fn red_op(&self, Hop { path, home, .. }: Hop) -> RedOp {
        let (launch, table) = (self.block.launch, self.block.launch.network.table);
        // A tile sets out from the host after its owner's, and has every rank's input when it comes back there.
        let origin = table.first_index(rank_after(home, 1, table.hosts));
        let here = table.first_index(launch.network.host);
        let between = if here > origin { here - origin } else { here + table.ranks - origin };
        let earlier = if path.receives() { between } else { 0 };
        let inputs = if path.reads_input() { launch.ranks } else { 0 };
        RedOp::at_ring_step(launch, RingStep { earlier, inputs, first_rank: 0, finishes: path.writes_output() })
    }

    /// A gateway's part of a hop. Its step has the inputs and the outputs of its whole host.
    #[inline(always)]
    unsafe fn hop_on_rail(&mut self, hop: Hop) -> Result<(), Aborted> {
        let (block, launch, path) = (self.block, self.block.launch, hop.path);
        let (owner, bytes) = self.tile(hop, launch.rank);
        if bytes == 0 {
            return Ok(());
        }
        let (pieces, buffers) = (Pieces::across_hosts(launch), PeerBuffers::granted(block));
        // A set is all of this host, or else the owner, which is then on it.
        let owner_here = hop.owner_index * launch.network.rails + launch.rank;
        let size_of = |set, is_used: bool| u32::from(is_used) * if set == RankSet::All { launch.ranks } else { 1 };
        let member = |set, index| if set == RankSet::All { index } else { owner_here };
        let input = |index| match member(launch.flow.sources, index) {
            rank if rank == launch.rank => pieces.input(owner) + hop.at,
            rank if self.is_hybrid => buffers.input(rank) + pieces.input_offset(owner) + hop.at,
            rank => self.staging().from(Phase::First, rank),
        };
        let output = |index| match member(launch.flow.destinations, index) {
            rank if rank == launch.rank => pieces.output(owner) + hop.at,
            rank if self.is_hybrid => buffers.output(rank) + pieces.output_offset(owner) + hop.at,
            rank => self.staging().to(Phase::Second, rank),
        };
        let inputs = Places(size_of(launch.flow.sources, path.reads_input()), input);
        let outputs = Places(size_of(launch.flow.destinations, path.writes_output()), output);

        self.primitives.wait(path)?;
        if self.ends_swap(hop) {
            // Both hosts add the two sums in the same order.
            let sum_of = |host| match host == launch.network.host {
                true => self.primitives.outgoing(0, self.unanswered),
                false => self.primitives.incoming(0),
            };
            let table = launch.network.table;
            let red_op = RedOp::of_two_partials(launch, table.size_of(0), table.size_of(1));
            reduce_copy(block, Workers::Block, red_op, bytes, Places(2, sum_of), outputs)?;
        } else {
            self.primitives.transfer(path, self.red_op(hop), bytes, inputs, outputs)?;
        }
        if self.is_hybrid && path.reads_input() && path.sends() {
            buffers.confirm_reads()?;
        }
        self.primitives.advance(path, bytes)?;
        self.unanswered = self.unanswered.wrapping_add(path.sends().into()).wrapping_sub(path.receives().into());
        Ok(())
    }
}
