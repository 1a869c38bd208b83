// SPDX-License-Identifier: Apache-2.0
//! Reductions in rank order: every rank sends each owner its tile, unreduced, so the bits are those
//! that one host would give. It has one block, and at most `MAX_RANKS` ranks, for each of which the pool has a FIFO.

use crate::abi::Operator;
use crate::algorithms::Pieces;
use crate::arch::{self, Address, Strided};
use crate::call::Block;
use crate::channel::{Endpoint, Fifo};
use crate::reduce::{copy, reduce_copy, Crew, Places, RedOp, Span, Workers};
use crate::sync::{Aborted, SharedTable};

#[inline(always)]
pub(super) unsafe fn run(block: &Block) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::across_hosts(block.launch));
    if launch.signature.operator == Operator::PreMulSum {
        share_factors(block)?;
    }
    let mut at = 0;
    while at < launch.flow.piece {
        for receives in Strided::below(2).map(|pass| pass == 1) {
            if receives {
                reduce_tile(block, at)?;
            }
            let tile = |peer| if receives { pieces.result(peer, at) } else { pieces.given(peer, at) };
            let fifos = PairFifos { block, bytes: |peer, end| if end == receives { tile(peer).bytes } else { 0 } };
            fifos.wait()?;
            block.sync()?;
            for peer in Strided::below(pieces.ranks()).filter(|&peer| peer != pieces.rank()) {
                let (Span { address, bytes }, slot) = (tile(peer), slot(block, peer, receives));
                let (from, to) = if receives { (slot, address) } else { (address, slot) };
                copy(Crew::block(block.thread), bytes, from, to);
            }
            fifos.advance()?;
        }
        at += launch.tile;
    }
    Ok(())
}

#[inline(always)]
unsafe fn reduce_tile(block: &Block, at: u64) -> Result<(), Aborted> {
    let (launch, pieces) = (block.launch, Pieces::across_hosts(block.launch));
    let (rank, destinations) = (pieces.rank(), launch.flow.destinations);
    let bytes = pieces.tile_bytes(rank, at);
    let fifos =
        PairFifos { block, bytes: |peer, receives| if receives || pieces.gets(peer, rank) { bytes } else { 0 } };
    let from = |source| if source == rank { pieces.input(rank) + at } else { slot(block, source, true) };
    let to = |index| match pieces.member(destinations, index, rank) {
        destination if destination == rank => pieces.output(rank) + at,
        destination => slot(block, destination, false),
    };
    let (from, to) = (Places(pieces.ranks(), from), Places(pieces.size_of(destinations), to));
    fifos.wait()?;
    reduce_copy(block, Workers::Block, RedOp::of_inputs(launch, pieces.ranks()), bytes, from, to)?;
    fifos.advance()
}

/// Replaces the table of this host's factors with one of all ranks'.
#[inline(always)]
unsafe fn share_factors(block: &Block) -> Result<(), Aborted> {
    let (thread, pieces) = (block.thread, Pieces::across_hosts(block.launch));
    let own = SharedTable::Scalars.get(thread, block.launch.rank);
    for receives in Strided::below(2).map(|pass| pass == 1) {
        let fifos = PairFifos { block, bytes: |_, end| if end == receives { 8 } else { 0 } };
        fifos.wait()?;
        block.sync()?;
        for peer in block.share_of(pieces.ranks()) {
            if peer == pieces.rank() {
                SharedTable::Scalars.set(thread, peer, own);
            } else if receives {
                SharedTable::Scalars.set(thread, peer, arch::load(slot(block, peer, true), 8));
            } else {
                arch::store(slot(block, peer, false), 8, own);
            }
        }
        fifos.advance()?;
    }
    Ok(())
}

#[inline(always)]
fn slot(block: &Block, peer: u32, receives: bool) -> Address {
    let fifo = Fifo::of_pair(block.launch, Endpoint { peer, receives });
    fifo.slot(fifo.step())
}

/// The FIFOs of all pairs, with what each moves in one step, by its peer and whether it receives.
struct PairFifos<'a, F> {
    block: &'a Block<'a>,
    bytes: F,
}

impl<F: Fn(u32, bool) -> u64> PairFifos<'_, F> {
    /// The same threads have the same FIFOs each time, so they see their own counts.
    #[inline(always)]
    fn for_own(&self, act: impl Fn(Fifo, u64) -> Result<(), Aborted>) -> Result<(), Aborted> {
        let network = &self.block.launch.network;
        for (peer, receives) in self.block.share_of(2 * network.table.ranks).map(|end| (end / 2, end % 2 == 1)) {
            let bytes = (self.bytes)(peer, receives);
            if peer != network.rank && bytes > 0 {
                act(Fifo::of_pair(self.block.launch, Endpoint { peer, receives }), bytes)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn wait(&self) -> Result<(), Aborted> {
        self.for_own(|fifo, _| fifo.wait(self.block, fifo.step()))
    }

    #[inline(always)]
    fn advance(&self) -> Result<(), Aborted> {
        self.block.sync()?;
        self.for_own(|fifo, bytes| fifo.advance(self.block, fifo.step(), bytes))
    }
}
