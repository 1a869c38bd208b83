// SPDX-License-Identifier: Apache-2.0
//! Asking whether a rank runs and can be heard, when a connection with it is stuck.
//!
//! New connections may be just what fails. So a ping takes the links that there are, each of which brings it nearer round
//! the ring.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Overlay;
use crate::membership::links::State;
use crate::socket::SHORTAGE_INTERVAL;
use crate::wire::{Frame, Message};

impl Overlay {
    /// The answer, if any comes, is among the [pongs](Overlay::take_pongs).
    pub(crate) fn ping(&mut self, peer: usize) {
        self.pass_on(peer, Message::Ping { from: self.rank, to: peer });
    }

    /// The ranks that have answered since the last call, and whether each is out of descriptors.
    pub(crate) fn take_pongs(&mut self) -> BTreeMap<usize, bool> {
        std::mem::take(&mut self.pongs)
    }

    /// Takes a ping or a pong.
    pub(super) fn relay(&mut self, message: Message, now: Instant) {
        match message {
            Message::Ping { from, to } | Message::Pong { from, to, .. } if from.max(to) >= self.size => {}
            Message::Ping { to, .. } | Message::Pong { to, .. } if to != self.rank => self.pass_on(to, message),
            Message::Ping { from, to } => {
                let is_out_of_descriptors = self.short_at.is_some_and(|time| now < time + 2 * SHORTAGE_INTERVAL);
                self.pass_on(from, Message::Pong { from: to, to: from, is_out_of_descriptors })
            }
            Message::Pong { from, is_out_of_descriptors, .. } => {
                self.pongs.insert(from, is_out_of_descriptors);
                if is_out_of_descriptors && self.links.dialing.contains_key(&from) {
                    self.lose_for_shortage(from, now);
                }
            }
            _ => {}
        }
    }

    /// Drops the message if no link leads nearer.
    fn pass_on(&mut self, to: usize, message: Message) {
        let distance = |rank| (to + self.size - rank) % self.size;
        let open = self.links.live().filter(|(_, end)| end.state == State::Open && !self.log.has_gone(end.peer));
        let nearer = open.filter(|(_, end)| distance(end.peer) < distance(self.rank));
        let usable = nearer.filter(|(_, end)| end.peer == to || !end.is_in_doubt());
        if let Some((link, _)) = usable.min_by_key(|(_, end)| distance(end.peer)) {
            self.links.send(link, Frame::Message(message));
        }
    }
}
