// SPDX-License-Identifier: Apache-2.0
//! All the endpoints, listeners and connections of a process, and the turn in which it serves them.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use crossbeam::sync::Unparker;
use mio::{Events, Token};

use super::acceptor::Acceptor;
use super::connection::Connection;
use super::dial::{Dial, DialRequest};
use super::event::{Event, Link};
use super::heartbeat::{FailureDetector, HeartbeatTimeout, Probe};
use super::sockets::Sockets;
use super::streams::StreamQueue;
use crate::base::Process;
use crate::base::event_loop::Waker;
use crate::wire::{Keyring, ListenAddress, Packet, Purpose, ROOT};

/// How long Linux usually holds an acknowledgement back, in the hope of data to send with it.
const DELAYED_ACKNOWLEDGEMENT: Duration = Duration::from_millis(40);

/// Random, so that a hello for an endpoint that has closed finds no other.
pub(super) type EndpointId = u32;

pub(super) struct EndpointState {
    pub(super) rank: usize,
    /// It takes streams from the ranks below this.
    pub(super) size: usize,
    pub(super) keyring: Keyring,
    pub(super) heartbeat: Option<HeartbeatTimeout>,
    pub(super) links_in_memory: bool,
    pub(super) listener: Option<u64>,
    pub(super) links: BTreeSet<Link>,
    pub(super) streams: Arc<StreamQueue>,
    pub(super) events: VecDeque<Event>,
    pub(super) wants_ticks: bool,
    pub(super) owner: Owner,
}

/// Who takes an endpoint's events.
pub(super) enum Owner {
    Thread(Unparker),
    Task(Waker),
}

impl EndpointState {
    pub(super) fn wake(&self) {
        match &self.owner {
            Owner::Thread(unparker) => unparker.unpark(),
            Owner::Task(waker) => waker.wake(),
        }
    }

    pub(super) fn push(&mut self, event: Event) {
        self.events.push_back(event);
        if self.events.len() == 1 {
            self.wake();
        }
    }
}

/// Whom a listener serves.
#[derive(PartialEq)]
pub(super) enum Audience {
    Root(EndpointId),
    /// All ranks that offer these addresses, and that do or do not listen on all others too.
    Ranks {
        addresses: BTreeSet<IpAddr>,
        anywhere: bool,
    },
}

pub(super) struct Listener {
    pub(super) acceptor: Acceptor,
    pub(super) address: ListenAddress,
    pub(super) audience: Audience,
    /// How many endpoints have it.
    pub(super) users: usize,
}

impl Audience {
    /// The endpoint that a hello to `to` would be for.
    pub(super) fn endpoint(&self, to: usize) -> Option<EndpointId> {
        match *self {
            Audience::Root(root) => (to == ROOT).then_some(root),
            Audience::Ranks { .. } => Some(to as EndpointId),
        }
    }
}

/// What carries a link.
#[derive(Clone, Copy)]
pub(super) enum Carrier {
    Memory { other_end: Link },
    Connection { token: Token, number: u64 },
}

/// A dial that hopes to do without a connection of its own, until `until`.
pub(super) struct SharedDial {
    pub(super) endpoint: EndpointId,
    pub(super) request: DialRequest,
    pub(super) until: Instant,
}

pub(super) struct Reactor {
    pub(super) sockets: Sockets,
    /// That of the task that takes the turns.
    pub(super) task: Waker,
    pub(super) process: Option<Process>,
    pub(super) endpoints: HashMap<EndpointId, EndpointState>,
    /// By their random names.
    pub(super) listeners: BTreeMap<u64, Listener>,
    /// The token after a connection's is for its peer's process.
    pub(super) connections: BTreeMap<Token, Connection>,
    pub(super) links: HashMap<Link, (EndpointId, Carrier)>,
    pub(super) next_link: usize,
    /// By their first tokens.
    pub(super) dials: BTreeMap<Token, (EndpointId, Dial)>,
    /// Streams that wait their turn to be dialed.
    pub(super) queued_streams: VecDeque<(EndpointId, DialRequest)>,
    /// Dials that wait for another's connection, and those whose handshakes are under way on one.
    pub(super) waiting: Vec<SharedDial>,
    pub(super) opening: BTreeMap<Link, SharedDial>,
    pub(super) detectors: BTreeMap<HeartbeatTimeout, FailureDetector<Token>>,
    pub(super) epoch: Instant,
    /// Connections with something to write, and with more to read or write than their last turn allowed.
    pub(super) unflushed: BTreeSet<Token>,
    pub(super) unfinished: BTreeSet<Token>,
    readiness: Events,
    pub(super) buffer: Box<[u8]>,
}

impl Reactor {
    pub(super) fn new() -> io::Result<Reactor> {
        Ok(Reactor {
            sockets: Sockets::new()?,
            task: Waker::default(),
            process: Process::this(),
            endpoints: HashMap::new(),
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
            links: HashMap::new(),
            next_link: 0,
            dials: BTreeMap::new(),
            queued_streams: VecDeque::new(),
            waiting: Vec::new(),
            opening: BTreeMap::new(),
            detectors: BTreeMap::new(),
            epoch: Instant::now(),
            unflushed: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            readiness: Events::with_capacity(256),
            buffer: vec![0; 32 << 10].into(),
        })
    }

    /// Serves the sockets and the timers, without waiting.
    pub(super) fn turn(&mut self) {
        // Ticks go by the time before the sockets were read, so that nobody is judged unheard.
        let now = Instant::now();
        for (&timeout, detector) in &mut self.detectors {
            let Some(pause) = detector.resume(now) else { continue };
            for endpoint in self.endpoints.values_mut().filter(|endpoint| endpoint.heartbeat == Some(timeout)) {
                endpoint.push(Event::Paused(pause));
            }
        }
        // Only a signal can make it fail, and then the set is still readable.
        let _ = self.sockets.poll.poll(&mut self.readiness, Some(Duration::ZERO));
        let mut ready = mem::take(&mut self.unfinished);
        ready.extend(self.readiness.iter().map(|event| event.token()));
        for token in ready {
            self.serve(token);
        }
        self.tick_detectors(now);
        self.tick_dials(Instant::now());
        for (&name, listener) in &mut self.listeners {
            listener.acceptor.tick(&mut self.sockets, Instant::now());
            if listener.acceptor.take_shortage(now) {
                for endpoint in self.endpoints.values_mut().filter(|endpoint| endpoint.listener == Some(name)) {
                    endpoint.push(Event::OutOfDescriptors { has_dial_failed: false });
                }
            }
        }
        self.flush();
    }

    /// When the next turn is due, if no socket asks for one sooner.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let dials = self.dials.values().filter_map(|(_, dial)| dial.poll_timeout());
        let shared = self.waiting.iter().chain(self.opening.values()).map(|dial| dial.until);
        let acceptors = self.listeners.values().filter_map(|listener| listener.acceptor.poll_timeout());
        let ticks = self.detectors.values().map(|detector| detector.next_tick);
        let queued = self
            .queued_streams
            .front()
            .and_then(|_| self.stream_dials_slow_at(Instant::now()).min().or(Some(Instant::now())));
        dials.chain(queued).chain(shared).chain(acceptors).chain(ticks).min()
    }

    pub(super) fn push(&mut self, endpoint: EndpointId, event: Event) {
        if let Some(endpoint) = self.endpoints.get_mut(&endpoint) {
            endpoint.push(event);
        }
    }

    fn serve(&mut self, token: Token) {
        let before = Token(token.0.wrapping_sub(1));
        if self.connections.contains_key(&token) {
            self.exchange(token);
        } else if let Some(connection) = self.connections.get_mut(&before) {
            connection.is_orphaned = true;
            self.exchange(before);
        } else {
            self.serve_caller(token);
            self.serve_dial(token);
        }
    }

    fn tick_detectors(&mut self, now: Instant) {
        self.detectors.retain(|&timeout, detector| {
            let Some(probes) = detector.tick(now) else { return true };
            let mut doubtful = BTreeSet::new();
            for Probe { connection: token, beat, is_in_doubt } in probes {
                let Some(connection) = self.connections.get_mut(&token) else { continue };
                connection.send_packet(&Packet::Beat { timeout: timeout.0, beat });
                self.unflushed.insert(token);
                if is_in_doubt {
                    if connection.does_host_answer(2 * timeout.period() + DELAYED_ACKNOWLEDGEMENT) {
                        detector.hear_host(token);
                    }
                    doubtful.extend(connection.slots.values().map(|slot| self.links[&slot.link].0));
                }
            }
            for (id, dial) in self.dials.values().filter(|(_, dial)| dial.request.purpose == Purpose::Control) {
                let endpoint = self.endpoints.get_mut(id).filter(|it| it.heartbeat == Some(timeout));
                if let Some(endpoint) = endpoint.filter(|_| dial.does_host_answer()) {
                    endpoint.push(Event::HostAnswers { peer: dial.request.peer });
                }
            }
            let mut is_needed = false;
            for (id, endpoint) in self.endpoints.iter_mut().filter(|(_, it)| it.heartbeat == Some(timeout)) {
                is_needed = true;
                if endpoint.wants_ticks || doubtful.contains(id) {
                    endpoint.push(Event::Tick);
                }
            }
            is_needed
        });
    }
}
