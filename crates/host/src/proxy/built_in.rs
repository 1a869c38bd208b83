// SPDX-License-Identifier: Apache-2.0
//! Delivers the requests of the built-in calls. Each becomes one put of the transport, into the peer's proxy region,
//! and the transport stores its signal. That takes no driver call, so no stream, capture or launch can hold it up.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use quoit_kernels::abi::{Network, ProxyRegion, ProxyRequest};

use super::context::{Context, ContextId, RequestId};
use super::engine::{Contexts, Delivery, Engine};
use super::peers::Peers;
use super::transports::PROXY_KEY;
use crate::base::job::Job;
use crate::device::Memory;
use crate::trace::{Activity, Recorder};
use crate::transport::{Payload, Put, Signal};
use crate::{Error, Result};

/// No window has the key 0.
const CONTEXT: ContextId = (0, 0);

pub(crate) struct BuiltInDelivery {
    peers: Peers,
    region: ProxyRegion,
    /// The peer of each request that the transport has yet to send, by its number.
    unsent: BTreeMap<u64, usize>,
    /// The puts and bytes that the timeline has yet to be told of.
    new_puts: u64,
    new_bytes: u64,
    /// For tests: after how many puts the connections break, and the peer of the first put that was lost.
    cut_after: Option<u64>,
    cut_peer: Option<usize>,
}

impl Engine<BuiltInDelivery> {
    /// `memory` holds the network's region, and is registered with the transport.
    pub(crate) fn for_built_in_calls(
        job: &Job,
        recorder: Arc<Recorder>,
        network: &Network,
        memory: Arc<dyn Memory>,
        peers: Peers,
    ) -> Self {
        let delivery = BuiltInDelivery {
            peers,
            region: network.region,
            unsent: BTreeMap::new(),
            new_puts: 0,
            new_bytes: 0,
            cut_after: job.settings.hooks.cut_links_after(),
            cut_peer: None,
        };
        let contexts = [(CONTEXT, Context::new(CONTEXT, network.queue(), (), memory))];
        Engine::new(job, recorder, delivery, contexts.into())
    }

    /// Gives up all that a failed launch has asked for and that is not yet sent.
    pub(crate) fn give_back_buffers(&mut self) {
        // The built-in calls' requests are never refused.
        let _ = self.take_requests();
        for &peer in self.delivery.unsent.values() {
            self.delivery.peers.transport.forget(peer);
        }
    }
}

impl Delivery for BuiltInDelivery {
    type Rules = ();

    const IS_BUILT_IN: bool = true;

    fn peers(&mut self) -> Option<&mut Peers> {
        Some(&mut self.peers)
    }

    fn start(&mut self, (): &(), id: RequestId, request: &ProxyRequest) -> Result<(), String> {
        let &ProxyRequest { flags, source, target, signal, amount, second_value, .. } = request;
        let (peer, bytes) = (request.peer as usize, request.bytes as u32);
        if self.cut_after.is_some_and(|puts| id.number >= puts) {
            self.cut_peer.get_or_insert(peer);
            return Ok(());
        }
        let (payload, offset) = if flags & ProxyRequest::VALUE != 0 {
            (Payload::Words { words: [source.address, second_value], count: bytes / 8 }, target.address)
        } else if flags & ProxyRequest::PUT != 0 {
            (Payload::Bytes { address: source.address, bytes }, target.address)
        } else {
            // Even an empty payload must be within both regions.
            (Payload::Bytes { address: self.region.address_of(0), bytes: 0 }, signal.address)
        };
        let put = Put::new(id.number, peer, payload, (PROXY_KEY, offset), Some(Signal::new(signal.address, amount)));
        // SAFETY: kernels name slots of the region, which they refill only once the peer has answered or the request
        // is done; or buffers, which stay until a flush or `give_back_buffers`.
        unsafe { self.peers.transport.put(put) };
        self.unsent.insert(id.number, peer);
        self.new_puts += 1;
        self.new_bytes += request.bytes;
        Ok(())
    }

    fn advance(&mut self, contexts: &mut Contexts<()>) -> Result<bool> {
        if let Some(rank) = self.cut_peer {
            return Err(Error::Network { rank, reason: "a test cut it".into() });
        }
        let end_request = |number| {
            self.unsent.remove(&number);
            if let Some(context) = contexts.get_mut(&CONTEXT) {
                context.end(number);
            }
        };
        // Release: a kernel that sees this must see all that the peer sent.
        let mark_gone = |peer| self.region.gone(peer as u32).store(1, Release);
        Ok(self.peers.progress(end_request, mark_gone))
    }

    fn note_departure(&mut self, peer: usize) {
        self.peers.note_departure(peer);
    }

    fn take_activity(&mut self) -> Activity {
        Activity::Proxy { puts: mem::take(&mut self.new_puts), bytes: mem::take(&mut self.new_bytes) }
    }
}
