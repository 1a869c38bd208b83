// SPDX-License-Identifier: Apache-2.0
//! Gives a program's steps their holds, as a compiler gives out registers.
//!
//! A tile stays in a hold from its step to the next, a round or two later. Steps at high levels seldom have a tile, so most can
//! share one.

use std::cmp::Reverse;

use quoit_kernels::abi::{Guard, HostTree, Step};

/// Steps are less than so many rounds apart, so a tile's higher bits tell nothing more.
const PERIOD: u32 = 64;

/// How many holds a block has. Hosts with both sides of a deep tree need more, and have fewer blocks.
pub(crate) fn most_holds(tree: HostTree) -> u32 {
    if tree.links() <= 13 { 12 } else { 16 }
}

/// The tiles that one step keeps for the next.
#[derive(Clone, Copy)]
struct Value {
    /// The lags of those two steps.
    written: u8,
    read: u8,
    side: usize,
    /// A bit for each round, modulo the period, in which it may be written.
    rounds: u64,
    hold: u8,
}

impl Value {
    /// Whether `other` may be written while this is held. Within a round, the step with the greater lag comes first.
    fn is_spoilt_by(self, other: Value) -> bool {
        let held = self.read - self.written;
        let is_between =
            |later| (later > 0 || other.written < self.written) && (later < held || other.written > self.read);
        (0..=held).any(|later| is_between(later) && self.rounds.rotate_left(later.into()) & other.rounds != 0)
    }
}

/// Replaces the name of each hold in `steps`, which is the lag of the step that first fills it, with a number from 1.
///
/// A host that `has_both_sides` has tiles in consecutive rounds, which one hold cannot keep for two. It gets each step once for each side.
pub(super) fn assign(steps: Vec<Step>, most_tiles: Option<u32>, has_both_sides: bool) -> Vec<Step> {
    let on_side = |step: Step, side: usize| {
        let only = if has_both_sides && !step.stages { Guard::tile(1, side as u32) } else { Guard::ALWAYS };
        let [own, receives, keeps, sends] = [step.own, step.receives, step.keeps, step.sends].map(|it| it.and(only));
        (Step { own, receives, keeps, sends, ..step }, side)
    };
    let sides = |step: Step| (0..1 + usize::from(has_both_sides && !step.stages)).map(move |side| on_side(step, side));
    let steps = Vec::from_iter(steps.into_iter().flat_map(sides));

    let value = |&(step, side): &(Step, usize)| {
        let is_reader = |it: &&Step| !it.stages && it.from_hold == step.lag && it.lag > step.lag;
        let read = steps.iter().map(|(it, _)| it).find(is_reader)?.lag;
        let tiles =
            (0..most_tiles.unwrap_or(PERIOD).min(PERIOD)).filter(|&tile| step.keeps.may_admit(tile, PERIOD - 1));
        let rounds = tiles.fold(0u64, |all, tile| all | 1 << tile).rotate_left(step.lag.into());
        (!step.stages && step.to_hold == step.lag).then_some(Value { written: step.lag, read, side, rounds, hold: 0 })
    };
    let mut values = Vec::from_iter(steps.iter().filter_map(value));
    values.sort_by_key(|value| Reverse(value.rounds.count_ones()));
    for index in 0..values.len() {
        let value = values[index];
        let clashes = |other: &Value| value.is_spoilt_by(*other) || other.is_spoilt_by(value);
        let is_taken = |hold| values[..index].iter().any(|other| other.hold == hold && clashes(other));
        values[index].hold = (1..).find(|&hold| !is_taken(hold)).unwrap_or(0);
    }

    let hold = |name, side| values.iter().find(|it| (it.written, it.side) == (name, side)).map_or(0, |it| it.hold);
    let with_holds = |&(step, side): &(Step, usize)| Step {
        from_hold: hold(step.from_hold, side),
        to_hold: hold(step.to_hold, side),
        ..step
    };
    steps.iter().map(with_holds).collect()
}
