// SPDX-License-Identifier: Apache-2.0
//! Which calls fit LL128, and suit it.

use quoit_kernels::Kernel::{self, *};
use quoit_kernels::abi::Schedule;

use super::flows;
use super::types::{Shape, WARP};
use crate::base::tuning::Knobs;

/// The one of a kernel's three widths that serves so many ranks.
pub(super) fn of_width(ranks: u32, kernels: [Kernel; 3]) -> Option<Kernel> {
    kernels.get(ranks.max(2).next_power_of_two().ilog2() as usize - 1).copied()
}

/// What a job has for LL128.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ll128 {
    even: Grid,
    uneven: Grid,
    /// The threads that share a tile, and its payload.
    pub(super) warp: u32,
    pub(super) payload: u64,
    /// How many tiles fit a slot.
    in_slot: u64,
    /// The largest piece that one shot sends in LL lines, if a buffer is one piece.
    ll_whole: u64,
    /// The same if it has a piece for each rank.
    ll_part: u64,
}

/// A kernel, and how many tiles its largest grid takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub(super) kernel: Kernel,
    tiles: u64,
}

impl Ll128 {
    pub(super) fn kernel_for(ranks: u32) -> Option<Kernel> {
        of_width(ranks, [Ll128x2, Ll128x4, Ll128x8]).filter(|_| ranks > 1)
    }

    /// `slot` is the size of a slot of its area. `cpu_threads` are those of the CPU device's largest grid.
    pub(super) fn new(
        ranks: u32,
        slot: u32,
        knobs: &Knobs,
        cpu_threads: Option<u32>,
        threads_in_grid: impl Fn(Kernel) -> u64,
    ) -> Option<Ll128> {
        let (warp, payload) = if cpu_threads.is_some() { (1, 16) } else { (WARP, 960) };
        let (ll_whole, ll_part) = match cpu_threads {
            None if u64::from(ranks) > knobs.wide_ranks => (knobs.wide_lines_bytes, knobs.wide_lines_bytes),
            None => (knobs.lines_bytes, knobs.lines_bytes / u64::from(ranks)),
            // On the CPU it is for tests, where it takes over from the kernels that give each thread a word.
            Some(threads) => (8 * u64::from(threads), 8 * u64::from(threads)),
        };
        let grid = |kernel| Grid { kernel, tiles: threads_in_grid(kernel) / u64::from(warp) };
        let even = grid(Ll128::kernel_for(ranks).filter(|_| slot > 0)?);
        let uneven = grid(of_width(ranks, [UnevenLl128x2, UnevenLl128x4, UnevenLl128x8])?);
        Some(Ll128 { even, uneven, warp, payload, in_slot: (slot / (32 * warp)).into(), ll_whole, ll_part })
    }

    /// Whether it takes a call of one shot or two, with such pieces.
    pub(super) fn takes(self, shape: Shape, schedule: Schedule, piece: u64) -> bool {
        let shots = if schedule == Schedule::TwoShot { 2 } else { 1 };
        let most_in_ll = if flows::can_be_sliced(shape.collective) { self.ll_whole } else { self.ll_part };
        // No smaller kernel takes two shots, or an uneven call.
        let is_worth_it = shots == 2 || shape.collective.has_counts() || piece > most_in_ll;
        is_worth_it && piece.div_ceil(self.payload) <= self.grid(shape).tiles.min(self.in_slot / shots)
    }

    pub(super) fn grid(self, shape: Shape) -> Grid {
        if shape.collective.has_counts() { self.uneven } else { self.even }
    }
}
