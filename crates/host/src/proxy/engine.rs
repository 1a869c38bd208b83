// SPDX-License-Identifier: Apache-2.0
//! One step of a proxy's work. It knows a port and a transport, and nothing of topology.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use quoit_kernels::abi::{Port, Request};
use quoit_transport::data::{Event, Payload, Put, Transport};

use crate::Error;
use crate::backend::Memory;
use crate::health::Health;

/// The news that a rank has left, and the end of its connections, travel apart. Each may lag the other by this much.
const LAG: Duration = Duration::from_secs(3);

pub(crate) struct Engine {
    rank: usize,
    port: Port,
    /// None once this rank has stopped. It is dropped before the memory that it writes to.
    transport: Option<Box<dyn Transport>>,
    _memory: Arc<dyn Memory>,
    health: Arc<Health>,
    departures: Receiver<usize>,
    /// How many requests are sent, from the first on; and for each later one that is taken, its peer until it is.
    sent: u64,
    in_flight: VecDeque<Option<usize>>,
    departed: BTreeSet<usize>,
    /// Departed ranks whose last puts may be still on their way, and since when nothing has moved.
    draining: Vec<(usize, Instant)>,
    /// Connections that have ended, with ranks that are not known to have left.
    broken: BTreeMap<usize, (Instant, String)>,
    events: Vec<Event>,
    cut_after: Option<u64>,
}

impl Engine {
    /// `port` is in `memory`, and so is the transport's landing.
    pub(crate) fn new(
        rank: usize,
        (port, memory): (Port, Arc<dyn Memory>),
        transport: Box<dyn Transport>,
        health: Arc<Health>,
        cut_after: Option<u64>,
    ) -> Engine {
        let (departures, transport) = (health.follow_departures(), Some(transport));
        let (sent, in_flight, departed, draining, broken, events) = Default::default();
        Engine {
            rank,
            port,
            transport,
            _memory: memory,
            health,
            departures,
            sent,
            in_flight,
            departed,
            draining,
            broken,
            events,
            cut_after,
        }
    }

    pub(super) fn readiness(&self) -> io::Result<OwnedFd> {
        self.transport.as_ref().ok_or(io::ErrorKind::NotConnected)?.readiness().try_clone_to_owned()
    }

    pub(super) fn is_connected(&self) -> bool {
        self.transport.is_some()
    }

    /// Calls that have finished need nothing more, as their kernels waited for their puts to be sent.
    pub(super) fn disconnect(&mut self) {
        self.transport = None;
    }

    /// Gives up all that a failed launch has asked for and that is not yet sent.
    pub(super) fn give_back_buffers(&mut self) {
        self.take_requests();
        if let Some(transport) = &mut self.transport {
            self.in_flight.iter().flatten().for_each(|&peer| transport.forget(peer));
        }
    }

    /// Does what can be done without waiting, and tells whether that was anything.
    pub(super) fn step(&mut self) -> bool {
        self.note_departures();
        let has_taken = self.take_requests();
        let Some(transport) = &mut self.transport else { return false };
        let has_moved = transport.progress(&mut self.events);
        self.draining.retain_mut(|(peer, since)| {
            if has_moved {
                *since = Instant::now();
            }
            let is_draining = transport.is_hearing(*peer) && since.elapsed() < LAG;
            if !is_draining {
                // Release: a kernel that sees this must see all that the peer sent.
                self.port.gone(*peer as u32).store(1, Release);
            }
            is_draining
        });
        self.note_events();
        has_taken || has_moved
    }

    fn note_departures(&mut self) {
        while let Ok(peer) = self.departures.try_recv() {
            match &mut self.transport {
                Some(transport) if peer != self.rank => transport.forget(peer),
                _ => return self.disconnect(),
            }
            self.departed.insert(peer);
            self.broken.remove(&peer);
            self.draining.push((peer, Instant::now()));
        }
    }

    fn take_requests(&mut self) -> bool {
        let first = self.sent + self.in_flight.len() as u64;
        let mut id = first;
        while let Some(transport) = &mut self.transport
            && let Some(Request { peer, bytes, source, target, signal, value, words }) = self.port.request(id)
        {
            if self.cut_after.is_some_and(|puts| id >= puts) {
                self.fail(peer as usize, "a test cut it".into());
                break;
            }
            let payload = match source {
                Request::WORDS => Payload::Words(words, bytes / 8),
                address => Payload::Bytes(address, bytes),
            };
            // SAFETY: kernels name slots of the port, which they refill only once the peer has answered; or
            // buffers, which stay until a flush or `give_back_buffers`.
            unsafe { transport.put(Put { id, peer: peer as usize, payload, target, signal, value }) };
            self.in_flight.push_back(Some(peer as usize));
            id += 1;
        }
        if id > first {
            // Release: kernels go on to overwrite those requests.
            self.port.taken().store(id, Release);
        }
        id > first
    }

    fn note_events(&mut self) {
        for event in self.events.drain(..) {
            match event {
                Event::Sent(id) => self.in_flight[(id - self.sent) as usize] = None,
                Event::Broken(peer, _) if self.departed.contains(&peer) => {}
                Event::Broken(peer, reason) => _ = self.broken.entry(peer).or_insert((Instant::now(), reason)),
            }
        }
        let newly_sent = self.in_flight.iter().take_while(|peer| peer.is_none()).count();
        if newly_sent > 0 {
            self.in_flight.drain(..newly_sent);
            self.sent += newly_sent as u64;
            // Release: kernels go on to overwrite what those requests read.
            self.port.sent().store(self.sent, Release);
        }
        // After a fault, ranks close connections without leaving.
        if let Some((&peer, (_, reason))) = self.broken.iter().find(|(_, (since, _))| since.elapsed() > LAG)
            && !self.health.has_fault()
        {
            self.fail(peer, reason.clone());
        }
    }

    fn fail(&mut self, peer: usize, reason: String) {
        let error = Error::Network { rank: peer, reason };
        tracing::error!(rank = self.rank, %error, "the proxy failed");
        self.health.stop(self.rank, error);
        self.disconnect();
    }
}
