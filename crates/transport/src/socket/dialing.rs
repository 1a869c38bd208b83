// SPDX-License-Identifier: Apache-2.0
//! How the reactor makes links and streams.
//!
//! A link goes on a connection that the two listeners have already, where it has a handshake of its own. If there is
//! none, or that does not lead to the peer, it gets a new one. So only the peer's own listener ever refuses it.

use std::collections::HashMap;
use std::io::{self, Write};
use std::mem;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Interest, Token};

use super::acceptor::Arrival;
use super::connection::{Connection, Ending};
use super::dial::{Dial, DialRequest};
use super::event::{Event, Link};
use super::reactor::{Carrier, EndpointId, EndpointState, Listener, Reactor, SharedDial};
use super::streams::StreamEvent;
use crate::base::descriptors::SHORTAGE;
use crate::base::{WIRE_VERSION, random};
use crate::wire::{ADMITTED, Handshake, Identity, Keyring, Packet, Purpose, ROOT, Step};

/// How long a link tries to share a connection, which may have stalled, before it dials for itself. It is a
/// quarter of the heartbeat timeout if that is less, so that the dial has time to answer before the peer counts as silent.
const SHARING_TIMEOUT: Duration = Duration::from_secs(2);

/// How many streams a process dials at once. An all-to-all wants thousands, each of which would cost every turn of the reactor
/// some time, and which a peer would turn out before they had spoken.
const STREAM_DIALS: usize = 32;
/// A dial that has lasted this long no longer counts, so that those to a dead host keep none from starting.
const SLOW_DIAL: Duration = Duration::from_secs(1);

impl Reactor {
    pub(super) fn dial(&mut self, endpoint: EndpointId, request: DialRequest) {
        if request.purpose != Purpose::Control {
            self.queued_streams.push_back((endpoint, request));
            self.task.wake();
        } else if request.peer == ROOT {
            self.dial_alone(endpoint, request);
        } else if self.endpoints[&endpoint].links_in_memory {
            self.link_in_memory(endpoint, &request);
        } else {
            let heartbeat = self.endpoints[&endpoint].heartbeat;
            let timeout = heartbeat.map_or(SHARING_TIMEOUT, |heartbeat| SHARING_TIMEOUT.min(heartbeat.0 / 4));
            self.share(SharedDial { endpoint, request, until: Instant::now() + timeout });
            self.task.wake();
        }
    }

    pub(super) fn dial_alone(&mut self, endpoint: EndpointId, request: DialRequest) {
        let Some(state) = self.endpoints.get(&endpoint) else { return };
        let dial = Dial::new(request, state.rank, state.keyring, &mut self.sockets, Instant::now());
        self.dials.insert(dial.first_token, (endpoint, dial));
        self.task.wake();
    }

    /// When each stream's dial that counts towards the limit stops doing so.
    pub(super) fn stream_dials_slow_at(&self, now: Instant) -> impl Iterator<Item = Instant> {
        let streams = self.dials.values().filter(|(_, dial)| dial.request.purpose != Purpose::Control);
        streams.map(|(_, dial)| dial.began + SLOW_DIAL).filter(move |&time| time > now)
    }

    fn start_queued_streams(&mut self, now: Instant) {
        let room = STREAM_DIALS.saturating_sub(self.stream_dials_slow_at(now).count());
        for (endpoint, request) in Vec::from_iter(self.queued_streams.drain(..room.min(self.queued_streams.len()))) {
            self.dial_alone(endpoint, request);
        }
    }

    fn link_in_memory(&mut self, endpoint: EndpointId, request: &DialRequest) {
        let peer = request.peer;
        let other = request.to as EndpointId;
        if !self.endpoints.contains_key(&other) {
            return self.push(endpoint, Event::Unreachable { peer, reason: "it has closed".into(), refused: true });
        }
        let dialed = self.add_link(endpoint, Carrier::Memory { other_end: Link(self.next_link + 1) });
        let accepted = self.add_link(other, Carrier::Memory { other_end: dialed });
        self.report_link(dialed, peer, WIRE_VERSION, true);
        self.report_link(accepted, self.endpoints[&endpoint].rank, WIRE_VERSION, false);
    }

    /// Opens a link on the newest connection between the two listeners, or waits for one that is being dialed.
    fn share(&mut self, dial: SharedDial) {
        let state = &self.endpoints[&dial.endpoint];
        let ends = (state.listener, dial.request.listener);
        let shared = self.connections.iter_mut().rev().find(|(_, it)| (it.listener, it.peer_listener) == ends);
        if let (Some((&token, connection)), Ok(nonce)) = (shared, random()) {
            let me = Identity { rank: state.rank, version: WIRE_VERSION, purpose: Purpose::Control };
            let (handshake, hello) = Handshake::dial(state.keyring.secret, me, dial.request.to, nonce);
            let number = connection.take_number();
            let link = self.add_slot(dial.endpoint, token, number, Some(handshake));
            self.send_packet(token, &Packet::Handshake { link: number, bytes: hello });
            self.opening.insert(link, dial);
            return;
        }
        let is_being_dialed = self.dials.values().any(|(endpoint, Dial { request, .. })| {
            request.purpose == Purpose::Control && (self.endpoints[endpoint].listener, request.listener) == ends
        });
        if is_being_dialed && Instant::now() < dial.until {
            self.waiting.push(dial);
        } else {
            self.dial_alone(dial.endpoint, dial.request);
        }
    }

    fn add_slot(&mut self, endpoint: EndpointId, token: Token, number: u64, handshake: Option<Handshake>) -> Link {
        let link = self.add_link(endpoint, Carrier::Connection { token, number });
        if let Some(connection) = self.connections.get_mut(&token) {
            connection.add_link(number, link, handshake);
        }
        link
    }

    /// Takes a message of the handshake of a further link on a connection.
    pub(super) fn receive_handshake(&mut self, token: Token, number: u64, bytes: &[u8]) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        let Some(slot) = connection.slots.get_mut(&number) else {
            if connection.is_peers(number) && self.answer_hello(token, number, bytes).is_none() {
                self.send_packet(token, &Packet::Close { link: number });
            }
            return;
        };
        let link = slot.link;
        let handshake = slot.handshake.as_mut().filter(|handshake| handshake.wanted() == bytes.len());
        match handshake.map(|handshake| handshake.receive(bytes, &|_| None)) {
            Some(Step::Continue(bytes)) => self.send_packet(token, &Packet::Handshake { link: number, bytes }),
            Some(Step::Done(peer)) if peer.purpose == Purpose::Control => {
                slot.handshake = None;
                match self.opening.remove(&link) {
                    Some(dial) => self.report_link(link, dial.request.peer, peer.version, true),
                    None => {
                        self.send_packet(token, &Packet::Handshake { link: number, bytes: ADMITTED.into() });
                        self.report_link(link, peer.rank, peer.version, false);
                    }
                }
            }
            _ => self.end_link(link, Ending::HungUp),
        }
    }

    /// Returns nothing if the hello is refused.
    fn answer_hello(&mut self, token: Token, number: u64, hello: &[u8]) -> Option<()> {
        let listener = self.connections[&token].listener?;
        let mut handshake = Handshake::accept(WIRE_VERSION, random().ok()?);
        if handshake.wanted() != hello.len() {
            return None;
        }
        let keys = |to| keyring_at(&self.endpoints, listener, to as EndpointId);
        let Step::Continue(challenge) = handshake.receive(hello, &keys) else { return None };
        self.add_slot(handshake.addressee()? as EndpointId, token, number, Some(handshake));
        self.send_packet(token, &Packet::Handshake { link: number, bytes: challenge });
        Some(())
    }

    /// Serves the socket of `token`, if it is a listener's or a caller's.
    pub(super) fn serve_caller(&mut self, token: Token) {
        let now = Instant::now();
        let arrival = self.listeners.iter_mut().find_map(|(&name, Listener { acceptor, audience, .. })| {
            let keys = |to| keyring_at(&self.endpoints, name, audience.endpoint(to)?);
            let arrival = acceptor.ready(token, &keys, now)?;
            let (Arrival::Proved { to, .. } | Arrival::LockedOut { to, .. }) = arrival;
            Some((audience.endpoint(to)?, arrival))
        });
        match arrival {
            // If this fails the dialer is not admitted, and tries again.
            Some((endpoint, Arrival::Proved { stream, peer, .. })) => _ = self.admit(endpoint, stream, peer),
            Some((endpoint, Arrival::LockedOut { peer, .. })) => self.push(endpoint, Event::LockedOut { peer }),
            None => {}
        }
    }

    fn admit(&mut self, endpoint: EndpointId, mut stream: TcpStream, peer: Identity) -> io::Result<()> {
        // It may have closed since the hello.
        let Some(state) = self.endpoints.get(&endpoint) else { return Ok(()) };
        match peer.purpose {
            Purpose::Control => {
                stream.write_all(&ADMITTED)?;
                self.add_connection(endpoint, stream, peer, None)
            }
            Purpose::Stream(id) if peer.rank < state.size => {
                self.sockets.poll.registry().deregister(&mut stream)?;
                state.streams.admit(id, peer.rank, stream.into())
            }
            Purpose::Stream(_) => Ok(()),
        }
    }

    /// Serves the socket of `token`, if it is a dial's.
    pub(super) fn serve_dial(&mut self, token: Token) {
        let Some((&first, (_, dial))) = self.dials.range_mut(..=token).next_back() else { return };
        let Some((mut stream, peer)) = dial.ready(token, Instant::now()) else { return };
        let Some((endpoint, Dial { request, .. })) = self.dials.remove(&first) else { return };
        let peer = Identity { rank: request.peer, ..peer };
        let outcome = match request.purpose {
            Purpose::Control => self.add_connection(endpoint, stream, peer, Some(&request)),
            Purpose::Stream(id) => self.sockets.poll.registry().deregister(&mut stream).map(|()| {
                let opened = StreamEvent::Opened { peer: peer.rank, index: id.index, stream: stream.into() };
                self.endpoints[&endpoint].streams.push(id.channel, opened);
            }),
        };
        if let Err(error) = outcome {
            self.report_failure(endpoint, &request, error.to_string(), false);
        }
    }

    /// Takes up a socket whose handshake has ended well, with the link that this has opened.
    fn add_connection(
        &mut self,
        endpoint: EndpointId,
        mut stream: TcpStream,
        peer: Identity,
        dialed: Option<&DialRequest>,
    ) -> io::Result<()> {
        let token = self.sockets.tokens(2);
        self.sockets.poll.registry().reregister(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let mut connection = Connection::new(stream, dialed.is_some())?;
        let state = &self.endpoints[&endpoint];
        // A root's connections are not shared.
        if let Some(listener) = state.listener.filter(|_| state.rank != ROOT && peer.rank != ROOT) {
            connection.listener = Some(listener);
            connection.peer_listener = dialed.and_then(|request| request.listener);
            connection.send_packet(&Packet::Introduction { listener, process: self.process.clone() });
            self.unflushed.insert(token);
        }
        self.connections.insert(token, connection);
        let link = self.add_slot(endpoint, token, 0, None);
        self.report_link(link, peer.rank, peer.version, dialed.is_some());
        Ok(())
    }

    /// Starts and ends the attempts that are due.
    pub(super) fn tick_dials(&mut self, now: Instant) {
        let overdue = self.opening.iter().filter(|(_, dial)| now >= dial.until).map(|(&link, _)| link);
        for link in Vec::from_iter(overdue) {
            self.end_link(link, Ending::HungUp);
        }
        for (first, (endpoint, mut dial)) in mem::take(&mut self.dials) {
            dial.tick(&self.sockets, now);
            if dial.is_out_of_descriptors(now) {
                self.report_shortage(endpoint, &dial.request);
            } else if dial.has_failed(now) {
                self.report_failure(endpoint, &dial.request, dial.report(), dial.was_refused());
            } else {
                self.dials.insert(first, (endpoint, dial));
            }
        }
        for dial in mem::take(&mut self.waiting) {
            self.share(dial);
        }
        self.start_queued_streams(now);
    }

    fn report_shortage(&mut self, endpoint: EndpointId, request: &DialRequest) {
        match request.purpose {
            Purpose::Control => self.push(endpoint, Event::OutOfDescriptors { has_dial_failed: true }),
            Purpose::Stream(id) => {
                let (state, peer) = (&self.endpoints[&endpoint], request.peer);
                let reason = format!("rank {} {SHORTAGE}", state.rank);
                state.streams.fail(id, peer, reason, true)
            }
        }
    }

    fn report_failure(&mut self, endpoint: EndpointId, request: &DialRequest, reason: String, refused: bool) {
        let peer = request.peer;
        match request.purpose {
            Purpose::Control => self.push(endpoint, Event::Unreachable { peer, reason, refused }),
            Purpose::Stream(id) => {
                let state = &self.endpoints[&endpoint];
                let reason = format!("rank {} cannot connect to it: {reason}", state.rank);
                state.streams.fail(id, peer, reason, false)
            }
        }
    }
}

/// The secrets of an endpoint, if it is one of `listener`'s. It cannot be reached through another's interfaces.
fn keyring_at(endpoints: &HashMap<EndpointId, EndpointState>, listener: u64, id: EndpointId) -> Option<Keyring> {
    endpoints.get(&id).filter(|endpoint| endpoint.listener == Some(listener)).map(|endpoint| endpoint.keyring)
}
