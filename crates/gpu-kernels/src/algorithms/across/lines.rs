// SPDX-License-Identifier: Apache-2.0
//! How a small call's tiles pass within a host: in the LL lines of the one-host kernels, with no fence and no barrier.
//!
//! The program runs as for any other call, but what it would stage at a peer stays in a hold. Where it would meet its peers at a
//! barrier, the block sends those tiles as lines, and takes the lines that it gets into another hold.

use crate::abi::Hold;
use crate::arch::{self, Address};
use crate::call::Block;
use crate::channel::{BlockLines, Phase};
use crate::reduce::Crew;
use crate::sync::Aborted;

#[inline(always)]
fn tile_in(block: &Block, hold: u8, peer: u32) -> Address {
    block.launch.hold(hold, block.index()) + u64::from(peer) * u64::from(block.launch.lines_tile)
}

/// Where the tile for `peer` goes.
#[inline(always)]
pub(super) fn to(block: &Block, peer: u32) -> Address {
    tile_in(block, Hold::TO_HOST, peer)
}

/// Where the tile from `peer` is, after an exchange.
#[inline(always)]
pub(super) fn from(block: &Block, peer: u32) -> Address {
    tile_in(block, Hold::FROM_HOST, peer)
}

/// In the first phase every rank sends each gateway a whole tile, and in the second each gateway sends every rank one, whatever
/// is in them. It begins and ends with a barrier of the block.
///
/// # Safety
/// The launch is sound, and goes in lines. A call does this at most once in each phase.
#[inline(always)]
pub(super) unsafe fn exchange(block: &Block, phase: Phase) -> Result<(), Aborted> {
    let (launch, lines) = (block.launch, BlockLines::new(block));
    let (words, is_first) = (u32::from(launch.lines_tile) / 8, matches!(phase, Phase::First));
    let (senders, receivers) =
        if is_first { (launch.ranks, launch.network.rails) } else { (launch.network.rails, launch.ranks) };
    let word_of = |tile: Address, index: u32| tile + 8 * u64::from(index);
    block.sync()?;
    let (crew, peers) = Crew::block(block.thread).divide(receivers);
    for peer in peers.filter(|&peer| launch.rank < senders && peer != launch.rank) {
        for index in crew.share_of(words) {
            lines.to(phase, peer).put(index, arch::load(word_of(to(block, peer), index), 8));
        }
    }
    let (crew, peers) = Crew::block(block.thread).divide(senders);
    for peer in peers.filter(|&peer| launch.rank < receivers && peer != launch.rank) {
        let keep = |index, word| arch::store(word_of(from(block, peer), index), 8, word);
        lines.from(phase, peer).receive_each(block, crew, words, keep)?;
    }
    block.sync()
}
