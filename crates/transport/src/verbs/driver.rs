// SPDX-License-Identifier: Apache-2.0
//! The transport itself: it takes completions, events and messages to the ends that they are for.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::{MaybeUninit, take};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::common::{Common, Options, Owner};
use super::connector::Connector;
use super::gpu::Gpu;
use super::gpu_proof::prove;
use super::inbound::Inbound;
use super::memory::Memory;
use super::nics::Nics;
use super::oob::OobSocket;
use super::outbound::Outbound;
use super::sys::Completion;
use crate::base::Poller;
use crate::data::{Event, Key, Put, Segment, StreamChannel, Transport};
use crate::socket::StreamEvent;

/// Completions are polled at every call, but descriptors only this often, as that takes a system call.
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// After this long without work the caller may soon sleep, and a completion is worth an interrupt.
const LULL: Duration = Duration::from_micros(100);

/// A key in the poller is that for new streams, or one of these plus a device's index or a rank.
const EVENTS: u64 = 1 << 32;
const WAKE_UPS: u64 = 2 << 32;
const OUTBOUND: u64 = 3 << 32;
const INBOUND: u64 = 4 << 32;
const CONNECTED: u64 = 5 << 32;
const NEWS: u64 = 6 << 32;

/// The transport for InfiniBand and RoCE. Its queue pairs are dropped before its registrations.
pub struct Verbs {
    outbound: BTreeMap<usize, Outbound>,
    inbound: BTreeMap<usize, Inbound>,
    common: Common,
    channel: StreamChannel,
    /// The ends that may have something to do.
    busy: BTreeSet<Owner>,
    /// Peers that nothing more is sent to, with the ids of the puts that never will be; and which of them are forgotten.
    stranded: BTreeMap<usize, Vec<u64>>,
    forgotten: BTreeSet<usize>,
    completions: Vec<Completion>,
    /// What `progress` has yet to report.
    events: Vec<Event>,
    warnings_read: u64,
    polled_at: Instant,
    worked_at: Instant,
}

impl Verbs {
    /// It takes segments of `gpu`'s memory only if it can prove that its ports reach that.
    pub fn open(channel: StreamChannel, options: &Options, gpu: Option<Arc<dyn Gpu>>) -> io::Result<Verbs> {
        let Options { rank, queue_pairs, outage_timeout, .. } = *options;
        let mut nics = Nics::open(&options.choice, options.fabric)?;
        let watch = |waker, key| epoll::add(channel.poller(), waker, EventData::new_u64(key), EventFlags::IN);
        let connector = Connector::new()?;
        watch(connector.waker(), CONNECTED)?;
        for (index, device) in (0..).zip(&nics.devices) {
            watch(device.context.waker(), EVENTS + index)?;
            watch(device.news_waker(), NEWS + index)?;
            watch(device.completion_waker(), WAKE_UPS + index)?;
        }
        let refused = |error: &_| tracing::info!(rank, %error, "no GPUDirect, so puts go through host memory");
        let memory = Memory::new(gpu.filter(|gpu| prove(&**gpu, &mut nics).inspect_err(refused).is_ok()));
        let now = Instant::now();
        let owners = BTreeMap::new();
        Ok(Verbs {
            outbound: BTreeMap::new(),
            inbound: BTreeMap::new(),
            common: Common {
                rank,
                nics,
                connector,
                memory,
                queue_pairs,
                owners,
                halted: Vec::new(),
                outage_timeout,
                stats: Arc::clone(&options.stats),
                now,
            },
            channel,
            busy: BTreeSet::new(),
            stranded: BTreeMap::new(),
            forgotten: BTreeSet::new(),
            completions: Vec::new(),
            events: Vec::new(),
            warnings_read: 0,
            polled_at: now,
            worked_at: now,
        })
    }

    /// Why a queue pair could not be made, if one could not for want of memory.
    pub(super) fn shortage(&self) -> Option<&str> {
        self.common.nics.shortage.as_deref()
    }

    pub(super) fn is_sending_to(&self, peer: usize) -> bool {
        self.outbound.contains_key(&peer)
    }

    /// Drops an end, with its queue pairs and its socket.
    fn end(&mut self, owner: Owner, event: Option<Event>) {
        // A forked child may hold the socket, and closing it would then leave it in the poller.
        let unwatch = |oob: &OobSocket| {
            if let Some(stream) = &oob.stream {
                _ = epoll::delete(self.channel.poller(), stream);
            }
        };
        match owner {
            Owner::Inbound(peer) => {
                if let Some(end) = self.inbound.remove(&peer) {
                    unwatch(&end.oob);
                }
            }
            Owner::Outbound(peer) => {
                let stranded = self.stranded.entry(peer).or_default();
                if let Some(end) = self.outbound.remove(&peer) {
                    unwatch(&end.oob);
                    stranded.extend(end.sender.into_unsent());
                }
            }
        }
        self.common.owners.retain(|_, (its, _)| *its != owner);
        self.events.extend(event);
    }

    fn take_completions(&mut self) -> bool {
        let mut completions = take(&mut self.completions);
        self.common.nics.drain(&mut completions);
        let has_any = !completions.is_empty();
        for Completion { queue_pair, outcome } in completions.drain(..) {
            let Some(&(owner, path)) = self.common.owners.get(&queue_pair) else { continue };
            self.busy.insert(owner);
            match owner {
                Owner::Outbound(peer) => {
                    self.outbound.entry(peer).and_modify(|end| end.complete(path, outcome, &self.common));
                }
                Owner::Inbound(peer) => {
                    let end = self.inbound.get_mut(&peer);
                    if let Some(Err(reason)) = end.map(|end| end.complete(path, outcome, &mut self.common)) {
                        self.end(owner, Some(Event::Broken { peer, reason }));
                    }
                }
            }
        }
        self.completions = completions;
        has_any
    }

    fn close_halted_paths(&mut self) {
        while !self.common.halted.is_empty() {
            let halted = take(&mut self.common.halted);
            self.take_completions();
            for (peer, path) in halted {
                self.inbound.entry(peer).and_modify(|end| end.close(path, &mut self.common));
                self.busy.insert(Owner::Inbound(peer));
            }
        }
    }

    fn heed_warnings(&mut self) {
        for (peer, port) in self.common.stats.news(&mut self.warnings_read) {
            self.outbound.entry(peer).and_modify(|end| end.heed_warning(port, &self.common));
            self.busy.insert(Owner::Outbound(peer));
        }
    }

    fn poll_descriptors(&mut self) -> bool {
        let mut ready = [MaybeUninit::uninit(); 64];
        // Only a signal can make it fail, and then the next call finds the same.
        let Ok((ready, _)) = epoll::wait(self.channel.poller(), &mut ready, Some(&Timespec::default())) else {
            return true;
        };
        for key in ready.iter().map(|event| { event.data }.u64()) {
            let index = key as u32 as usize;
            match key - index as u64 {
                _ if key == Poller::WOKEN => self.take_streams(),
                EVENTS => self.common.nics.devices[index].context.take_events(),
                NEWS => self.take_news(index),
                WAKE_UPS => self.common.nics.take_wake_ups(index),
                CONNECTED => self.common.connector.drain(&mut self.completions),
                OUTBOUND => self.hear(Owner::Outbound(index)),
                _ => self.hear(Owner::Inbound(index)),
            }
        }
        !ready.is_empty()
    }

    fn take_streams(&mut self) {
        while let Some(event) = self.channel.next() {
            let (owner, key, stream, oob) = match event {
                StreamEvent::Opened { peer, stream, .. } => {
                    let Some(end) = self.outbound.get_mut(&peer) else { continue };
                    (Owner::Outbound(peer), OUTBOUND, stream, &mut end.oob)
                }
                StreamEvent::Accepted { peer, stream, .. } => {
                    let end = self.inbound.entry(peer).or_insert_with(|| Inbound::new(peer));
                    (Owner::Inbound(peer), INBOUND, stream, &mut end.oob)
                }
                StreamEvent::Failed { peer, reason, is_peer_alive, .. } => {
                    self.end(Owner::Outbound(peer), Some(Event::failure(peer, reason, is_peer_alive)));
                    continue;
                }
            };
            let key = EventData::new_u64(key + owner.peer() as u64);
            if let Err(error) = epoll::add(self.channel.poller(), &*oob.stream.insert(stream), key, EventFlags::IN) {
                self.end(
                    owner,
                    Some(Event::Broken { peer: owner.peer(), reason: format!("cannot watch its connection: {error}") }),
                );
            }
            self.busy.insert(owner);
        }
    }

    fn take_news(&mut self, device: usize) {
        // A dead device's last completions still count.
        self.take_completions();
        let open = &self.common.nics.devices[device];
        if !open.take_news() {
            // They may stay readable for ever.
            for waker in [open.context.waker(), open.news_waker(), open.completion_waker()] {
                _ = epoll::delete(self.channel.poller(), waker);
            }
            self.common.nics.retire(device);
        }
        self.common.nics.survey();
        for end in self.outbound.values_mut() {
            end.review(&self.common);
        }
        for end in self.inbound.values_mut() {
            end.review(&mut self.common);
        }
        self.busy.extend(self.outbound.keys().copied().map(Owner::Outbound));
        self.busy.extend(self.inbound.keys().copied().map(Owner::Inbound));
    }

    fn hear(&mut self, owner: Owner) {
        // A sender that has ended, or is closing a path, counts on all that was acknowledged.
        self.take_completions();
        let outcome = match owner {
            Owner::Outbound(peer) => self.outbound.get_mut(&peer).map(|end| end.hear(&mut self.common)),
            Owner::Inbound(peer) => self.inbound.get_mut(&peer).map(|end| end.hear(&mut self.common)),
        };
        self.busy.insert(owner);
        if let Some(Err(error)) = outcome {
            self.take_completions();
            self.end(
                owner,
                Some(Event::Broken { peer: owner.peer(), reason: format!("cannot hear from it: {error}") }),
            );
        }
    }

    /// Tells whether the end did anything, and whether it is then at rest.
    fn step(&mut self, owner: Owner) -> Result<(bool, bool), Event> {
        let mute = |error| Event::Broken { peer: owner.peer(), reason: format!("cannot send to it: {error}") };
        match owner {
            Owner::Outbound(peer) => self.outbound.get_mut(&peer).map(|end| {
                let has_worked = end.step(&mut self.common, &mut self.events)?;
                Ok((has_worked, end.oob.flush().map_err(mute)? && end.sender.is_at_rest()))
            }),
            // If it fails, the socket is readable, and `hear` ends it in good order.
            Owner::Inbound(peer) => self.inbound.get_mut(&peer).map(|end| Ok((false, end.oob.flush().unwrap_or(true)))),
        }
        .unwrap_or(Ok((false, true)))
    }
}

// SAFETY: peers get keys only to the writable part of a segment, and notices are checked. `failover` keeps the order,
// and reports a put once its writes are acknowledged. Dropping a queue pair ends its reads.
#[doc(hidden)]
unsafe impl Transport for Verbs {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        self.common.memory.register(key, segment, &self.common.nics.devices)
    }

    /// A write that is under way fails with its path, and is made again once that has been closed.
    fn deregister(&mut self, key: Key) {
        self.common.memory.deregister(key);
        for (&peer, end) in &mut self.inbound {
            end.withdraw(key);
            if !end.oob.flush().unwrap_or(true) {
                self.busy.insert(Owner::Inbound(peer));
            }
        }
    }

    unsafe fn put(&mut self, put: Put) {
        if self.forgotten.contains(&put.peer) {
            return self.events.push(Event::Sent(put.id));
        } else if let Some(unsent) = self.stranded.get_mut(&put.peer) {
            return unsent.push(put.id);
        }
        let connect = || {
            self.channel.open(put.peer);
            Outbound::new(put.peer, &self.common)
        };
        self.outbound.entry(put.peer).or_insert_with(connect).sender.push(put);
        self.busy.insert(Owner::Outbound(put.peer));
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        let now = Instant::now();
        self.common.now = now;
        let mut has_worked = false;
        if now >= self.polled_at + POLL_INTERVAL {
            has_worked = self.poll_descriptors();
            self.polled_at = now;
        }
        // It is armed first, so that no completion slips between the two.
        if now >= self.worked_at + LULL {
            self.common.nics.arm();
        }
        has_worked |= self.take_completions();
        self.close_halted_paths();
        self.heed_warnings();
        let mut busy = take(&mut self.busy);
        busy.retain(|&owner| {
            let (has_stepped, is_at_rest) = self.step(owner).unwrap_or_else(|event| {
                self.end(owner, Some(event));
                (true, true)
            });
            has_worked |= has_stepped;
            !is_at_rest
        });
        self.busy = busy;
        if has_worked {
            self.worked_at = now;
        }
        events.append(&mut self.events);
        has_worked
    }

    fn forget(&mut self, peer: usize) {
        if self.forgotten.insert(peer) {
            self.end(Owner::Outbound(peer), None);
            self.events.extend(self.stranded.remove(&peer).into_iter().flatten().map(Event::Sent));
        }
    }

    fn is_hearing(&self, peer: usize) -> bool {
        self.inbound.contains_key(&peer)
    }

    fn writes_directly(&self) -> bool {
        true
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        Some(self.channel.poller())
    }
}
