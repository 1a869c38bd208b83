// SPDX-License-Identifier: Apache-2.0
//! Which side goes on from a shrink.
//!
//! A side's first member floods a claim, and every rank that is not out answers it, whether it is a member or not. No
//! rank consents to two sides that have no member in common. A claim wins once those that consent outnumber all others
//! that may be in the job, or match them and have the lowest rank. So two such sides never both win.
//!
//! A rank that has gone may have consented to a rival first, but then that claim has come before the news that it has
//! gone. So ranks that have gone count for neither side only while no rival is known.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::event_log::{ClaimId, EventLog};
use crate::base::{Error, Result};

/// Whether two rising lists of ranks have none in common.
fn are_rivals(one: &[usize], other: &[usize]) -> bool {
    one.iter().all(|rank| other.binary_search(rank).is_err())
}

/// Whether a side goes on against the rest. In a tie, that with the lowest rank does.
pub(super) fn prevails(side: usize, rest: usize, has_lowest: impl FnOnce() -> bool) -> bool {
    side > rest || (side == rest && has_lowest())
}

/// A rank's answers to claims.
#[derive(Default)]
pub(super) struct Voter {
    consented: Vec<ClaimId>,
}

impl Voter {
    pub(super) fn consents(&mut self, claim: ClaimId, members: &[usize], log: &EventLog) -> bool {
        let mut binding = self.consented.iter().filter_map(|&earlier| log.claim(earlier));
        let consents = !binding.any(|earlier| are_rivals(earlier, members));
        self.consented.extend(consents.then_some(claim));
        consents
    }
}

/// A rank's own claim, while it is undecided.
pub(super) struct Campaign {
    pub(super) number: u64,
    members: Arc<[usize]>,
    timeout: Duration,
    pub(super) deadline: Option<Instant>,
    answered: HashSet<usize>,
    consenting: BTreeSet<usize>,
}

impl Campaign {
    pub(super) fn new(number: u64, members: Arc<[usize]>, timeout: Duration, now: Instant) -> Campaign {
        let deadline = now.checked_add(timeout);
        Campaign { number, members, timeout, deadline, answered: HashSet::new(), consenting: BTreeSet::new() }
    }

    pub(super) fn count(&mut self, rank: usize, number: u64, consents: bool) {
        if number == self.number && self.answered.insert(rank) && consents {
            self.consenting.insert(rank);
        }
    }

    /// How it has ended among `size` ranks, once it has. While it `awaits_proofs` of deaths, it is no minority yet.
    pub(super) fn outcome(&self, size: usize, log: &EventLog, awaits_proofs: bool, now: Instant) -> Option<Result<()>> {
        let has_rival = log.claims().any(|other| are_rivals(&self.members, other));
        let counts = |rank: &usize| has_rival || self.consenting.contains(rank) || !log.is_out_of_job(*rank);
        let side = self.consenting.len();
        let neither = log.out().filter(|rank| !counts(rank)).count();
        let has_lowest = || (0..size).find(counts).is_some_and(|rank| self.consenting.contains(&rank));
        if prevails(side, size - neither - side, has_lowest) {
            return Some(Ok(()));
        }
        let is_silent = |rank: &usize| !self.answered.contains(rank);
        let is_due = self.deadline.is_some_and(|deadline| now >= deadline);
        if self.answered.len() + log.out().filter(is_silent).count() < size {
            let missing = || (0..size).filter(|rank| is_silent(rank) && !log.is_out(*rank)).collect();
            let detail = "too few have consented to the shrink, and those may still be alive";
            is_due.then(|| Err(Error::TimedOut { timeout: self.timeout, missing: missing(), detail: detail.into() }))
        } else if has_rival || side < self.answered.len() {
            Some(Err(Error::left_out()))
        } else {
            (is_due || !awaits_proofs)
                .then(|| Err(Error::Minority { reachable: self.consenting.iter().copied().collect() }))
        }
    }
}
