// SPDX-License-Identifier: Apache-2.0
//! The ways in which a rank stops making calls, and how the others come to know.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, Release};

use quoit_kernels::abi::{CallNumber, Commands};

use super::story::{Departure, Notice, Plot, Story};
use super::{Health, Subscribers, Subscription, diagnosis};
use crate::{Error, lock};

#[derive(Default)]
pub(super) struct Departures {
    reasons: BTreeMap<usize, Departure>,
    followers: Subscribers,
}

impl Health {
    pub(crate) fn abort(&self, rank: usize) {
        tracing::debug!(rank, communicator = self.short_name(), "aborting");
        let stall = self.control(rank).stall();
        let missing = stall.map_or(Vec::new(), |(_, mask)| self.recorder(rank).awaited(mask));
        if let (Some(courier), Some((call, _))) = (&self.courier, stall)
            && self.needs_roll_call(rank, call)
            && !self.is_stopping(rank)
        {
            let plot = Plot::Aborted { rank, missing: Vec::new() };
            courier.confess(self, Story { call: call.get(), plot, needs_roll_call: true });
        }
        self.stop(rank, Error::Aborted { rank, call: stall.map(|(call, _)| call.get()), missing });
        self.order(rank, Commands::RELEASE);
        self.resign(rank, "it was aborted");
    }

    pub(crate) fn revoke(&self, rank: usize) {
        tracing::debug!(rank, communicator = self.short_name(), "revoking");
        self.stop(rank, Error::Revoked { rank, call: self.control(rank).stall().map(|(call, _)| call.get()) });
        self.order(rank, Commands::RELEASE);
    }

    /// Tells the others not to wait for this rank as they recover.
    fn resign(&self, rank: usize, reason: &str) {
        let record = self.record(rank);
        if !record.resigned.swap(true, Relaxed) {
            record.mesh.get().inspect(|mesh| mesh.resign(reason));
        }
    }

    /// Stops a rank whose device will run nothing more, not even the end of a failing kernel.
    pub(super) fn bury(&self, rank: usize, error: Error) {
        self.resign(rank, &error.to_string());
        self.stop(rank, error);
        if self.note_dead(rank) {
            self.courier.iter().for_each(|courier| courier.announce(&Notice::Died));
        }
    }

    /// Tells this host's kernels. Returns whether it was news to them.
    pub(super) fn note_dead(&self, rank: usize) -> bool {
        let (_writing, Ok(index)) = (lock(&self.departures), self.near.binary_search(&rank)) else { return false };
        // Relaxed: the words vouch for no other memory.
        let known = self.records[0].control.dead().load(Relaxed);
        self.records.iter().for_each(|record| record.control.dead().store(known | 1 << index, Relaxed));
        known >> index & 1 == 0
    }

    /// Fails the job, in the same words on both ends of the connection that broke.
    pub(crate) fn blame_network(&self, rank: usize, error: &Error) {
        self.raise(rank, Departure::failed(rank, error).story(self.next_call(rank)));
    }

    /// Stops a rank whose next call has not so much as begun by its deadline.
    pub(crate) fn miss_deadline(&self, rank: usize) {
        let (call, last_calls) = (self.next_call(rank), vec![diagnosis::standing(self, rank).describe()]);
        self.fail(rank, Error::Timeout { call, timeout: self.timeout, missing: vec![rank], last_calls });
    }

    /// Whether the rank has waited long in collective `call`, perhaps for ranks that its kernels cannot see.
    pub(super) fn needs_roll_call(&self, rank: usize, call: CallNumber) -> bool {
        self.spans_hosts() && self.control(rank).latest_begun() == call
    }

    /// Stops the rank for a reason that arose on the host. It never waits.
    pub(crate) fn stop(&self, rank: usize, error: Error) {
        let record = self.record(rank);
        let first = if self.has_fault() { &error } else { record.error.get_or_init(|| error.clone()) };
        // Release: pairs with `own_error`.
        record.stopped.store(true, Release);
        self.depart(rank, Departure::failed(rank, first));
    }

    /// The same, and returns the rank's first error.
    pub(crate) fn fail(&self, rank: usize, error: Error) -> Error {
        self.stop(rank, error.clone());
        self.own_error(rank).cloned().unwrap_or(error)
    }

    pub(crate) fn leave(&self, rank: usize, reason: &str) {
        if let Some(courier) = &self.courier {
            // Only this rank may know why a call failed.
            courier.advance(self);
        }
        self.depart(rank, Departure::gone(rank, reason));
        self.order(rank, Commands::RELEASE);
    }

    /// Yields each rank that has departed, and each that does.
    pub(crate) fn follow_departures(&self) -> Subscription {
        let follower = Subscription::default();
        lock(&self.departures).followers.admit(&follower);
        follower
    }

    /// Whether some rank, this one included, will make no more calls.
    pub(crate) fn has_any_departed(&self) -> bool {
        !lock(&self.departures).reasons.is_empty()
    }

    pub(crate) fn has_departed(&self, rank: usize) -> bool {
        lock(&self.departures).reasons.contains_key(&rank)
    }

    /// The ranks of this host that will touch no memory again, as their devices or processes have ended. One bit each.
    pub(crate) fn dead(&self) -> u64 {
        let has_ended =
            |rank| self.has_departed(rank) && self.courier.as_ref().is_some_and(|courier| courier.mesh.has_ended(rank));
        let ended: u64 = self.near.iter().enumerate().map(|(index, &rank)| u64::from(has_ended(rank)) << index).sum();
        // Relaxed: what has ended has no accesses left to order.
        ended | self.records[0].control.dead().load(Relaxed)
    }

    pub(super) fn departure(&self, rank: usize) -> Option<Departure> {
        lock(&self.departures).reasons.get(&rank).cloned()
    }

    fn depart(&self, rank: usize, departure: Departure) {
        let notice = Notice::Departed { first_unfinished: self.next_call(rank), departure: departure.clone() };
        if self.record_departure(rank, departure)
            && let Some(courier) = &self.courier
        {
            courier.announce(&notice);
        }
        self.order(rank, Commands::STOP);
    }

    /// Tells this host's kernels, unless it is known already. Returns whether it was news.
    pub(super) fn record_departure(&self, rank: usize, departure: Departure) -> bool {
        let mut departures = lock(&self.departures);
        if departures.reasons.contains_key(&rank) {
            return false;
        }
        departures.reasons.insert(rank, departure);
        if let Ok(index) = self.near.binary_search(&rank) {
            for departed in self.records.iter().map(|record| record.control.departed()) {
                // Release: a kernel that sees the bit must see the headers of the calls that the rank finished.
                departed.store(departed.load(Relaxed) | 1 << index, Release);
            }
        }
        departures.followers.tell(rank);
        true
    }
}
