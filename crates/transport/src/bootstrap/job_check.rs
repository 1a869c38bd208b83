// SPDX-License-Identifier: Apache-2.0
//! How a root at an address finds that its callers are of two jobs, or of one job with two secrets.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::base::Digest;
use crate::wire::Provenance;

/// How long a rank has to check in once a caller has claimed its number with another secret, who may be a stranger.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

pub(super) const NAME_THE_JOBS: &str =
    "two jobs at one address cannot be told apart, so set QUOIT_JOB to a name that only one job's ranks have";

pub(crate) fn secrets_differ(rank: usize) -> String {
    format!(
        "rank {rank} and rank 0 have different secrets: set QUOIT_SECRET to the same long random value on all ranks, or \
         on none if they share a home folder"
    )
}

#[derive(Default)]
pub(super) struct JobCheck {
    /// The first rank to check in and its id, and the first that has another.
    first: Option<(usize, Option<Digest>)>,
    other: Option<usize>,
    /// Whether some rank has been handed its id, so that all should have that.
    is_handed: bool,
    /// For each scope of an origin, its starter and the rank that gave it.
    starters: HashMap<Digest, (Digest, usize)>,
    /// The ranks that have been locked out, and when the time of each is up, soonest first.
    locked_out: HashSet<usize>,
    doubts: VecDeque<(Instant, usize)>,
}

impl JobCheck {
    /// Notes a check-in, and returns why it is of another job than an earlier one, if it is.
    pub(super) fn objection(&mut self, rank: usize, provenance: Provenance) -> Option<String> {
        let (first, id) = *self.first.get_or_insert((rank, provenance.id));
        self.other = self.other.or((provenance.id != id).then_some(rank));
        self.is_handed |= provenance.is_handed;
        if let Some(other) = self.other.filter(|_| self.is_handed) {
            return Some(format!("ranks {first} and {other} have different unique ids; {NAME_THE_JOBS}"));
        }
        let origin = provenance.origin?;
        let (starter, earlier) = *self.starters.entry(origin.scope).or_insert((origin.starter, rank));
        let cause = "were not started by the same shell or launcher, and may be of different jobs";
        (starter != origin.starter).then(|| format!("ranks {earlier} and {rank} {cause}; {NAME_THE_JOBS}"))
    }

    /// Whether all that have checked in have one id, which no other job has.
    pub(super) fn has_one_id(&self) -> bool {
        matches!(self.first, Some((_, Some(_)))) && self.other.is_none()
    }

    /// Whether those that have checked in could as well belong to another rank 0, which has the id `rival`.
    pub(super) fn could_be_of(&self, rival: Option<Digest>) -> bool {
        self.first.is_some_and(|(_, id)| id == rival || !self.has_one_id())
    }

    pub(super) fn note_locked_out(&mut self, rank: usize, now: Instant) {
        if self.locked_out.insert(rank) {
            self.doubts.push_back((now + GRACE_PERIOD, rank));
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.doubts.front().map(|&(due, _)| due)
    }

    /// A rank that was locked out, whose time is up, and that `is_absent`.
    pub(super) fn overdue(&mut self, now: Instant, is_absent: impl Fn(usize) -> bool) -> Option<usize> {
        let due = self.doubts.partition_point(|&(due, _)| now >= due);
        // Ranks that have been handed an id need no other secret, so that caller was not one of them.
        self.doubts.drain(..due).map(|(_, rank)| rank).find(|&rank| !self.is_handed && is_absent(rank))
    }
}
