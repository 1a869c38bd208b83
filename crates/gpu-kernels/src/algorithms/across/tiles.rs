// SPDX-License-Identifier: Apache-2.0
//! What a block's tiles are made of, in a call that follows a program.
//!
//! The buffer of an all-reduce, a broadcast or a reduce is dealt out to rails and blocks, and a tile is one *cell* of it. In an
//! all-gather or a reduce-scatter a tile has a part for each of some places, and a part has a cell of the piece of each rank
//! that its rail serves there. Small pieces thus travel together. Cells lie the launch's `tile` apart.

use crate::abi::{Key, Launch, RankSet, Step};
use crate::algorithms::Pieces;
use crate::call::Block;

#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    block: &'a Block<'a>,
    /// As in the [`Program`](crate::abi::Program).
    tree_levels: u32,
    root_place: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    /// The rank whose piece it is in.
    pub(super) owner: u32,
    /// Where it begins there.
    pub(super) at: u64,
    pub(super) bytes: u64,
}

/// Whether each rank has a piece of its own.
#[inline(always)]
fn has_pieces(launch: &Launch) -> bool {
    (launch.flow.sources == RankSet::Own) | (launch.flow.destinations == RankSet::Own)
}

impl<'a> Tiles<'a> {
    #[inline(always)]
    pub(super) fn new(block: &'a Block<'a>, tree_levels: u8) -> Tiles<'a> {
        let (table, root) = (block.launch.network.table, block.launch.signature.root);
        let has_root = (block.launch.flow.sources == RankSet::Root) | (block.launch.flow.destinations == RankSet::Root);
        let root_place = if has_root { table.tree().place_of(table.host_of(root)) } else { 0 };
        Tiles { block, tree_levels: tree_levels.into(), root_place }
    }

    #[inline(always)]
    pub(super) fn key(self, tile: u64) -> Key {
        // Blocks begin at different places, so that a call with few tiles is still spread over the hosts.
        let first = if has_pieces(self.block.launch) { 0 } else { self.block.index() };
        Key::new((tile as u32).wrapping_add(first), self.root_place)
    }

    #[inline(always)]
    fn offset(self, tile: u64, rail: u32) -> u64 {
        let (block, launch) = (self.block, self.block.launch);
        let in_turn = |turn: u64| turn * u64::from(block.thread.blocks()) + u64::from(block.index());
        launch.tile
            * match has_pieces(launch) {
                true => in_turn(tile >> self.tree_levels),
                false => in_turn(tile) * u64::from(launch.network.rails) + u64::from(rail),
            }
    }

    /// Whether the block has so many tiles. All ranks get the same answer.
    #[inline(always)]
    pub(super) fn exists(self, tile: u64) -> bool {
        self.offset(tile, 0) < self.block.launch.flow.piece
    }

    #[inline(always)]
    pub(super) fn cells_in_part(self) -> u32 {
        if has_pieces(self.block.launch) {
            self.block.launch.network.owners_per_rail.into()
        } else {
            1
        }
    }

    /// The index of the first cell that `step` moves, and how many it does.
    #[inline(always)]
    pub(super) fn cells_of(self, step: &Step) -> (u32, u32) {
        (u32::from(step.first_part) * self.cells_in_part(), u32::from(step.parts) * self.cells_in_part())
    }

    /// A cell of `rail`'s tile. It is empty if no rank has it.
    #[inline(always)]
    pub(super) fn cell(self, tile: u64, rail: u32, index: u32) -> Cell {
        let (launch, at) = (self.block.launch, self.offset(tile, rail));
        let (table, mut owner) = (launch.network.table, 0);
        if has_pieces(launch) {
            let part = index.checked_div(self.cells_in_part()).unwrap_or(0);
            let place = tile as u32 & ((1 << self.tree_levels) - 1) | part << self.tree_levels;
            let host = table.tree().host_at(place);
            let member = (index - part * self.cells_in_part()) * launch.network.rails + rail;
            if table.tree().place_of(host) != place || member >= table.size_of(host) {
                return Cell { owner, at, bytes: 0 };
            }
            owner = table.member(host, member);
        }
        Cell { owner, at, bytes: Pieces::across_hosts(launch).tile_bytes(owner, at) }
    }

    /// The size of what `step` moves on this rank's rail. Several cells travel with any gaps between them.
    #[inline(always)]
    pub(super) fn bytes(self, step: &Step, tile: u64) -> u64 {
        let (launch, (first, cells)) = (self.block.launch, self.cells_of(step));
        if cells == 1 {
            self.cell(tile, launch.rank, first).bytes
        } else {
            u64::from(cells) * launch.tile
        }
    }
}
