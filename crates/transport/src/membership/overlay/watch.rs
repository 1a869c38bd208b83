// SPDX-License-Identifier: Apache-2.0
//! When a rank is lost. Only a process watcher says that it is dead.
//!
//! A connection also closes, or is refused, when the others have given this rank up and moved on. So
//! a peer is blamed at once for hanging up only while leases show that they cannot have.
//!
//! Both ends of a broken link find fault with the other. The one that waits longer hears first that it
//! is out. That is the one that hears few others, or else the higher rank.
//!
//! Where pauses are allowed, only a host's silence counts. A rank that is silent on a host that answers is paused, and
//! stays in the job. Its neighbours dial past it, as past any that is quiet, so news still reaches all others.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::{Duration, Instant};

use super::{Overlay, Suspect};
use crate::base::descriptors::SHORTAGE;
use crate::membership::links::{End, State};
use crate::socket::{Action, DOUBT, HeartbeatTimeout, Link, TICKS};
use crate::wire::{Item, clip};

/// How long better news of a suspect has to come by another way, or half the heartbeat timeout if less.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How much longer the higher rank waits when a link between hosts is reset.
const DEFERENCE: Duration = Duration::from_millis(100);
/// How many ticks longer it waits when a link is silent. A rank that hears few others waits twice that.
const EXTRA_TICKS: u32 = 2;

impl Overlay {
    /// Keeps the time in which this rank did not run from counting against suspects.
    pub(super) fn resume(&mut self, pause: Duration, now: Instant) {
        let Some(HeartbeatTimeout(timeout)) = self.heartbeat else { return };
        if pause > timeout && !self.allows_pauses {
            self.woke = Some(now);
        }
        let latest = now + self.grace_period();
        for suspect in self.suspects.values_mut() {
            suspect.due = (suspect.due + pause).min(latest);
        }
    }

    pub(super) fn closed(&mut self, link: Link, reason: &str, hung_up: bool, now: Instant) {
        let Some(end @ End { peer, state: State::Open, is_local, .. }) = self.links.remove(link) else { return };
        let has_hung_up = hung_up && self.heartbeat.is_none_or(|heartbeat| heartbeat.lease_holds(end.confirmed(), now));
        if self.leaving.is_some() {
            // Ranks that both leave hang up on each other without ceremony.
            self.suspect(peer, reason.into(), has_hung_up, now + GRACE_PERIOD);
        } else if !self.has_begun || (has_hung_up && (is_local || self.rank < peer)) {
            self.lose(peer, reason, has_hung_up, now);
        } else if !self.log.has_gone(peer) {
            // If the peer is there and has given this rank up, it will say so.
            self.links.actions.push_back(Action::Dial(peer));
            let wait = self.grace_period();
            self.suspect(peer, reason.into(), has_hung_up, now + if has_hung_up { DEFERENCE.min(wait) } else { wait });
        }
    }

    pub(super) fn unreachable(&mut self, peer: usize, reason: &str, refused: bool, now: Instant) {
        let Some(dialing) = self.links.dialing.get_mut(&peer) else { return };
        if !refused && self.heartbeat.is_some() && self.leaving.is_none() {
            // It is silence like any other, and may pass.
            dialing.has_failed = true;
            return;
        }
        let has_hung_up = refused && self.holds_all_leases(now);
        if has_hung_up {
            self.links.last_contact = Some(now);
        }
        let reason = format!("rank {} cannot reach it: {reason}", self.rank);
        self.suspect(peer, reason, has_hung_up, now + self.grace_period());
    }

    /// Gives up the ranks that have been silent.
    pub(super) fn tick(&mut self, now: Instant) {
        let (Some(HeartbeatTimeout(timeout)), None) = (self.heartbeat, self.leaving) else { return };
        let rank = self.rank;
        let hears_few = self.hears_few();
        let limit = |peer| TICKS + if hears_few { 2 * EXTRA_TICKS } else { EXTRA_TICKS * u32::from(rank > peer) };
        for (&peer, dialing) in &mut self.links.dialing {
            dialing.quiet += 1;
            dialing.host_quiet += 1;
            if mem::take(&mut dialing.has_failed) {
                self.links.actions.push_back(Action::Dial(peer));
            }
        }
        let unanswered = self.links.dialing.iter().filter(|(_, dialing)| dialing.quiet > TICKS).map(|(&peer, _)| peer);
        for peer in Vec::from_iter(unanswered.filter(|&peer| self.is_needless(peer))) {
            self.links.give_up(peer);
        }
        let linked = self.watched().map(|end| (end.peer, end.quiet(), end.host_quiet()));
        let dialed = self.links.dialing.iter().map(|(&peer, dialing)| (peer, dialing.quiet, dialing.host_quiet));
        for (peer, quiet, host_quiet) in Vec::from_iter(linked.chain(dialed).filter(|&(_, quiet, _)| quiet > TICKS)) {
            if self.silence(quiet, host_quiet) > limit(peer) {
                self.lose(peer, &format!("it was silent for {timeout:?}"), false, now);
            } else if self.allows_pauses && host_quiet < DOUBT {
                self.spread(Item::Paused { rank: peer, number: self.log.pauses_of(peer).0 }, None, now);
            }
        }
        self.probe_ahead();
    }

    /// The ticks that count against a rank.
    fn silence(&self, quiet: u32, host_quiet: u32) -> u32 {
        if self.allows_pauses { host_quiet } else { quiet }
    }

    /// A rank that leaves a connection unanswered is paused, or has no descriptor for it. A ping tells which.
    pub(super) fn hear_host(&mut self, peer: usize) {
        let Some(dialing) = self.links.dialing.get_mut(&peer) else { return };
        dialing.host_quiet = 0;
        if !self.log.pauses_of(peer).1 {
            self.ping(peer);
        }
    }

    /// A rank that cannot make the links that the job needs cannot stay in it.
    pub(super) fn lose_for_shortage(&mut self, rank: usize, now: Instant) {
        self.lose(rank, &format!("it {SHORTAGE}"), true, now);
    }

    /// Gives up the suspects whose time has come.
    pub(super) fn expire_suspects(&mut self, now: Instant) {
        if self.suspects.values().all(|suspect| now < suspect.due) {
            return;
        }
        // A rank that has lately been away for long enough to be given up, and finds most links reset, is the one that
        // is out.
        if let Some(HeartbeatTimeout(timeout)) = self.heartbeat
            && self.woke.is_some_and(|woke| now < woke + 2 * timeout)
            && self.suspects.values().filter(|suspect| !suspect.has_hung_up).count() > self.watched().count()
        {
            let reason = format!("it was silent for {timeout:?}");
            return self.lose(self.rank, &reason, false, now);
        }
        let (due, others): (BTreeMap<_, _>, _) =
            mem::take(&mut self.suspects).into_iter().partition(|it| now >= it.1.due);
        self.suspects = others;
        for (rank, suspect) in due {
            self.lose(rank, &suspect.reason, suspect.has_hung_up, now);
        }
    }

    pub(super) fn lose(&mut self, rank: usize, reason: &str, has_hung_up: bool, now: Instant) {
        self.spread(Item::Lost { rank, reason: clip(reason).into(), has_hung_up }, None, now);
    }

    /// Whether a process watcher should examine `rank`.
    pub(crate) fn awaits_proof(&self, rank: usize) -> bool {
        self.log.awaits_proof(rank) && !self.is_expelled()
    }

    /// Takes a process watcher's word that a lost rank's process is dead.
    pub(crate) fn certify_death(&mut self, rank: usize, now: Instant) {
        self.spread(Item::Dead { rank }, None, now);
        self.settle(now);
    }

    /// Gives process watchers time to hear of a loss. A rank that has just hung up may take a while yet to end.
    pub(super) fn expect_proof(&mut self, has_hung_up: bool, now: Instant) {
        let wait = self.grace_period();
        self.proofs_due = self.proofs_due.max(Some(now + if has_hung_up { wait } else { DEFERENCE.min(wait) }));
    }

    fn suspect(&mut self, peer: usize, reason: String, has_hung_up: bool, due: Instant) {
        self.links.give_up(peer);
        if !self.log.has_gone(peer) {
            self.is_split |= !has_hung_up;
            self.suspects.entry(peer).or_insert(Suspect { due, reason, has_hung_up });
        }
    }

    /// Whether nobody can have found this rank silent.
    fn holds_all_leases(&self, now: Instant) -> bool {
        let Some(heartbeat) = self.heartbeat else { return !self.is_split };
        let mut leases = self.watched().map(End::confirmed).chain(self.links.in_touch());
        !self.is_split && leases.all(|confirmed| heartbeat.lease_holds(confirmed, now))
    }

    /// Whether most of this rank's neighbours are quiet, so that the fault is likely its own.
    fn hears_few(&self) -> bool {
        let is_quiet = |end: &End| self.silence(end.quiet(), end.host_quiet()) >= DOUBT;
        let peers = |all| self.watched().filter(move |end| all || is_quiet(end)).map(|end| end.peer);
        let quiet = peers(false).collect::<BTreeSet<_>>().len();
        quiet > 1 && 2 * quiet > peers(true).collect::<BTreeSet<_>>().len()
    }

    fn watched(&self) -> impl Iterator<Item = &End> {
        self.links.ends.values().filter(|end| end.state == State::Open && !self.log.has_gone(end.peer))
    }

    fn grace_period(&self) -> Duration {
        self.heartbeat.map_or(GRACE_PERIOD, |HeartbeatTimeout(timeout)| GRACE_PERIOD.min(timeout / 2))
    }
}
