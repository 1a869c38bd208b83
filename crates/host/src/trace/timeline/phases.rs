// SPDX-License-Identifier: Apache-2.0
//! A call's time, divided into waiting and moving data. It does no I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::trace::Activity;

/// One thread's wait, and the ranks that it is known to have been for.
pub(super) type Wait = (Range<u64>, Vec<usize>);

/// Covers `call` without a gap. The block counts as waiting while any of its threads is, and for all their ranks.
pub(super) fn phases(call: Range<u64>, waits: &[Wait]) -> Vec<(Range<u64>, Activity)> {
    let edges = waits.iter().flat_map(|(time, ranks)| [(time.start, 1, &ranks[..]), (time.end, -1, &ranks[..])]);
    let mut edges: Vec<(u64, i32, &[usize])> = edges.chain([(call.end, 0, &[][..])]).collect();
    edges.sort_by_key(|&(time, ..)| time);
    let (mut phases, mut reached) = (Vec::<(Range<u64>, Activity)>::new(), call.start);
    let (mut waiters, mut awaited) = (0, BTreeMap::<usize, i32>::new());
    for (time, change, ranks) in edges {
        let time = time.min(call.end);
        if time > reached {
            let ranks = || awaited.iter().filter(|&(_, &count)| count > 0).map(|(&rank, _)| rank).collect();
            let activity = if waiters > 0 { Activity::Waiting(ranks()) } else { Activity::Moving };
            match phases.last_mut() {
                Some((before, same)) if *same == activity => before.end = time,
                _ => phases.push((reached..time, activity)),
            }
            reached = time;
        }
        waiters += change;
        ranks.iter().for_each(|&rank| *awaited.entry(rank).or_default() += change);
    }
    phases
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Activity::{Moving, Waiting};

    #[test]
    fn waits_that_overlap_are_joined_and_kept_within_their_call() {
        let waits = [
            (20..40, vec![1]),
            (5..30, vec![2]),
            (22..28, vec![1]),
            (40..50, vec![]),
            (45..55, vec![]),
            (70..70, vec![3]),
            (90..120, vec![3]),
        ];
        let expected = [
            (10..20, Waiting(vec![2])),
            (20..30, Waiting(vec![1, 2])),
            (30..40, Waiting(vec![1])),
            (40..55, Waiting(vec![])),
            (55..90, Moving),
            (90..100, Waiting(vec![3])),
        ];
        assert_eq!(phases(10..100, &waits), expected);
        assert_eq!((phases(10..20, &[]), phases(10..10, &waits)), (vec![(10..20, Moving)], vec![]));
    }
}
