// SPDX-License-Identifier: Apache-2.0
//! The model's choice for every collective and size, worked out once so that a call only looks it up.

use std::{array, fmt};

use quoit_kernels::abi::Collective::{self, *};
use quoit_kernels::abi::Schedule;

use super::{Model, Shape};
use crate::base::tuning::{Knobs, Tuning};

/// Those that have a choice, in the order of their codes.
pub(super) const COLLECTIVES: [Collective; 8] =
    [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Gather, Scatter, AllToAll];
/// Sizes fall in classes that end at 5, 6, 7 and 8 times each power of two. The last has no end.
const CLASSES: usize = 128;

#[derive(Clone, Copy)]
pub(crate) struct Choices([[Schedule; CLASSES]; COLLECTIVES.len()]);

fn class_of(bytes: u64) -> usize {
    let below = bytes.max(5) - 1;
    let shift = below.ilog2() - 2;
    (4 * shift as usize + (below >> shift) as usize % 4).min(CLASSES - 1)
}

fn largest_in(class: usize) -> u64 {
    (5 + class as u64 % 4) << (class / 4)
}

impl Choices {
    /// Stands in until the model is whole.
    pub(super) const NONE: Choices = Choices([[Schedule::Direct; CLASSES]; COLLECTIVES.len()]);

    pub(super) fn new(model: Model, tuning: &Tuning) -> Choices {
        Choices(COLLECTIVES.map(|collective| {
            array::from_fn(|class| choose(model, tuning, Shape { collective, bytes: largest_in(class) }))
        }))
    }

    pub(crate) fn get(&self, Shape { collective, bytes }: Shape) -> Schedule {
        // A barrier is an empty all-to-all.
        self.0.get(collective.evened() as usize).unwrap_or(&self.0[AllToAll as usize])[class_of(bytes)]
    }
}

fn choose(model: Model, Tuning { links, knobs }: &Tuning, shape: Shape) -> Schedule {
    let cost = |schedule| match limit(knobs, schedule) {
        Some(most) if shape.bytes <= most => f64::NEG_INFINITY,
        Some(_) => f64::INFINITY,
        None => model.time(links, schedule, shape),
    };
    let costs = model.candidates(shape).map(|schedule| (schedule, cost(schedule)));
    costs.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Schedule::Direct, |(schedule, _)| schedule)
}

/// The size up to which a knob asks for `schedule`, and past which it rules it out.
fn limit(knobs: &Knobs, schedule: Schedule) -> Option<u64> {
    match schedule {
        Schedule::OneShot => knobs.one_shot_bytes,
        Schedule::TwoShot => knobs.two_shot_bytes,
        Schedule::RingLl => knobs.ring_ll_bytes,
        Schedule::Doubling => knobs.doubling_bytes,
        _ => None,
    }
}

/// Shows the largest size of each run of one schedule.
impl fmt::Debug for Choices {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let runs = |row: &[Schedule; CLASSES]| -> Vec<_> {
            let ends = (0..CLASSES).filter(|&class| row.get(class + 1) != Some(&row[class]));
            ends.map(|class| (row[class], largest_in(class))).collect()
        };
        f.debug_map().entries(COLLECTIVES.iter().zip(self.0.iter().map(runs))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_the_sizes_up_to_its_largest() {
        for class in 0..CLASSES - 1 {
            assert_eq!([0, 1].map(|more| class_of(largest_in(class) + more)), [class, class + 1]);
        }
        assert_eq!([0, u64::MAX].map(class_of), [0, CLASSES - 1]);
        assert!(COLLECTIVES.iter().enumerate().all(|(code, &collective)| collective as usize == code));
    }
}
