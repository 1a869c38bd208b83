// SPDX-License-Identifier: Apache-2.0
//! The calls that a rank's caller has tried and not made. No peer can see those, and one may be waiting for them.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::base::call::Verb;

/// A call of one kind cannot be a refused one of another, made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallKind {
    /// Any collective.
    Collective,
    /// Sends and receives.
    Messages,
    /// Any that blocks until other ranks have made it too, such as a split.
    SetUp,
}

impl CallKind {
    pub(crate) fn of(verb: Verb) -> CallKind {
        if verb.is_message() { CallKind::Messages } else { CallKind::Collective }
    }
}

/// How many calls of each [`CallKind`] a rank has made, in that order.
pub(super) type Counts = [u64; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Extent {
    /// One call, which the caller may correct and make again.
    Call(CallKind),
    /// Whichever comes next, as memory for it could not be had.
    Shortage,
    /// All from now on.
    Finalized,
}

/// Where among a rank's calls one was refused. Ranks that ran the same bad line of a program have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    extent: Extent,
    position: u64,
}

struct Refusal {
    extent: Extent,
    reason: String,
    since: Instant,
    counts: Counts,
    /// Whether a graph has been replayed since, which may have been the call.
    is_overtaken: bool,
}

impl Refusal {
    /// Whether it may be why the rank has not made a call of this kind: it was of that kind, or no call has followed it.
    fn explains(&self, kind: CallKind, counts: Counts) -> bool {
        self.stands(counts) && (!matches!(self.extent, Extent::Call(own) if own != kind) || counts == self.counts)
    }

    /// Ranks have no common count of messages, so a refusal just before the latest launch of those is at 0.
    fn mark(&self, counts: Counts) -> Option<Mark> {
        let position = match self.extent {
            Extent::Call(CallKind::Messages) => {
                (counts[CallKind::Messages as usize] <= self.counts[CallKind::Messages as usize] + 1).then_some(0)?
            }
            Extent::Call(kind) => self.counts[kind as usize],
            Extent::Shortage => self.counts[CallKind::Collective as usize],
            Extent::Finalized => return None,
        };
        Some(Mark { extent: self.extent, position })
    }

    fn stands(&self, counts: Counts) -> bool {
        match self.extent {
            Extent::Call(kind) => !self.is_overtaken && counts[kind as usize] == self.counts[kind as usize],
            Extent::Shortage => !self.is_overtaken && counts == self.counts,
            Extent::Finalized => true,
        }
    }
}

/// The latest of each extent, oldest first.
#[derive(Default)]
pub(super) struct Refusals(Vec<Refusal>);

impl Refusals {
    /// A caller that keeps trying in vain gets no more time for that.
    pub(super) fn add(&mut self, extent: Extent, reason: String, counts: Counts, now: Instant) {
        let earlier = self.0.iter().find(|refusal| refusal.extent == extent && refusal.stands(counts));
        let since = earlier.map_or(now, |refusal| refusal.since);
        self.remove(extent);
        self.0.push(Refusal { extent, reason, since, counts, is_overtaken: false });
    }

    pub(super) fn remove(&mut self, extent: Extent) {
        self.0.retain(|refusal| refusal.extent != extent);
    }

    pub(super) fn note_replay(&mut self) {
        self.0.iter_mut().for_each(|refusal| refusal.is_overtaken = true);
    }

    /// The reason for the latest that stands.
    pub(super) fn reason(&self, counts: Counts) -> Option<String> {
        self.0.iter().rfind(|refusal| refusal.stands(counts)).map(|refusal| refusal.reason.clone())
    }

    pub(super) fn marks(&self, counts: Counts) -> Vec<Mark> {
        self.0.iter().filter_map(|refusal| refusal.mark(counts)).collect()
    }

    /// What has kept the rank from a call of this kind, and since when. `theirs` are the marks of the rank that waits
    /// for it. If both had the same call refused, this one has moved on too, and is merely late.
    pub(super) fn obstacle(&self, kind: CallKind, counts: Counts, theirs: &[Mark]) -> Option<(&str, Instant)> {
        let is_shared = |refusal: &Refusal| refusal.mark(counts).is_some_and(|mark| theirs.contains(&mark));
        let refusal = self.0.iter().rfind(|refusal| refusal.explains(kind, counts) && !is_shared(refusal))?;
        Some((&refusal.reason, refusal.since))
    }
}
