// SPDX-License-Identifier: Apache-2.0
//! One of a device communicator's proxy contexts: its queue and its barriers.

use super::request_queue::{RequestQueue, Requester};
use super::{Context, Scope};
use crate::abi::{DeviceError, ProxyQueue, ProxyRequest, WindowAddress, NOBODY};
use crate::sync::sparingly;
use crate::{Aborted, Crew};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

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

impl<'a> Proxy<'a> {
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
        let await_done = |ticket| self.requests().wait_until_done(ticket + 1);
        self.context.agree(crew, if crew.index == 0 { self.send_deferred().and_then(await_done) } else { Ok(()) })
    }

    /// Has this thread wait until the queue has room for so many more `requests`, which can then be
    /// [`prepaid`](crate::ProxyChannel::prepaid). If it lacks that room, deferred requests are sent.
    #[inline(always)]
    pub fn wait_for_room(self, requests: u32) -> Result<(), Aborted> {
        self.context.require(requests <= self.depth(), DeviceError::QueueTooShallow, requests.into())?;
        // Relaxed: the caller orders the requests that it reckons with.
        if self.requests().has_room(self.queue.tickets().load(Relaxed) + u64::from(requests)) {
            return Ok(());
        }
        self.requests().wait_for_room(self.send_deferred()? + 1 + u64::from(requests))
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
            self.post(
                ProxyRequest { flags: ProxyRequest::SIGNAL, peer, signal, amount: 1, ..ProxyRequest::EMPTY },
                false,
            )
            .map(drop)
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
        self.requests().post(request, is_prepaid)
    }

    /// Queues a request for nothing, which sends any deferred ones.
    #[inline(always)]
    fn send_deferred(self) -> Result<u64, Aborted> {
        self.post(ProxyRequest { peer: self.context.team(Scope::World).rank(), ..ProxyRequest::EMPTY }, false)
    }

    #[inline(always)]
    fn requests(self) -> RequestQueue<Context<'a>> {
        RequestQueue { requester: self.context, queue: self.queue }
    }
}

impl Requester for Context<'_> {
    #[inline(always)]
    fn wait_until(self, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        self.spin(|| NOBODY, ready)
    }
}
