// SPDX-License-Identifier: Apache-2.0
//! One shot or two in LL128 tiles, for calls too large for LL lines and too small to pay for a fence.
//!
//! Each warp takes an LL128 tile of every piece through both phases by itself, and keeps it in registers.

use crate::abi::{Launch, RankSet, Uneven};
use crate::algorithms::Pieces;
use crate::arch::{self, opaque, unroll, Thread, LOADS_EARLY, WARP};
use crate::call::{Prologue, SmallHeaders};
use crate::channel::{Ll128Tile, Phase};
use crate::reduce::{nothing_to_add, Crew, Packs, RedOp, Reducer, ShortSpan};
use crate::sync::Aborted;

/// Any flow among at most `WIDTH` ranks. The grid has a warp for each LL128 tile of a piece. `UNEVEN` says whether
/// the flow is; it then has one phase, and the launch carries its list.
#[inline(always)]
pub(crate) unsafe fn ll128<const WIDTH: usize, const UNEVEN: bool>(thread: Thread, launch: &Launch) {
    let prologue = Prologue::new(thread, launch);
    let (flow, crew, own) = (launch.flow, Crew::grid_by_warps(thread), 1 << launch.rank);
    let (owners, sources) = (among(launch, flow.sources, flow.owners), among(launch, flow.owners, flow.sources));
    let has_second_phase = !UNEVEN && flow.destinations != RankSet::Own;
    // Among many ranks there are no registers in which to keep these.
    let early_ranks = later_ranks::<UNEVEN>(launch);
    let tile = Ll128Tile::<WIDTH> { number: crew.index / WARP, lane: crew.index & (WARP - 1) };
    let peers = if tile.start() < flow.piece as u32 { !own } else { 0 };
    // An LL128 tile that begins past the end of an uneven piece does not travel.
    let (mut sent, mut awaited) = (peers, peers);
    if UNEVEN {
        unroll!(for rank in WIDTH => {
            let (_, given) = Pieces::of(launch).carried(Uneven::Input, rank as u32);
            let (_, taken) = Pieces::of(launch).carried(Uneven::Output, rank as u32);
            sent &= !(u32::from(given as u32 <= tile.start()) << rank);
            awaited &= !(u32::from(taken as u32 <= tile.start()) << rank);
        });
    }
    let inputs = spans::<WIDTH, UNEVEN>(launch, Uneven::Input, owners);
    let nothing = nothing_to_add(launch.signature.data_type);
    let read = || Packs::read(|rank| inputs[rank as usize % WIDTH], tile.offsets(), nothing);
    let early = if LOADS_EARLY { read() } else { Packs([[[0; 2]; 2]; WIDTH]) };
    let headers = SmallHeaders::new(thread, launch);

    prologue.run(|block| {
        let mut packs = if LOADS_EARLY { early } else { read() };
        tile.send(block, Phase::First, owners & sent, &packs);
        if arch::count_in_warp(headers.exchange(block).is_err()) > 0 {
            return Err(Aborted);
        }
        if block.has_scalars() {
            block.sync()?;
        }
        if peers != 0 {
            tile.afresh().receive(block, Phase::First, sources & awaited, &mut packs)?;
            if !flow.concatenates {
                packs = match flow.sources {
                    RankSet::All => packs.reduced(Reducer::new(thread, RedOp::whole(launch))),
                    _ => packs.copied_from(launch.signature.root),
                };
            }
            if has_second_phase {
                let tile = tile.afresh();
                let (destinations, givers, _) = if WIDTH < 8 { early_ranks } else { later_ranks::<UNEVEN>(launch) };
                tile.send(block, Phase::Second, destinations & peers, &packs);
                tile.receive(block, Phase::Second, givers & peers, &mut packs)?;
            }
        }
        block.settle(Ok(()))?;
        arch::admit_next_kernel();
        if peers != 0 {
            let (_, _, written) = if WIDTH < 8 { early_ranks } else { later_ranks::<UNEVEN>(launch) };
            let outputs = spans::<WIDTH, UNEVEN>(launch, Uneven::Output, written);
            packs.write(|rank| outputs[rank as usize % WIDTH], tile.afresh().offsets());
        }
        Ok(())
    });
}

/// Where each rank's piece is in the input or the output. Those of ranks that have no bit in `ranks` are empty.
///
/// It is no closure, as one that held the launch would cost the kernel a copy of its parameters.
#[inline(always)]
fn spans<const WIDTH: usize, const UNEVEN: bool>(launch: &Launch, buffer: Uneven, ranks: u32) -> [ShortSpan; WIDTH] {
    let (flow, mut spans) = (launch.flow, [ShortSpan::of(0, 0); WIDTH]);
    let (first, stride) =
        if buffer == Uneven::Input { (launch.input, flow.input_stride) } else { (launch.output, flow.output_stride) };
    unroll!(for rank in WIDTH => {
        // An even call of this size has no offset past 32 bits.
        let left = (flow.bytes as u32).saturating_sub(rank as u32 * flow.input_stride as u32);
        let even = (u64::from(rank as u32 * stride as u32), u64::from(left.min(flow.piece as u32)));
        let (offset, bytes) = if UNEVEN { Pieces::of(launch).carried(buffer, rank as u32) } else { even };
        spans[rank] = ShortSpan::of(first.wrapping_add(offset), if ranks >> rank & 1 != 0 { bytes as u32 } else { 0 });
    });
    spans
}

/// A bit for each member of `other` if this rank is in `set`, and otherwise none.
#[inline(always)]
fn among(launch: &Launch, set: RankSet, other: RankSet) -> u32 {
    let pieces = Pieces::of(launch);
    opaque(if pieces.bits_of(set) >> launch.rank & 1 != 0 { pieces.bits_of(other) } else { 0 })
}

/// The ranks that a second phase sends to and hears from, and those whose pieces go in the output.
#[inline(always)]
fn later_ranks<const UNEVEN: bool>(launch: &Launch) -> (u32, u32, u32) {
    let (flow, own) = (launch.flow, 1 << launch.rank);
    let (destinations, givers) =
        (among(launch, flow.owners, flow.destinations), among(launch, flow.destinations, flow.owners));
    let written = match (flow.concatenates, !UNEVEN && flow.destinations != RankSet::Own) {
        (true, _) => among(launch, flow.owners, flow.sources),
        (false, true) => givers,
        (false, false) => Pieces::of(launch).bits_of(flow.owners) & own,
    };
    (destinations, givers, written)
}
