// SPDX-License-Identifier: Apache-2.0
//! Names a rank's programs.

use quoit_kernels::abi::Collective::{self, *};
use quoit_kernels::abi::HostTree;

use crate::plan::flows::has_pieces;

/// Those that have programs, in the order of their codes. A barrier is an empty all-reduce.
const COLLECTIVES: [Collective; 5] = [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce];

/// What a program does. Each host has its own steps for that, which serve any size and any root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Recipe {
    pub(crate) collective: Collective,
    /// Whether a block has one tile, which rides with the headers.
    pub(crate) is_doubling: bool,
    /// As in a [`Program`](quoit_kernels::abi::Program).
    pub(crate) tree_levels: u32,
}

impl Recipe {
    pub(crate) fn doubling(collective: Collective) -> Recipe {
        Recipe { collective, is_doubling: true, tree_levels: 0 }
    }

    /// For a call whose tiles each hold the pieces of 2^`packed_levels` places, if it has pieces. Any other swaps tiles at
    /// the top level, which saves a hop and costs no bytes.
    pub(crate) fn pipeline(collective: Collective, tree: HostTree, packed_levels: u32) -> Recipe {
        let swapping_levels = if has_pieces(collective) { packed_levels } else { 1 };
        Recipe { collective, is_doubling: false, tree_levels: tree.levels() - swapping_levels }
    }

    pub(crate) fn all(tree: HostTree) -> impl Iterator<Item = Recipe> {
        COLLECTIVES.into_iter().flat_map(move |collective| {
            let packings = 0..if has_pieces(collective) { tree.levels() } else { 1 };
            packings.map(move |levels| Recipe::pipeline(collective, tree, levels)).chain([Recipe::doubling(collective)])
        })
    }

    /// Its place in the directory.
    pub(crate) fn index(self, tree: HostTree) -> usize {
        let variant = if self.is_doubling { 0 } else { 1 + self.tree_levels };
        self.collective as usize * (2 + tree.levels() as usize) + variant as usize
    }

    pub(crate) fn directory_words(tree: HostTree) -> usize {
        COLLECTIVES.len() * (2 + tree.levels() as usize)
    }

    /// How many parts a tile has.
    pub(crate) fn parts(self, tree: HostTree) -> u32 {
        if has_pieces(self.collective) { 1 << (tree.levels() - self.tree_levels) } else { 1 }
    }

    /// The most tiles that a block may have, if there is a limit. Pieces are packed only if one tile takes all of each.
    pub(crate) fn most_tiles(self, tree: HostTree) -> Option<u32> {
        (self.is_doubling || self.parts(tree) > 1).then_some(1 << self.tree_levels)
    }
}
