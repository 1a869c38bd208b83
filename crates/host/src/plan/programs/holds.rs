// SPDX-License-Identifier: Apache-2.0
//! Gives a program's steps their holds, as a compiler gives out registers.
//!
//! A tile stays in a hold from its step to the next, one round later. Steps at high levels seldom have a tile, so most can share one.

use quoit_kernels::abi::{Guard, Step};

/// Steps are less than so many rounds apart, so a tile's higher bits tell nothing more.
const PERIOD: u32 = 64;

/// Replaces the name of each hold in `steps`, which is the lag of the step that first fills it, with a number from 1.
pub(super) fn assign(steps: &mut [Step], most_tiles: Option<u32>) {
    let fills = |step: &&Step| !step.stages && !step.writes_output && step.to_hold == step.lag;
    // A bit for each round, modulo the period, in which a step may fill its hold.
    let rounds = |keeps: Guard, lag: u8| {
        let tiles =
            (0..most_tiles.map_or(PERIOD, |tiles| tiles.min(PERIOD))).filter(|&tile| keeps.may_admit(tile, PERIOD - 1));
        tiles.fold(0u64, |all, tile| all | 1 << tile).rotate_left(lag.into())
    };
    let mut values = Vec::from_iter(steps.iter().filter(fills).map(|step| (step.lag, rounds(step.keeps, step.lag))));
    values.sort_by_key(|&(_, rounds)| std::cmp::Reverse(rounds.count_ones()));

    let mut holds = [0; PERIOD as usize];
    for (index, &value) in values.iter().enumerate() {
        let is_taken =
            |hold| values[..index].iter().any(|&other| holds[other.0 as usize] == hold && clash(value, other));
        holds[value.0 as usize] = (1..).find(|&hold| !is_taken(hold)).unwrap_or(0);
    }
    for step in steps {
        (step.from_hold, step.to_hold) = (holds[step.from_hold as usize], holds[step.to_hold as usize]);
    }
}

/// A round takes the step with the greater lag first. So that one would also overwrite what the other kept in the round
/// before, unless it is the very step that takes that.
fn clash(one: (u8, u64), other: (u8, u64)) -> bool {
    let ((first_lag, first), (second_lag, second)) = (one.max(other), one.min(other));
    first & second != 0 || first_lag > second_lag + 1 && first & second.rotate_left(1) != 0
}
