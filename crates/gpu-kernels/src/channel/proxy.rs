// SPDX-License-Identifier: Apache-2.0
//! One of a device communicator's proxy contexts: its queue and its barriers.

use super::{Context, Scope};
use crate::abi::{DeviceError, ProxyQueue, ProxyRequest, WindowAddress, NOBODY};
use crate::sync::sparingly;
use crate::{Aborted, Crew};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A queue of requests to a thread on the host, which carries them out: over the network, or within a host by copy
/// engine. It has signals, counters and barriers of its own. NCCL calls this a GIN context.
///
/// Any number of threads may use it at once. One request is *earlier* than another if the same thread made it first,
/// or if a sync lies between them.
#[derive(Clone, Copy)]
pub struct Proxy<'a> {
    pub(super) context: Context<'a>,
    pub(super) queue: ProxyQueue,
}

impl<'a> Context<'a> {
    /// The proxy context with `index`.
    #[inline(always)]
    pub fn proxy(self, index: u32) -> Result<Proxy<'a>, Aborted> {
        self.require(index < self.handle.proxies.count, DeviceError::NoSuchProxy, index.into())?;
        // SAFETY: the index was checked, and the context was promised a live handle.
        Ok(Proxy { context: self, queue: unsafe { self.handle.proxies.queue(index) } })
    }
}

impl Proxy<'_> {
    /// How many requests its queue holds.
    #[inline(always)]
    pub fn depth(self) -> u32 {
        self.queue.depth() as u32
    }

    /// Waits until the crew's earlier requests, deferred ones too, no longer need this rank. Their sources may then
    /// change, their windows be dropped and the rank leave. They may not yet have landed. It syncs the crew.
    #[inline(always)]
    pub fn flush(self, crew: Crew) -> Result<(), Aborted> {
        self.context.sync(crew)?;
        // Acquire: the caller goes on to overwrite what the proxy has read.
        let await_done = |ticket| self.context.spin(|| NOBODY, sparingly(|| self.queue.done().load(Acquire) > ticket));
        self.context.agree(crew, if crew.index == 0 { self.ring().and_then(await_done) } else { Ok(()) })
    }

    /// Has this thread wait until the queue has room for so many more `requests`, which can then be
    /// [`prepaid`](crate::ProxyChannel::prepaid). If it lacks that room, deferred requests are sent.
    #[inline(always)]
    pub fn wait_for_room(self, requests: u32) -> Result<(), Aborted> {
        self.context.require(requests <= self.depth(), DeviceError::QueueTooShallow, requests.into())?;
        // Relaxed: the caller orders the requests that it reckons with.
        if self.holds(self.queue.tickets().load(Relaxed) + u64::from(requests)) {
            return Ok(());
        }
        self.await_room(self.ring()? + 1 + u64::from(requests))
    }

    /// Waits until every rank of the team has called this with the same `index`. By then all that their crews put to
    /// this rank beforehand, through this context, has landed. It ends with a [`flush`](Self::flush).
    ///
    /// Each rank has a signal of its own at each other, so a quick rank's next round is never taken for a slow one's.
    /// Crews that run at the same time use different indices. In rail-only mode a barrier of the world is one of the
    /// host, one of the rail and one of the host again.
    #[inline(always)]
    pub fn barrier(self, crew: Crew, scope: Scope, index: u32) -> Result<(), Aborted> {
        let proxies = &self.context.handle.proxies;
        self.context.require(index < proxies.barriers, DeviceError::NoSuchProxyBarrier, index.into())?;
        if scope == Scope::World && proxies.rail_only != 0 {
            self.exchange_signals(crew, Scope::Host, index)?;
            self.exchange_signals(crew, Scope::Rail, index)?;
            self.exchange_signals(crew, Scope::Host, index)?;
        } else {
            self.exchange_signals(crew, scope, index)?;
        }
        self.flush(crew)
    }

    #[inline(always)]
    fn exchange_signals(self, crew: Crew, scope: Scope, index: u32) -> Result<(), Aborted> {
        let (context, world, team) = (self.context, self.context.team(Scope::World), self.context.team(scope));
        let cell = |rank: u32| u64::from(index) * u64::from(world.size()) + u64::from(rank);
        let signal = |rank: u32| u64::from(context.handle.proxies.signals) + cell(rank);
        let mut ranks = crew.share_of(team.size()).map(|member| team.world_rank(member).unwrap_or(0));
        context.sync(crew)?;
        let arrived = ranks.try_for_each(|peer| {
            let signal = WindowAddress { key: 0, address: signal(world.rank()) };
            self.post(ProxyRequest { flags: ProxyRequest::SIGNAL, peer, signal, amount: 1, ..NOTHING }, false).map(drop)
        });
        context.agree(crew, arrived)?;
        let heard = crew.share_of(team.size()).try_for_each(|member| {
            let peer = team.world_rank(member).unwrap_or(0);
            let rounds = self.queue.rounds(cell(peer));
            // Relaxed: the crew's syncs order these.
            let round = rounds.load(Relaxed) + 1;
            rounds.store(round, Relaxed);
            // Acquire: the caller goes on to read what the peer put.
            context.spin(|| peer, sparingly(|| self.queue.signal(signal(peer)).load(Acquire) >= round))
        });
        context.agree(crew, heard)
    }

    /// Queues a request, and returns its ticket.
    #[inline(always)]
    pub(super) fn post(self, request: ProxyRequest, is_prepaid: bool) -> Result<u64, Aborted> {
        self.context.is_sound()?;
        let ticket = self.queue.tickets().fetch_add(1);
        if !is_prepaid {
            self.await_room(ticket + 1)?;
        }
        self.queue.write(ticket, request);
        Ok(ticket)
    }

    /// Queues a request for nothing, which sends any deferred ones.
    #[inline(always)]
    fn ring(self) -> Result<u64, Aborted> {
        self.post(ProxyRequest { peer: self.context.team(Scope::World).rank(), ..NOTHING }, false)
    }

    /// Whether the queue has a place for every ticket below `end`. It reads the host's memory only if it must.
    #[inline(always)]
    fn holds(self, end: u64) -> bool {
        // Acquire, and release for other threads: the caller goes on to overwrite what the proxy has read. A store
        // that comes late only makes the next thread look again.
        end <= self.queue.seen_taken().load(Acquire) + self.queue.depth() || {
            let taken = self.queue.taken().load(Acquire);
            let has_room = end <= taken + self.queue.depth();
            if has_room {
                self.queue.seen_taken().store(taken, Release);
            }
            has_room
        }
    }

    #[inline(always)]
    fn await_room(self, end: u64) -> Result<(), Aborted> {
        self.context.spin(|| NOBODY, sparingly(|| self.holds(end)))
    }
}

const NOWHERE: WindowAddress = WindowAddress { key: 0, address: 0 };
pub(super) const NOTHING: ProxyRequest = ProxyRequest {
    flags: 0,
    peer: 0,
    source: NOWHERE,
    target: NOWHERE,
    bytes: 0,
    signal: NOWHERE,
    amount: 0,
    counter: 0,
};
