// SPDX-License-Identifier: Apache-2.0
//! What comes over a link, and what news does to a rank.

use std::time::{Duration, Instant};

use super::{Delivery, Leaving, Overlay};
use crate::base::WIRE_VERSION;
use crate::membership::event_log::News;
use crate::membership::links::{End, State};
use crate::socket::Link;
use crate::wire::{Frame, Item, Message};

/// How long messages are still read from a rank that has hung up, and from one that left, which ends it itself.
const DRAIN_AFTER_HANG_UP: Duration = Duration::from_secs(2);
const DRAIN_AFTER_GOODBYE: Duration = Duration::from_secs(30);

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
        for item in self.log.items() {
            self.links.send(link, Frame::News(item.clone()));
        }
        if self.log.is_lost(peer) {
            self.links.retire(link);
        } else if dialed {
            self.open(link, peer);
        }
    }

    fn open(&mut self, link: Link, peer: usize) {
        // A link that has closed may have taken messages with it, which no new one makes good.
        if !self.links.has_reached(peer) {
            self.suspects.remove(&peer);
        }
        self.links.open(link);
    }

    pub(super) fn received(&mut self, link: Link, frame: Frame, now: Instant) {
        let Some(end) = self.links.ends.get_mut(&link) else { return };
        let peer = end.peer;
        match (end.state, frame) {
            (State::Parted, _) => {}
            (State::Offered, Frame::Open) => self.open(link, peer),
            (State::Open, Frame::Message(Message::Told(_) | Message::Vote(..) | Message::Ballot { .. }))
                if self.log.is_lost(peer) => {}
            (State::Open, Frame::Message(Message::Vote(round, vote))) => self.consensus.handle(round, vote, &self.log),
            (State::Open, Frame::Message(Message::Ballot { number, consents })) => self.count(peer, number, consents),
            (State::Open, Frame::Message(message @ (Message::Ping { .. } | Message::Pong { .. }))) => {
                self.relay(message, now)
            }
            (State::Open, Frame::Message(message)) => self.deliver(peer, message),
            (State::Open, Frame::News(item)) if item.rank() < self.size => {
                end.is_drained |= matches!(item, Item::Resigned { rank, .. } if rank == peer);
                if matches!(item, Item::Left { rank, .. } if rank == peer) && self.leaving.is_none() {
                    self.links.send(link, Frame::Noted);
                    self.links.part(link);
                }
                // A rank that is cut off thinks everybody lost, and must not be believed.
                if !self.log.is_lost(peer) {
                    self.spread(item, Some(link), now);
                }
            }
            (State::Open, Frame::Noted) if self.leaving.is_some() => {
                self.leaving = self.leaving.map(|leaving| Leaving { noted: true, ..leaving });
                self.links.close(link);
            }
            (State::Open, _) if self.leaving.is_none() => {
                self.lose(peer, "it sent a frame that has no place here", false, now)
            }
            _ => self.links.close(link),
        }
    }

    pub(super) fn spread(&mut self, item: Item, source: Option<Link>, now: Instant) {
        if self.is_expelled() || !self.log.record(&item) {
            return;
        }
        self.links.flood(&item, source);
        match item {
            Item::Decided { instance, decision, .. } => {
                let outcome = self.consensus.conclude(&decision).filter(|_| !self.log.is_out(self.rank));
                self.deliveries.extend(outcome.map(|outcome| Delivery::Agreed { call: instance + 1, outcome }));
            }
            Item::Lost { rank, reason, .. } if rank == self.rank => self.withdraw(reason.to_string()),
            Item::Claimed { rank, number, members } => self.answer((rank, number), &members),
            Item::Dead { .. } | Item::Withdrawn { .. } => {}
            Item::Paused { rank, number } if rank == self.rank => self.spread(Item::Woke { rank, number }, None, now),
            _ if item.rank() == self.rank => {}
            Item::Paused { rank, .. } => self.report(News::Paused { rank }),
            Item::Woke { rank, .. } => {
                self.links.dialing.entry(rank).and_modify(|dialing| dialing.quiet = 0);
                self.report(News::Woke { rank })
            }
            Item::Announced { rank, bytes, .. } => self.report(News::Announced { rank, bytes: bytes.to_vec() }),
            Item::Resigned { rank, reason, .. } => {
                self.deliveries.push_back(Delivery::Resigned { rank, reason: reason.to_string() });
                self.draining.insert(rank, None);
            }
            Item::Left { rank, reason, .. } => {
                self.report(News::Left { rank, reason: reason.to_string() });
                self.forget(rank, now + DRAIN_AFTER_GOODBYE);
            }
            Item::Lost { rank, has_hung_up, .. } => {
                self.report(News::Lost { rank, reason: self.log.why_lost(rank).unwrap_or_default() });
                self.expect_proof(has_hung_up, now);
                self.forget(rank, if has_hung_up { now + DRAIN_AFTER_HANG_UP } else { now });
                self.is_split |= !has_hung_up;
            }
        }
    }

    /// Says of ranks that are out when no more messages will come.
    pub(super) fn drain(&mut self, now: Instant) {
        self.draining.retain(|&rank, cut| {
            let is_awaited = |end: &End| end.peer == rank && (cut.is_some() || !end.is_drained);
            let awaited: Vec<_> = self.links.live().filter(|(_, end)| is_awaited(end)).map(|(link, _)| link).collect();
            if !awaited.is_empty() && cut.is_none_or(|cut| now < cut) {
                return true;
            }
            for link in awaited {
                if self.log.is_lost(rank) { self.links.retire(link) } else { self.links.close(link) }
            }
            let reason = self.log.why_out(rank);
            self.deliveries.extend(reason.map(|reason| Delivery::Drained { rank, reason }));
            false
        });
    }

    fn report(&mut self, news: News) {
        self.deliveries.push_back(Delivery::News(news));
    }

    fn forget(&mut self, rank: usize, cut: Instant) {
        self.suspects.remove(&rank);
        self.links.give_up(rank);
        self.draining.insert(rank, Some(cut));
    }

    /// This rank is lost to the others. It hears and says no more.
    fn withdraw(&mut self, reason: String) {
        self.report(News::Expelled { reason });
        let links: Vec<_> = self.links.live().map(|(link, _)| link).collect();
        for link in links {
            self.links.retire(link);
        }
        self.links.dialing.clear();
        self.suspects.clear();
        self.draining.clear();
        self.heartbeat = None;
        self.campaign = None;
    }
}
