// SPDX-License-Identifier: Apache-2.0
//! What the reactor does with links: it carries their frames, and closes them.

use std::mem;
use std::os::fd::AsRawFd;
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Interest, Token};

use super::connection::{Connection, Ending};
use super::event::{Event, Link, Route};
use super::heartbeat::HeartbeatTimeout;
use super::reactor::{Carrier, EndpointId, Reactor};
use crate::wire::{Frame, Packet, ROOT};

impl Reactor {
    /// Makes an end of a link, of which `endpoint` has yet to hear.
    pub(super) fn add_link(&mut self, endpoint: EndpointId, carrier: Carrier) -> Link {
        let link = Link(self.next_link);
        self.next_link += 1;
        self.links.insert(link, (endpoint, carrier));
        if let Some(endpoint) = self.endpoints.get_mut(&endpoint) {
            endpoint.links.insert(link);
        }
        link
    }

    /// Hands a link to its endpoint, once `peer` has proved itself.
    pub(super) fn report_link(&mut self, link: Link, peer: usize, version: u32, has_dialed: bool) {
        let (endpoint, carrier) = self.links[&link];
        let Some(endpoint) = self.endpoints.get_mut(&endpoint) else { return };
        let mut route = Route::LOOPBACK;
        let mut liveness = None;
        if let Carrier::Connection { token, .. } = carrier {
            route = self.connections[&token].route;
            let detector = endpoint.heartbeat.and_then(|timeout| self.detectors.get_mut(&timeout));
            liveness = detector.filter(|_| peer != ROOT).map(|detector| detector.watch(token));
        }
        let dialed = has_dialed.then_some(route);
        endpoint.push(Event::Linked { link, peer, version, dialed, is_local: route.is_local(), liveness });
    }

    /// The connection of a link, unless it is in memory or closed, and its number there.
    pub(super) fn connection_of(&mut self, link: Link) -> Option<(&mut Connection, u64)> {
        let (_, Carrier::Connection { token, number }) = *self.links.get(&link)? else { return None };
        Some((self.connections.get_mut(&token)?, number))
    }

    pub(super) fn send_frame(&mut self, link: Link, frame: Frame) {
        match self.links.get(&link) {
            Some(&(_, Carrier::Memory { other_end })) => {
                self.push(self.links[&other_end].0, Event::Frame { link: other_end, frame })
            }
            Some(&(_, Carrier::Connection { token, number })) => {
                if let Some(connection) = self.connections.get_mut(&token) {
                    connection.send_frame(number, frame);
                    self.unflushed.insert(token);
                }
            }
            None => {}
        }
    }

    pub(super) fn send_packet(&mut self, token: Token, packet: &Packet) {
        if let Some(connection) = self.connections.get_mut(&token) {
            connection.send_packet(packet);
            self.unflushed.insert(token);
        }
    }

    pub(super) fn flush(&mut self) {
        for token in mem::take(&mut self.unflushed) {
            let Some(connection) = self.connections.get_mut(&token) else { continue };
            if connection.flush(|_| {}) {
                self.unfinished.insert(token);
                self.task.wake();
            }
        }
    }

    /// Hangs up on a link. Returns its connection if that carries no other, for the caller to drop or reset.
    pub(super) fn close_link(&mut self, link: Link) -> Option<Connection> {
        let (endpoint, carrier) = self.links.remove(&link)?;
        if let Some(endpoint) = self.endpoints.get_mut(&endpoint) {
            endpoint.links.remove(&link);
        }
        match carrier {
            Carrier::Memory { other_end } => self.end_link(other_end, Ending::HungUp),
            Carrier::Connection { token, number } => {
                let connection = self.connections.get_mut(&token)?;
                connection.remove_link(number);
                if connection.slots.is_empty() {
                    return self.connections.remove(&token);
                }
                self.send_packet(token, &Packet::Close { link: number });
            }
        }
        None
    }

    /// Closes a link that its endpoint has not asked to close. If it was still being opened, the dial goes on by itself.
    pub(super) fn end_link(&mut self, link: Link, ending: Ending) {
        let Some(&(endpoint, _)) = self.links.get(&link) else { return };
        let is_known = self.connection_of(link).is_none_or(|(it, number)| it.slots[&number].handshake.is_none());
        if let Some(connection) = self.close_link(link) {
            connection.reset();
        }
        if let Some(dial) = self.opening.remove(&link) {
            self.dial_alone(dial.endpoint, dial.request);
        } else if is_known {
            let (reason, hung_up) = match ending {
                Ending::HungUp => ("its connection closed".into(), true),
                Ending::Broken(reason) => (reason, false),
            };
            self.push(endpoint, Event::Closed { link, reason, hung_up });
        }
    }

    /// Writes and reads what a connection's socket allows.
    pub(super) fn exchange(&mut self, token: Token) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        let can_write_more = connection.flush(|link| self.endpoints[&self.links[&link].0].wake());
        let mut packets = Vec::new();
        let outcome = connection.read(&mut self.buffer, &mut packets);
        let now = Instant::now();
        for packet in packets {
            self.receive(token, packet, now);
        }
        match outcome {
            Ok(can_read_more) if can_read_more || can_write_more => _ = self.unfinished.insert(token),
            Ok(_) => {}
            Err(ending) => {
                let slots = self.connections.get(&token).into_iter().flat_map(|connection| connection.slots.values());
                for link in Vec::from_iter(slots.map(|slot| slot.link)) {
                    self.end_link(link, ending.clone());
                }
            }
        }
    }

    fn receive(&mut self, token: Token, packet: Packet, now: Instant) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        if !matches!(packet, Packet::Beat { .. }) {
            for detector in self.detectors.values_mut() {
                detector.hear(token, None, now);
            }
        }
        match packet {
            Packet::Frame { link: number, frame } => {
                // With no slot, this end has closed the link since the frame was sent.
                let Some(slot) = connection.slots.get(&number) else { return };
                let link = slot.link;
                match slot.handshake {
                    None => self.push(self.links[&link].0, Event::Frame { link, frame }),
                    Some(_) => self.end_link(link, Ending::HungUp),
                }
            }
            Packet::Handshake { link: number, bytes } => self.receive_handshake(token, number, &bytes),
            Packet::Close { link: number } => {
                if let Some(link) = connection.slots.get(&number).map(|slot| slot.link) {
                    self.end_link(link, Ending::HungUp);
                }
            }
            Packet::Beat { timeout, beat } => {
                if let Some(detector) = self.detectors.get_mut(&HeartbeatTimeout(timeout)) {
                    detector.hear(token, Some(beat), now);
                }
            }
            Packet::Introduction { listener, process } => {
                connection.peer_listener.get_or_insert(listener);
                if let (Some(own), Some(theirs)) = (&self.process, process)
                    && let Some(descriptor) = own.watch(&theirs)
                {
                    // If this fails, heartbeats remain.
                    let source = &mut SourceFd(&descriptor.as_raw_fd());
                    _ = self.sockets.poll.registry().register(source, Token(token.0 + 1), Interest::READABLE);
                    connection.process = Some(descriptor);
                }
            }
        }
    }
}
