// SPDX-License-Identifier: Apache-2.0
//! Connections as TCP has them: in order, late when packets are lost, and stalled by a cut.

use std::mem;

use super::world::{End, Packet, World};
use crate::base::WIRE_VERSION;
use crate::socket::{Action, Event, Link, Route};

/// Trips until the acceptor has the proof: two for TCP, and three for the handshake.
pub(super) const HANDSHAKE: u64 = 5;
/// Ticks until a lost packet is sent again.
const RETRANSMISSION: u64 = 2000;

impl World {
    /// Delivers the next tick's packets, unless that is after `end`.
    pub(super) fn step(&mut self, end: u64) -> bool {
        let Some(next) = self.in_flight.first_entry().filter(|next| *next.key() <= end) else { return false };
        let (tick, packets) = next.remove_entry();
        self.tick = tick;
        for (to, packet) in packets {
            self.carry(to, packet);
        }
        true
    }

    pub(super) fn send(&mut self, to: usize, ticks: u64, packet: Packet) {
        self.in_flight.entry(self.tick + ticks).or_default().push((to, packet));
    }

    pub(super) fn heal(&mut self) {
        self.is_cut = Box::new(|_, _| false);
        for (to, packet) in mem::take(&mut self.held) {
            self.carry(to, packet);
        }
    }

    pub(super) fn stop(&mut self, rank: usize) {
        self.stopped.entry(rank).or_default();
    }

    pub(super) fn wake(&mut self, rank: usize) {
        for packet in self.stopped.remove(&rank).into_iter().flatten() {
            self.take(rank, packet);
        }
    }

    pub(super) fn close(&mut self, Link(end): Link) {
        if mem::replace(&mut self.ends[end].open, false) {
            self.hang_up_on(Link(end ^ 1));
        }
    }

    pub(super) fn hang_up_on(&mut self, link: Link) {
        let End { owner, latency, .. } = self.ends[link.0];
        let closed = Event::Closed { link, reason: "its connection closed".into(), hung_up: true };
        self.send(owner, latency, Packet::Event(closed));
    }

    pub(super) fn act(&mut self, who: usize, action: Action) {
        match action {
            Action::Dial(peer) => {
                let latency = 1 + self.random(self.slowest);
                self.send(peer, HANDSHAKE * latency, Packet::Dial(who));
            }
            Action::Send(link, frame) => self.transmit(link, |link| Packet::Event(Event::Frame { link, frame })),
            Action::Close(link) => self.close(link),
            Action::Retire(_) => {}
        }
    }

    /// Sends a packet along a link. `packet` makes it, given the other end.
    pub(super) fn transmit(&mut self, Link(end): Link, packet: impl FnOnce(Link) -> Packet) {
        let is_lost = self.loss < u64::MAX && self.random(self.loss) == 0;
        let other = &mut self.ends[end ^ 1];
        other.busy_until = (self.tick + other.latency + RETRANSMISSION * u64::from(is_lost)).max(other.busy_until);
        let End { owner, busy_until, .. } = *other;
        self.frames += 1;
        self.send(owner, busy_until - self.tick, packet(Link(end ^ 1)));
    }

    fn carry(&mut self, to: usize, packet: Packet) {
        let is_cut = match packet {
            Packet::Dial(from) => (self.is_cut)(from, to) || (self.is_cut)(to, from),
            // A reset drops what its sender still had on the way, and all that comes for it.
            Packet::Event(Event::Frame { link: Link(end), .. }) | Packet::Beat(Link(end), _)
                if !self.ends[end].open || !self.ends[end ^ 1].open =>
            {
                return;
            }
            Packet::Event(Event::Frame { link, .. } | Event::Closed { link, .. }) | Packet::Beat(link, _) => {
                (self.is_cut)(self.ends[link.0 ^ 1].owner, to)
            }
            _ => false,
        };
        match self.stopped.get_mut(&to) {
            _ if is_cut => self.held.push((to, packet)),
            Some(inbox) => inbox.push(packet),
            None => self.take(to, packet),
        }
    }

    fn take(&mut self, who: usize, packet: Packet) {
        match packet {
            Packet::Dial(from) => self.answer(from, who),
            Packet::Event(event) => {
                if let Event::Closed { link: Link(end), .. } = event {
                    self.ends[end].open = false;
                }
                self.drive(who, Some(event));
            }
            Packet::Beat(link, beat) => {
                let now = self.now();
                if let Some(detector) = self.detectors.get_mut(&who) {
                    detector.hear(link, Some(beat), now);
                }
                self.drive(who, None);
            }
            Packet::Timer => self.drive(who, None),
        }
    }

    fn answer(&mut self, from: usize, to: usize) {
        if !self.is_up(to) {
            let refusal = Event::Unreachable { peer: to, reason: "refused".into(), refused: true };
            return self.send(from, 1, Packet::Event(refusal));
        }
        let latency = 1 + self.random(self.slowest);
        let link = self.ends.len();
        self.ends.extend([from, to].map(|owner| End { owner, latency, open: true, busy_until: 0 }));
        let version = WIRE_VERSION + u32::from(Some(from) == self.foreign);
        let linked = |link, peer, dialed| Event::Linked {
            link: Link(link),
            peer,
            version,
            dialed,
            is_local: false,
            liveness: None,
        };
        self.send(from, latency, Packet::Event(linked(link, to, Some(Route::LOOPBACK))));
        self.drive(to, Some(linked(link + 1, from, None)));
        if !self.is_up(from) {
            self.close(Link(link));
        }
    }
}
