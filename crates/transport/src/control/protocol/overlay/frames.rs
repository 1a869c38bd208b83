// SPDX-License-Identifier: Apache-2.0
//! What comes over a link, and what news does to a rank.

use std::time::{Duration, Instant};

use super::{Delivery, Overlay};
use crate::control::WIRE_VERSION;
use crate::control::protocol::links::{End, State};
use crate::control::protocol::{Link, News};
use crate::control::wire::{Frame, Item, Mail};

/// How long mail is still read from a rank that has hung up, and from one that left, which ends it itself.
const MAIL_OF_DEAD: Duration = Duration::from_secs(2);
const MAIL_OF_LEFT: Duration = Duration::from_secs(30);

impl Overlay {
    pub(super) fn linked(&mut self, link: Link, end: End, version: u32, dialed: bool) {
        let peer = end.peer;
        let is_stranger = peer >= self.size || peer == self.rank || version != WIRE_VERSION;
        if is_stranger || self.is_expelled() || (dialed && self.is_needless(peer)) {
            self.links.give_up(peer);
            return self.links.close(link);
        }
        self.links.ends.insert(link, end);
        if dialed {
            self.links.send(link, Frame::Open);
        }
        for item in self.journal.items() {
            self.links.send(link, Frame::News(item.clone()));
        }
        if self.journal.is_lost(peer) {
            self.links.retire(link);
        } else if dialed {
            self.open(link, peer);
        }
    }

    fn open(&mut self, link: Link, peer: usize) {
        // A link that has closed may have taken mail with it, which no new one makes good.
        if !self.links.has_reached(peer) {
            self.suspects.remove(&peer);
        }
        self.links.open(link);
    }

    pub(super) fn received(&mut self, link: Link, frame: Frame, now: Instant) {
        let Some(end) = self.links.ends.get_mut(&link) else { return };
        let peer = end.peer;
        end.vitals.hear(if let Frame::Beat(beat) = frame { Some(beat) } else { None });
        match (end.state, frame) {
            (State::Parted, _) => {}
            (State::Offered, Frame::Open) => self.open(link, peer),
            (State::Open, Frame::Beat(beat)) => {
                if let (Some(pulse), Some(echo)) = (&mut self.pulse, beat.echo) {
                    pulse.confirm(&mut end.vitals, echo, now);
                }
            }
            (State::Open, Frame::Mail(Mail::Told(_) | Mail::Vote(..) | Mail::Ballot { .. }))
                if self.journal.is_lost(peer) => {}
            (State::Open, Frame::Mail(Mail::Vote(round, vote))) => self.council.handle(round, vote, &self.journal),
            (State::Open, Frame::Mail(Mail::Ballot { number, consents })) => self.count(peer, number, consents),
            (State::Open, Frame::Mail(mail)) => self.deliveries.push_back(Delivery::Mail { from: peer, mail }),
            (State::Open, Frame::News(item)) if item.rank() < self.size => {
                end.is_drained |= matches!(item, Item::Resigned { rank, .. } if rank == peer);
                if matches!(item, Item::Left { rank, .. } if rank == peer) && self.leaving.is_none() {
                    self.links.send(link, Frame::Noted);
                    self.links.part(link);
                }
                // A rank that is cut off thinks everybody lost, and must not be believed.
                if !self.journal.is_lost(peer) {
                    self.spread(item, Some(link), now);
                }
            }
            (State::Open, Frame::Noted) if self.leaving.is_some() => {
                self.leaving.iter_mut().for_each(|leaving| leaving.noted = true);
                self.links.close(link);
            }
            (State::Open, _) if self.leaving.is_none() => {
                self.lose(peer, "it sent a frame that has no place here", false, now)
            }
            _ => self.links.close(link),
        }
    }

    pub(super) fn spread(&mut self, item: Item, source: Option<Link>, now: Instant) {
        if self.is_expelled() || !self.journal.record(&item) {
            return;
        }
        self.links.flood(&item, source);
        match item {
            Item::Decided { instance, decision, .. } => {
                let outcome = self.council.conclude(&decision).filter(|_| !self.journal.is_out(self.rank));
                self.deliveries.extend(outcome.map(|outcome| Delivery::Agreed { call: instance + 1, outcome }));
            }
            Item::Lost { rank, reason, .. } if rank == self.rank => self.withdraw(reason.to_string()),
            Item::Claimed { rank, number, members } => self.answer((rank, number), &members),
            Item::Dead { .. } | Item::Withdrawn { .. } => {}
            _ if item.rank() == self.rank => {}
            Item::Announced { rank, bytes, .. } => self.report(News::Announced { rank, bytes: bytes.to_vec() }),
            Item::Resigned { rank, reason, .. } => {
                self.deliveries.push_back(Delivery::Resigned { rank, reason: reason.to_string() });
                self.fading.insert(rank, None);
            }
            Item::Left { rank, reason, .. } => {
                self.report(News::Left { rank, reason: reason.to_string() });
                self.forget(rank, now + MAIL_OF_LEFT);
            }
            Item::Lost { rank, has_hung_up, .. } => {
                self.report(News::Lost { rank, reason: self.journal.why_lost(rank).unwrap_or_default() });
                self.expect_proof(has_hung_up, now);
                self.forget(rank, if has_hung_up { now + MAIL_OF_DEAD } else { now });
                self.is_split |= !has_hung_up;
            }
        }
    }

    /// Says of ranks that are out when no more mail will come.
    pub(super) fn fade(&mut self, now: Instant) {
        self.fading.retain(|&rank, cut| {
            let is_awaited = |end: &End| end.peer == rank && (cut.is_some() || !end.is_drained);
            let awaited: Vec<_> = self.links.live().filter(|(_, end)| is_awaited(end)).map(|(link, _)| link).collect();
            if !awaited.is_empty() && cut.is_none_or(|cut| now < cut) {
                return true;
            }
            for link in awaited {
                if self.journal.is_lost(rank) { self.links.retire(link) } else { self.links.close(link) }
            }
            let reason = self.journal.why_out(rank);
            self.deliveries.extend(reason.map(|reason| Delivery::Silence { rank, reason }));
            false
        });
    }

    fn report(&mut self, news: News) {
        self.deliveries.push_back(Delivery::News(news));
    }

    fn forget(&mut self, rank: usize, cut: Instant) {
        self.suspects.remove(&rank);
        self.links.give_up(rank);
        self.fading.insert(rank, Some(cut));
    }

    /// This rank is lost to the others. It hears and says no more.
    fn withdraw(&mut self, reason: String) {
        self.report(News::Expelled { reason });
        let links: Vec<_> = self.links.live().map(|(link, _)| link).collect();
        links.into_iter().for_each(|link| self.links.retire(link));
        self.links.dialing.clear();
        self.suspects.clear();
        self.fading.clear();
        (self.pulse, self.campaign) = (None, None);
    }
}
