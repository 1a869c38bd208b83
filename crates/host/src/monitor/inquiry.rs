// SPDX-License-Identifier: Apache-2.0
//! How ranks that share no process come to tell the same story of a fault. It does no I/O.
//!
//! A rank that can explain a failed call testifies, and each rank that hears of that does so too, once.
//! The verdict is a function of all testimony, so it is the same everywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::story::{Plot, Story, Testimony};

/// How long a rank that is neither heard from nor known to be gone can put off the verdict.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// How long a mismatch waits for more ranks to make the call, so as to show what each gave.
pub(super) const CANVASS: Duration = Duration::from_secs(1);

pub(super) struct Inquiry {
    size: usize,
    testimony: BTreeMap<usize, Testimony>,
    /// The ranks that have testified, or never will.
    settled: BTreeSet<usize>,
    opened: Option<Instant>,
}

impl Inquiry {
    pub(super) fn new(size: usize) -> Inquiry {
        Inquiry { size, testimony: BTreeMap::new(), settled: BTreeSet::new(), opened: None }
    }

    pub(super) fn hear(&mut self, rank: usize, testimony: Testimony, now: Instant) {
        self.opened.get_or_insert(now);
        self.testimony.entry(rank).or_insert(testimony);
        self.settled.insert(rank);
    }

    pub(super) fn excuse(&mut self, rank: usize) {
        self.settled.insert(rank);
    }

    pub(super) fn is_open(&self) -> bool {
        self.opened.is_some()
    }

    pub(super) fn has_heard(&self, rank: usize) -> bool {
        self.testimony.contains_key(&rank)
    }

    /// The earliest finding so far. Of equals, one that will name all missing ranks, and then the lowest rank's.
    pub(super) fn finding(&self) -> Option<&(u64, Story)> {
        self.testimony
            .values()
            .filter_map(|testimony| testimony.finding.as_ref())
            .min_by_key(|(call, story)| (*call, !story.needs_roll_call))
    }

    /// Whether a rank whose own call has not failed should put off its testimony, until that has.
    pub(super) fn awaits_headers(&self, now: Instant) -> bool {
        let is_mismatch = matches!(self.finding(), Some((_, Story { plot: Plot::Mismatch { .. }, .. })));
        is_mismatch && self.opened.is_some_and(|opened| now < opened + CANVASS)
    }

    pub(super) fn verdict(&self, now: Instant) -> Option<Story> {
        if self.settled.len() < self.size && now < self.opened? + PATIENCE {
            return None;
        }
        let mut story = self.finding()?.1.clone();
        let standing = |rank| self.testimony.get(&rank).map(|testimony| testimony.standing);
        if let Plot::Mismatch { headers, placements } = &mut story.plot {
            for (&rank, testimony) in &self.testimony {
                if let Some((_, words)) = testimony.header.filter(|&(call, _)| call == story.call) {
                    headers.insert(rank, words);
                    placements.extend(testimony.placement.map(|placement| (rank, placement)));
                }
            }
        }
        if let Plot::Timeout { missing, .. } | Plot::Aborted { missing, .. } = &mut story.plot
            && story.needs_roll_call
        {
            let has_begun = |rank| standing(rank).is_some_and(|standing| standing.begun >= story.call);
            *missing = (0..self.size).filter(|&rank| !has_begun(rank)).collect();
        }
        Some(story.with_last_calls(standing))
    }
}

#[cfg(test)]
mod tests {
    use super::super::story::Standing;
    use super::*;

    fn unaware(begun: u64) -> Testimony {
        Testimony {
            finding: None,
            header: None,
            placement: None,
            standing: Standing { begun, finished: begun, ..Standing::default() },
        }
    }

    fn found(call: u64, plot: Plot) -> Testimony {
        Testimony { finding: Some((call, Story { call, plot, needs_roll_call: true })), ..unaware(call) }
    }

    #[test]
    fn the_verdict_waits_for_all_and_does_not_depend_on_their_order() {
        let answers = [
            found(5, Plot::Overlap { rank: 0 }),
            found(4, Plot::Overlap { rank: 1 }),
            found(4, Plot::Overlap { rank: 2 }),
        ];
        for order in [[0, 1, 2], [2, 1, 0], [2, 0, 1]] {
            let (mut inquiry, now) = (Inquiry::new(4), Instant::now());
            inquiry.excuse(3);
            for rank in order {
                assert_eq!(inquiry.verdict(now), None);
                inquiry.hear(rank, answers[rank].clone(), now);
            }
            assert_eq!(inquiry.verdict(now), answers[1].clone().finding.map(|(_, story)| story));
        }
    }

    #[test]
    fn a_timeout_names_the_ranks_that_are_behind_or_silent() {
        let timeout = |missing, last_calls| Plot::Timeout { timeout: Duration::ZERO, missing, last_calls };
        let (mut inquiry, now) = (Inquiry::new(4), Instant::now());
        inquiry.hear(1, found(7, timeout(Vec::new(), Vec::new())), now);
        inquiry.hear(0, unaware(6), now);
        inquiry.hear(2, unaware(7), now);
        assert_eq!(inquiry.verdict(now + PATIENCE / 2), None);
        assert_eq!(
            inquiry.verdict(now + PATIENCE).unwrap().plot,
            timeout(vec![0, 3], vec!["none".into(), "unknown, as it does not answer".into()])
        );
    }

    #[test]
    fn a_mismatch_takes_the_headers_of_its_own_call_from_all_testimony() {
        let (mut inquiry, now) = (Inquiry::new(4), Instant::now());
        inquiry.hear(
            0,
            found(7, Plot::Mismatch { headers: [(0, [1, 0]), (1, [2, 0])].into(), placements: [].into() }),
            now,
        );
        assert!(inquiry.awaits_headers(now) && !inquiry.awaits_headers(now + CANVASS));
        inquiry.hear(1, unaware(7), now);
        inquiry.hear(2, Testimony { header: Some((7, [3, 0])), ..unaware(7) }, now);
        inquiry.hear(3, Testimony { header: Some((6, [4, 0])), ..unaware(6) }, now);
        let headers = [(0, [1, 0]), (1, [2, 0]), (2, [3, 0])].into();
        assert_eq!(inquiry.verdict(now).unwrap().plot, Plot::Mismatch { headers, placements: [].into() });
    }
}
