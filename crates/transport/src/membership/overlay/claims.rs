// SPDX-License-Identifier: Apache-2.0
//! Making claims and answering them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Delivery, Overlay};
use crate::membership::election::Campaign;
use crate::membership::event_log::ClaimId;
use crate::wire::{Item, Message};

impl Overlay {
    /// Asks that `members` be the side that goes on. With no `timeout` it only tells, and nothing is delivered.
    pub(crate) fn claim(&mut self, number: u64, members: Arc<[usize]>, timeout: Option<Duration>, now: Instant) {
        self.campaign =
            timeout.filter(|_| !self.is_expelled()).map(|timeout| Campaign::new(number, members.clone(), timeout, now));
        self.spread(Item::Claimed { rank: self.rank, number, members }, None, now);
        self.settle(now);
    }

    pub(super) fn answer(&mut self, claim @ (claimant, number): ClaimId, members: &[usize]) {
        if self.log.is_out(self.rank) {
            return;
        }
        // After a loss, the job has moved to the child that this rank lives on in.
        let objects = self.lives_on && self.log.round().out > 0 && members.binary_search(&self.rank).is_err();
        let consents = !objects && self.voter.consents(claim, members, &self.log);
        if claimant == self.rank {
            self.count(claimant, number, consents);
        } else {
            self.post(claimant, Message::Ballot { number, consents });
        }
    }

    pub(super) fn count(&mut self, voter: usize, number: u64, consents: bool) {
        if let Some(campaign) = &mut self.campaign {
            campaign.count(voter, number, consents);
        }
    }

    pub(super) fn judge_claim(&mut self, now: Instant) {
        let Some(campaign) = &self.campaign else { return };
        let Some(outcome) = campaign.outcome(self.size, &self.log, self.proofs_due.is_some(), now) else { return };
        let number = campaign.number;
        self.campaign = None;
        if outcome.is_err() {
            self.spread(Item::Withdrawn { rank: self.rank, number }, None, now);
        }
        self.deliveries.push_back(Delivery::ClaimEnded { number, outcome });
    }
}
