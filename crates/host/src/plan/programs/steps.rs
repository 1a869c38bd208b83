// SPDX-License-Identifier: Apache-2.0
//! Writes a host's programs.
//!
//! Tile *t* belongs to place *t* of the tree of hosts, modulo their number. It goes *up* by the levels, at each of which
//! two hosts have partial results of it, and the one that agrees with its place in that level's bit adds them. It comes *down*
//! by the same links. As tiles take the places in turn, that is recursive halving and then doubling, with whole tiles in place of
//! ever smaller halves. Above a program's tree levels both hosts add, so a tile has no need to come down there.
//!
//! | collective | up | down |
//! |---|---|---|
//! | all-reduce | all hosts | to all |
//! | reduce-scatter | all hosts | |
//! | all-gather | | to all |
//! | reduce | all hosts | towards the root |
//! | broadcast | from the root | to all |

use std::ops::Range;

use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::{Guard, HostTree, Program, Step};

use super::holds;
use super::recipe::Recipe;

/// Every program of `host`, with their directory first, in a job whose hosts have these `sizes`.
pub(crate) fn programs(sizes: &[usize], host: usize) -> Vec<u64> {
    let (tree, writer) = (HostTree::new(sizes.len() as u32), Writer::new(sizes, host));
    let mut words = vec![0; Recipe::directory_words(tree)];
    for recipe in Recipe::all(tree) {
        let steps = writer.steps(recipe);
        let (first_word, tree_levels) = (words.len() as u32, recipe.tree_levels as u8);
        words[recipe.index(tree)] = Program { first_word, steps: steps.len() as u8, tree_levels }.word();
        words.extend(steps.iter().flat_map(Step::words));
    }
    words
}

const IDLE: Step = Step {
    lag: 0,
    stages: false,
    reads_input: false,
    writes_output: false,
    receives_first: false,
    from_hold: 0,
    to_hold: 0,
    from_level: 0,
    to_level: 0,
    first_part: 0,
    parts: 1,
    own_terms: 0,
    received_terms: 0,
    own: Guard::NEVER,
    receives: Guard::NEVER,
    keeps: Guard::NEVER,
    sends: Guard::NEVER,
};

/// A step that takes its own tile from the one at `earlier`, so many `rounds` later. Until `holds` has given them out, a hold is
/// named by the lag of the step that first fills it.
fn after(earlier: u8, rounds: u8) -> Step {
    Step { lag: earlier + rounds, from_hold: earlier, to_hold: earlier + rounds, ..IDLE }
}

/// How many rounds a tile has for a hop. With one in a pipeline, its receiver would wait for it before sending its own next,
/// and the link would idle.
fn hop_rounds(recipe: Recipe) -> u8 {
    if recipe.is_doubling { 1 } else { 2 }
}

/// The step that a tile comes to by these `levels`, if its first is at `first_lag`.
fn at_level(recipe: Recipe, first_lag: u32, levels: Range<u32>) -> Step {
    levels.fold(after(first_lag as u8, 0), |step, _| after(step.lag, hop_rounds(recipe)))
}

pub(super) struct Writer {
    tree: HostTree,
    place: u32,
    is_alone: bool,
    /// For each level, how many ranks there are below it on this host's side, and on the other.
    terms: Vec<[u16; 2]>,
}

impl Writer {
    pub(super) fn new(sizes: &[usize], host: usize) -> Writer {
        let tree = HostTree::new(sizes.len() as u32);
        let place = tree.place_of(host as u32);
        let ranks_under = |level: u32, place: u32| {
            let [first, last] =
                [place >> level << level, place | ((1 << level) - 1)].map(|it| tree.host_at(it) as usize);
            sizes[first..=last].iter().sum::<usize>() as u16
        };
        let terms =
            (0..tree.levels()).map(|level| [place, place ^ 1 << level].map(|it| ranks_under(level, it))).collect();
        Writer { tree, place, is_alone: tree.is_alone(host as u32), terms }
    }

    /// In the order in which a round takes them: the oldest tile first, which frees its hold for the next.
    pub(super) fn steps(&self, recipe: Recipe) -> Vec<Step> {
        let mut steps = if recipe.collective == AllGather { self.gather(recipe) } else { self.up(recipe) };
        if recipe.collective != ReduceScatter {
            self.down(recipe, &mut steps);
        }
        let last = steps.len() - 1;
        (steps[0].reads_input, steps[last].writes_output) = (true, true);
        let stage =
            |Step { first_part, parts, .. }, lag, own| Step { lag, stages: true, first_part, parts, own, ..IDLE };
        steps.extend([
            Step { reads_input: true, ..stage(steps[0], steps[0].lag - 1, steps[0].own) },
            Step { writes_output: true, ..stage(steps[last], steps[last].lag + 1, steps[last].keeps) },
        ]);
        steps.sort_by_key(|step| std::cmp::Reverse(step.lag));
        let has_both_sides = !recipe.is_doubling && (self.is_alone || recipe.tree_levels == 0);
        holds::assign(steps, recipe.most_tiles(self.tree), has_both_sides)
    }

    /// The bits of some levels, but for that of a side if this host has both.
    fn bits(&self, levels: Range<u32>) -> u32 {
        ((1 << levels.end) - 1) >> levels.start << levels.start & !u32::from(self.is_alone)
    }

    /// The tiles that pass through this host after so many `levels` on their way up.
    fn carries(&self, recipe: Recipe, levels: u32) -> Guard {
        Guard::tile(self.bits(0..levels.min(recipe.tree_levels)), self.place)
    }

    /// The root is within this host's subtree of so many `levels`.
    fn has_root(&self, levels: u32) -> Guard {
        Guard::root(self.bits(levels..self.tree.levels()), self.place)
    }

    /// The `place` of a tile or of the root is beyond this host's link at `level`.
    fn beyond(&self, level: u32, place: fn(u32, u32) -> Guard) -> Guard {
        place(1 << level, !self.place).and(self.is_linked(level))
    }

    fn is_linked(&self, level: u32) -> Guard {
        if level == 0 && self.is_alone { Guard::NEVER } else { Guard::ALWAYS }
    }

    /// A step for the host's inputs, and one for each level. The last keeps its result.
    fn up(&self, recipe: Recipe) -> Vec<Step> {
        let (levels, parts) = (self.tree.levels(), recipe.parts(self.tree) as u16);
        // Where hosts swap, a reduce goes only towards its root. But both hosts of a pair must have a tile that rides with
        // the header, as a host that is alone hears only one.
        let first_pruned = if recipe.is_doubling && levels > 1 { 1 } else { recipe.tree_levels };
        let is_pruned = |level| recipe.collective == Reduce && level >= first_pruned;
        let has = |below: u32| {
            self.carries(recipe, below).and(match recipe.collective {
                Broadcast => self.has_root(below),
                _ if is_pruned(below) => Guard::root(self.bits(first_pruned..below), self.place),
                _ => Guard::ALWAYS,
            })
        };
        let step = |below: u32| {
            let mut step = Step {
                parts,
                own: has(below),
                keeps: has(below),
                ..at_level(recipe, Program::FIRST_HEADER_ROUND, 0..below)
            };
            if let Some(level) = below.checked_sub(1) {
                (step.from_level, step.receives_first) = (level as u8, self.place >> level & 1 != 0);
                step.receives = has(below).and(self.is_linked(level));
                if recipe.collective == Broadcast {
                    step.own = step.own.and(self.has_root(level));
                    step.receives = step.receives.and(self.beyond(level, Guard::root));
                } else {
                    [step.own_terms, step.received_terms] = self.terms[level as usize];
                }
            }
            if below < levels {
                let leaves = match below < recipe.tree_levels {
                    true => self.beyond(below, Guard::tile),
                    false if is_pruned(below) => self.beyond(below, Guard::root),
                    false => self.is_linked(below),
                };
                (step.to_level, step.sends, step.keeps) =
                    (below as u8, has(below).and(leaves), has(below).and(has(below + 1)));
            }
            step
        };
        let mut steps = Vec::from_iter((0..=levels).map(step));
        if recipe.collective == ReduceScatter && parts > 1 {
            // The host has the results of all parts, of which one is its own.
            let last = &mut steps[levels as usize];
            last.to_hold = last.from_hold;
            let Step { lag, from_hold, keeps, .. } = *last;
            let first_part = (self.place >> recipe.tree_levels) as u16;
            steps.push(Step { lag, from_hold, first_part, own: keeps, keeps, ..IDLE });
        }
        steps
    }

    /// In place of `up`: hosts swap the parts that they have, above the tree levels, until they have all.
    fn gather(&self, recipe: Recipe) -> Vec<Step> {
        let (levels, lowest) = (self.tree.levels(), recipe.tree_levels);
        // A tile that goes by FIFO is received only once all headers have matched, as its sender might otherwise never send it.
        let first_lag = Program::FIRST_HEADER_ROUND + if recipe.is_doubling { 0 } else { levels - 1 };
        let has = self.carries(recipe, lowest);
        let with_parts = |below: u32, place: u32, step| {
            let below = below.max(self.is_alone.into());
            Step { first_part: (place >> below << below >> lowest) as u16, parts: 1 << (below - lowest), ..step }
        };
        let mut steps = Vec::new();
        for below in lowest..=levels {
            let step = at_level(recipe, first_lag, lowest..below);
            if below > lowest {
                let (level, to_hold) = (below - 1, step.from_hold);
                let receives = has.and(self.is_linked(level));
                let step = Step { from_level: level as u8, to_hold, receives, keeps: has, ..step };
                steps.push(with_parts(level, self.place ^ 1 << level, step));
            }
            let sends = if below < levels { has.and(self.is_linked(below)) } else { Guard::NEVER };
            steps.push(with_parts(
                below,
                self.place,
                Step { own: has, keeps: has, sends, to_level: below as u8, ..step },
            ));
        }
        steps
    }

    /// Has the last of `steps` send its result down, and adds one for each tree level.
    fn down(&self, recipe: Recipe, steps: &mut Vec<Step>) {
        let is_wanted = |below| if recipe.collective == Reduce { self.has_root(below) } else { Guard::ALWAYS };
        for level in (0..recipe.tree_levels).rev() {
            let Some(above) = steps.last_mut() else { return };
            let leaves =
                if recipe.collective == Reduce { self.beyond(level, Guard::root) } else { self.is_linked(level) };
            (above.to_level, above.sends) = (level as u8, above.keeps.and(leaves));
            above.keeps = above.keeps.and(is_wanted(level));
            let keeps = self.carries(recipe, level).and(is_wanted(level));
            let (receives, step) = (keeps.and(self.beyond(level, Guard::tile)), after(above.lag, hop_rounds(recipe)));
            let step = Step { parts: above.parts, own: above.keeps, receives, keeps, from_level: level as u8, ..step };
            steps.push(step);
        }
        if let Some(last) = steps.last_mut() {
            last.keeps = last.keeps.and(is_wanted(0));
        }
    }
}
