// SPDX-License-Identifier: Apache-2.0
//! How links are repaired.
//!
//! A rank starts with links to the ranks 1, 2, 4... ahead and behind. From then on it keeps one to the
//! next rank ahead that has not gone, so those that remain always form a ring, and every rank is watched.

use super::{Leaving, Overlay};

/// How many times further a rank looks ahead at each tick at which none answers.
const STRIDE: usize = 8;

impl Overlay {
    pub(super) fn repair_ring(&mut self) {
        let next = self.ahead().next();
        let before = std::mem::replace(&mut self.successor, next.unwrap_or(self.rank));
        if let Some(next) = next.filter(|&next| next != before)
            && !matches!(self.leaving, Some(Leaving { noted: true, .. }))
        {
            self.links.reach(next);
        }
    }

    /// Dials past ranks that do not answer, so that a long run of them costs one timeout and not one each.
    pub(super) fn probe_ahead(&mut self) {
        let quiet = self.ahead().take_while(|&rank| self.links.answers(rank) == Some(false)).count();
        let unheard = self.ahead().take(STRIDE * quiet).take_while(|&rank| self.links.answers(rank) != Some(true));
        for rank in unheard.collect::<Vec<_>>() {
            self.links.reach(rank);
        }
    }

    /// Whether a dial to `peer` only probed, and a nearer rank has answered.
    pub(super) fn is_needless(&self, peer: usize) -> bool {
        let has_messages = self.links.dialing.get(&peer).is_some_and(|dialing| !dialing.message.is_empty());
        let mut nearer = self.ahead().take_while(|&rank| rank != peer);
        self.heartbeat.is_some()
            && !has_messages
            && !self.is_given_up(peer)
            && nearer.any(|rank| self.links.answers(rank) == Some(true))
    }

    /// The other ranks that are not given up, nearest first.
    fn ahead(&self) -> impl Iterator<Item = usize> {
        let ring = (0..self.size).map(|step| (self.successor + step) % self.size);
        ring.take_while(|&rank| rank != self.rank).filter(|&rank| !self.is_given_up(rank))
    }

    fn is_given_up(&self, rank: usize) -> bool {
        self.log.has_gone(rank) || self.suspects.contains_key(&rank)
    }
}
