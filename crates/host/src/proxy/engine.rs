// SPDX-License-Identifier: Apache-2.0
//! The proxy's work for the built-in calls. It knows a port and a transport, and nothing of topology. It makes no
//! driver call, so no stream, capture or blocking launch can hold it up.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use quoit_kernels::abi::{ProxyRegion, Request};

use super::transports::PROXY_KEY;
use super::{Duty, Peers};
use crate::Error;
use crate::base::departures::Subscription;
use crate::base::job::Faults;
use crate::device::Memory;
use crate::trace::{Activity, Recorder};
use crate::transport::{Payload, Put, Signal, Transport};

pub(crate) struct Engine {
    rank: usize,
    port: ProxyRegion,
    /// None once this rank has stopped. It is dropped before the memory that it writes to.
    peers: Option<Peers>,
    _memory: Arc<dyn Memory>,
    faults: Arc<dyn Faults>,
    recorder: Arc<Recorder>,
    departures: Subscription,
    /// How many requests are sent, from the first on; and for each later one that is taken, its peer until it is.
    sent: u64,
    in_flight: VecDeque<Option<usize>>,
    cut_after: Option<u64>,
}

impl Engine {
    /// `port` is in `memory`, which is the transport's memory.
    pub(crate) fn new(
        rank: usize,
        (port, memory): (ProxyRegion, Arc<dyn Memory>),
        transport: Box<dyn Transport>,
        faults: Arc<dyn Faults>,
        recorder: Arc<Recorder>,
        cut_after: Option<u64>,
    ) -> Engine {
        let (departures, peers) = (faults.subscribe_to_departures(), Some(Peers::new(transport)));
        Engine {
            rank,
            port,
            peers,
            _memory: memory,
            faults,
            recorder,
            departures,
            sent: 0,
            in_flight: VecDeque::new(),
            cut_after,
        }
    }

    /// Gives up all that a failed launch has asked for and that is not yet sent.
    pub(super) fn give_back_buffers(&mut self) {
        self.take_requests();
        if let Some(peers) = &mut self.peers {
            self.in_flight.iter().flatten().for_each(|&peer| peers.transport.forget(peer));
        }
    }

    fn note_departures(&mut self) {
        while let Some(peer) = self.departures.pop() {
            match &mut self.peers {
                Some(peers) if peer != self.rank => peers.note_departure(peer),
                _ => return self.disconnect(),
            }
        }
    }

    /// Returns how many it took, and their bytes.
    fn take_requests(&mut self) -> (u64, u64) {
        let first = self.sent + self.in_flight.len() as u64;
        let (mut id, mut total) = (first, 0);
        while let Some(peers) = &mut self.peers
            && let Some(Request { peer, bytes, source, target, signal, value, words }) = self.port.request(id)
        {
            if self.cut_after.is_some_and(|puts| id >= puts) {
                self.fail(Error::Network { rank: peer as usize, reason: "a test cut it".into() });
                break;
            }
            let payload = match source {
                Request::WORDS => Payload::Words { words, count: bytes / 8 },
                address => Payload::Bytes { address, bytes },
            };
            let put = Put::new(id, peer as usize, payload, (PROXY_KEY, target), Some(Signal::new(signal, value)));
            // SAFETY: kernels name slots of the port, which they refill only once the peer has answered; or
            // buffers, which stay until a flush or `give_back_buffers`.
            unsafe { peers.transport.put(put) };
            self.in_flight.push_back(Some(peer as usize));
            (id, total) = (id + 1, total + u64::from(bytes));
        }
        if id > first {
            // Release: kernels go on to overwrite those requests.
            self.port.taken().store(id, Release);
        }
        (id - first, total)
    }

    fn report_sent(&mut self) {
        let newly_sent = self.in_flight.iter().take_while(|peer| peer.is_none()).count();
        if newly_sent > 0 {
            self.in_flight.drain(..newly_sent);
            self.sent += newly_sent as u64;
            // Release: kernels go on to overwrite what those requests read.
            self.port.sent().store(self.sent, Release);
        }
    }

    fn fail(&mut self, error: Error) {
        tracing::error!(rank = self.rank, %error, "the proxy failed");
        self.faults.blame_network(error);
        self.disconnect();
    }
}

impl Duty for Engine {
    const THREAD: &str = "quoit-proxy";

    fn step(&mut self) -> bool {
        self.note_departures();
        let began = self.recorder.stopwatch();
        let (puts, bytes) = self.take_requests();
        let Some(peers) = &mut self.peers else { return false };
        let has_moved = peers.progress(
            |id| self.in_flight.get_mut(id.wrapping_sub(self.sent) as usize).into_iter().for_each(|peer| *peer = None),
            // Release: a kernel that sees this must see all that the peer sent.
            |peer| self.port.gone(peer as u32).store(1, Release),
        );
        // After a fault, ranks close connections without leaving.
        let breakage = peers.breakage().filter(|_| !self.faults.has_fault());
        self.report_sent();
        if let Some(error) = breakage {
            self.fail(error);
        }
        let has_worked = puts > 0 || has_moved;
        if let Some(began) = began.filter(|_| has_worked) {
            self.recorder.note(began, Activity::Proxy { puts, bytes });
        }
        has_worked
    }

    fn readiness(&self) -> io::Result<Option<OwnedFd>> {
        self.peers.as_ref().map_or(Ok(None), Peers::readiness)
    }

    fn is_listening(&self) -> bool {
        self.peers.is_some()
    }

    /// Calls that have finished need nothing more, as their kernels waited for their puts to be sent.
    fn disconnect(&mut self) {
        self.peers = None;
    }
}
