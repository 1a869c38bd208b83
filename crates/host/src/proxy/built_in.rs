// SPDX-License-Identifier: Apache-2.0
//! Delivers the requests of the built-in calls. Each becomes one or two puts of the transport, into the peer's proxy region,
//! and the transport stores its signal. That takes no driver call, so no stream, capture or launch can hold it up.
//! It also answers the remote ranks that ask for room in this rank's inbox.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use quoit_kernels::abi::{Answer, CallNumber, Mailbox, Network, ProxyRegion, ProxyRequest, Record};

use super::context::{Context, ContextId, RequestId};
use super::engine::{Contexts, Delivery, Engine};
use super::inbox::Inbox;
use super::peers::Peers;
use super::region::RegionMemory;
use super::transports::PROXY_KEY;
use crate::base::job::Job;
use crate::trace::{Activity, Recorder};
use crate::transport::{Key, Payload, Put, Signal};
use crate::{Error, Result};

/// No window has the key 0.
const CONTEXT: ContextId = (0, 0);
/// A put's id is its request's number, and has this bit if another of the request's follows it.
const NOT_LAST: u64 = 1 << 62;

pub(crate) struct BuiltInDelivery {
    peers: Peers,
    region: ProxyRegion,
    /// It is dropped after the transport, which may write to it.
    memory: RegionMemory,
    /// Whether a suspension has taken the slots from the transport.
    are_slots_withdrawn: bool,
    rank: u32,
    ranks: u32,
    inbox: Inbox,
    /// The requests whose lines have yet to be written, with their numbers.
    unwritten: Vec<(u64, ProxyRequest)>,
    /// The requests that needed no put, and are yet to be ended.
    carried_out: Vec<u64>,
    /// The id of the proxy's own latest put. These count down, so that no request has one.
    own_put: u64,
    /// The peer of each put that the transport has yet to send, by its id.
    unsent: BTreeMap<u64, usize>,
    /// The puts and bytes that the timeline has yet to be told of.
    new_puts: u64,
    new_bytes: u64,
    /// For tests: after how many puts the connections break, and the peer of the first put that was lost.
    cut_after: Option<u64>,
    cut_peer: Option<usize>,
}

impl Engine<BuiltInDelivery> {
    pub(crate) fn for_built_in_calls(
        job: &Job,
        recorder: Arc<Recorder>,
        network: &Network,
        memory: RegionMemory,
        peers: Peers,
    ) -> Self {
        let contexts = [(CONTEXT, Context::new(CONTEXT, network.queue(), (), Arc::clone(&memory.pinned)))];
        let delivery = BuiltInDelivery {
            peers,
            region: network.region,
            memory,
            are_slots_withdrawn: false,
            rank: network.rank,
            ranks: network.table.ranks,
            inbox: Inbox::new(network.region.inbox()),
            unwritten: Vec::new(),
            carried_out: Vec::new(),
            own_put: u64::MAX,
            unsent: BTreeMap::new(),
            new_puts: 0,
            new_bytes: 0,
            cut_after: job.settings.hooks.cut_links_after(),
            cut_peer: None,
        };
        Engine::new(job, recorder, delivery, contexts.into())
    }

    /// For a suspension. A NIC would keep the pages of slots in GPU memory, and go on writing to those.
    pub(crate) fn withdraw_slots(&mut self) {
        let BuiltInDelivery { memory, peers, are_slots_withdrawn, .. } = &mut self.delivery;
        if !mem::replace(are_slots_withdrawn, true) {
            memory.withdraw_slots(&mut *peers.transport);
        }
    }

    /// Undoes that, once they have new pages.
    pub(crate) fn restore_slots(&mut self) -> Result<()> {
        let BuiltInDelivery { memory, peers, are_slots_withdrawn, .. } = &mut self.delivery;
        if *are_slots_withdrawn {
            memory.restore_slots(&mut *peers.transport)?;
            *are_slots_withdrawn = false;
        }
        Ok(())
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

/// The inbox.
impl BuiltInDelivery {
    /// Reads a flag that remote ranks set, and clears it.
    fn take_flag(&self, offset: u64) -> u64 {
        // SAFETY: the engine keeps the region, which is host memory, and has a flag there.
        let flag = unsafe { AtomicU64::from_ptr(self.region.address_of(offset) as *mut u64) };
        // Acquire: an ask has landed before its doorbell. The load only spares the swap.
        if flag.load(Relaxed) == 0 { 0 } else { flag.swap(0, Acquire) }
    }

    /// Tells whether any rank may have asked.
    fn answer_asks(&mut self) -> bool {
        if self.take_flag(self.region.doorbell()) == 0 {
            return false;
        }
        for peer in 0..self.ranks {
            let Some(bytes) = self.take_flag(self.region.ask(peer)).checked_sub(1) else { continue };
            let answer = match self.inbox.grant(peer as usize, bytes) {
                Some(offset) => {
                    // SAFETY: the inbox is in the region. Relaxed: `show_oldest_record` releases it.
                    unsafe { Record::at(self.region.address_of(offset)) }.seal().store(0, Relaxed);
                    self.show_oldest_record(peer);
                    Answer::granted(offset)
                }
                None => Answer::refused(self.inbox.freed()),
            };
            self.signal(peer as usize, self.region.answer(self.rank), answer.0);
        }
        true
    }

    fn free_record(&mut self, sender: u32) {
        for peer in self.inbox.free(sender as usize) {
            self.signal(peer, self.region.peer_freed(self.rank), self.inbox.freed());
        }
        self.show_oldest_record(sender);
    }

    fn show_oldest_record(&self, sender: u32) {
        // Release: a kernel goes on to that record's seal.
        self.region.next_record(sender).store(self.inbox.oldest_record(sender as usize).unwrap_or(0), Release);
    }

    fn signal(&mut self, peer: usize, offset: u64, value: u64) {
        self.own_put -= 1;
        self.put(self.own_put, peer, None, Some(Signal::new(offset, value)));
    }
}

/// A put's payload, and the key and offset that it goes to.
type Write = (Payload, (Key, u64));

/// Kernels' requests.
impl BuiltInDelivery {
    fn put(&mut self, id: u64, peer: usize, write: Option<Write>, signal: Option<Signal>) {
        // Even an empty payload must be within both regions.
        let nothing = Payload::Bytes { address: self.region.address_of(0), bytes: 0 };
        let (payload, target) = write.unwrap_or_else(|| (nothing, (PROXY_KEY, self.region.incoming().start)));
        // SAFETY: kernels name slots and outboxes of the region, which they refill only once the peer has answered or the
        // request is done; or buffers, which stay until a flush or `give_back_buffers`.
        unsafe { self.peers.transport.put(Put::new(id, peer, payload, target, signal)) };
        self.unsent.insert(id, peer);
    }

    /// Queues the puts of the request with this `number`, unless its lines are not all written. Tells whether it did.
    fn try_send(&mut self, number: u64, request: &ProxyRequest) -> bool {
        let &ProxyRequest { flags, source, target, signal, amount, counter, second_value, .. } = request;
        let (peer, bytes, has) = (request.peer as usize, request.bytes as u32, |flag| flags & flag != 0);
        let mut lines = None;
        if has(ProxyRequest::LINES) {
            let outbox = self.region.address_of(counter.into());
            // SAFETY: the kernel has named an outbox.
            let Some(bytes) = (unsafe { Mailbox::written(outbox, CallNumber::in_word(amount)) }) else { return false };
            let payload = Payload::Bytes { address: outbox + Mailbox::PAYLOAD, bytes };
            lines = Some((payload, (PROXY_KEY, signal.address + Mailbox::PAYLOAD)));
            self.new_bytes += u64::from(bytes);
        }
        let payload = if has(ProxyRequest::VALUE) {
            Some(Payload::Words { words: [source.address, second_value], count: bytes / 8 })
        } else {
            has(ProxyRequest::PUT).then_some(Payload::Bytes { address: source.address, bytes })
        };
        let mut write = payload.map(|payload| (payload, self.memory.locate(peer, target.address)));
        // A signal is in its own put's segment.
        if let Some(first) = write.take_if(|(_, (key, _))| lines.is_some() || *key != PROXY_KEY) {
            self.put(number | NOT_LAST, peer, Some(first), None);
        }
        self.put(number, peer, write.or(lines), has(ProxyRequest::SIGNAL).then(|| Signal::new(signal.address, amount)));
        self.new_puts += 1;
        self.new_bytes += request.bytes;
        true
    }

    /// Tells whether any request's lines have been written since the last look.
    fn send_written(&mut self) -> bool {
        let mut unwritten = mem::take(&mut self.unwritten);
        let count = unwritten.len();
        unwritten.retain(|(number, request)| !self.try_send(*number, request));
        self.unwritten = unwritten;
        self.unwritten.len() < count
    }
}

impl Delivery for BuiltInDelivery {
    type Rules = ();

    const IS_BUILT_IN: bool = true;

    fn peers(&mut self) -> Option<&mut Peers> {
        Some(&mut self.peers)
    }

    fn start(&mut self, (): &(), id: RequestId, request: &ProxyRequest) -> Result<(), String> {
        if request.flags == 0 {
            self.free_record(request.peer);
            self.carried_out.push(id.number);
        } else if self.cut_after.is_some_and(|puts| id.number >= puts) {
            self.cut_peer.get_or_insert(request.peer as usize);
        } else if !self.try_send(id.number, request) {
            self.unwritten.push((id.number, *request));
        }
        Ok(())
    }

    fn advance(&mut self, contexts: &mut Contexts<()>) -> Result<bool> {
        if let Some(rank) = self.cut_peer {
            return Err(Error::Network { rank, reason: "a test cut it".into() });
        }
        let has_sent = self.send_written();
        let mut end_request = |id: u64| {
            self.unsent.remove(&id);
            if let Some(context) = contexts.get_mut(&CONTEXT).filter(|_| !self.unsent.contains_key(&(id ^ NOT_LAST))) {
                context.end(id & !NOT_LAST);
            }
        };
        self.carried_out.drain(..).for_each(&mut end_request);
        // Release: a kernel that sees this must see all that the peer sent.
        let mark_gone = |peer| self.region.gone(peer as u32).store(1, Release);
        let has_moved = self.peers.progress(end_request, mark_gone);
        Ok(self.answer_asks() || has_moved || has_sent)
    }

    fn has_own_puts(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn note_departure(&mut self, peer: usize) {
        self.peers.note_departure(peer);
    }

    fn take_activity(&mut self) -> Activity {
        Activity::Proxy { puts: mem::take(&mut self.new_puts), bytes: mem::take(&mut self.new_bytes) }
    }
}
