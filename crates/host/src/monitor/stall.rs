// SPDX-License-Identifier: Apache-2.0
//! Which ranks a long wait is for, and what they last did.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::progress::Progress;
use super::waits::Need;

/// For how long an answer counts. A rank answers at most once a second, so one that came before a question may be its only one.
const FRESH: Duration = Duration::from_secs(3);

/// What late ranks have said of themselves.
#[derive(Default)]
pub(super) struct Answers(BTreeMap<usize, (Instant, Progress)>);

impl Answers {
    pub(super) fn add(&mut self, rank: usize, progress: Progress, now: Instant) {
        self.0.insert(rank, (now, progress));
    }

    pub(super) fn of(&self, rank: usize, now: Instant) -> Option<&Progress> {
        self.0.get(&rank).filter(|(time, _)| now < *time + FRESH).map(|(_, progress)| progress)
    }

    /// The ranks that have said that they have yet to meet `need`.
    pub(super) fn late_for(&self, need: &Need, now: Instant) -> impl Iterator<Item = usize> {
        let is_late = move |&rank: &usize| self.of(rank, now).is_some_and(|progress| need.is_unmet_by(progress));
        self.0.keys().copied().filter(|&rank| need.concerns(rank)).filter(is_late)
    }
}

/// A wait that has lasted long enough to be spoken of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StallWarning {
    pub(crate) waiter: Stalled,
    pub(crate) waited: Duration,
    /// Rising, and the last call of each in words.
    pub(crate) missing: Vec<usize>,
    pub(crate) last_calls: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stalled {
    Collective(u64),
    /// Before the collective with this number.
    Messages(u64),
    /// The name reads like "make a window".
    SetUp(String),
}
