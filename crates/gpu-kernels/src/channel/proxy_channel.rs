// SPDX-License-Identifier: Apache-2.0
//! Talking to any one rank, through a proxy.

use super::{Proxy, Scope, Signal, PACKET_BYTES};
use crate::abi::{DeviceError, ProxyRequest, WindowAddress};
use crate::{Aborted, Crew, Window};

/// A way to one rank, on this host or another. The calling thread only asks, and the proxy moves the data.
///
/// A signal is never seen before all that was put earlier to the same rank through the same [`Proxy`]. Puts have no
/// order among themselves. A request waits while the queue is full. One for a rank that has left does nothing.
///
/// A place is a window and an offset in bytes: in this rank's part for a source, and in the peer's for a target.
#[derive(Clone, Copy)]
pub struct ProxyChannel<'a> {
    proxy: Proxy<'a>,
    /// What all its requests have in common.
    common: ProxyRequest,
    is_prepaid: bool,
}

impl<'a> Proxy<'a> {
    /// The channel to `rank` of the communicator, which may be this one. In rail-only mode it must be on this rank's
    /// host or rail.
    #[inline(always)]
    pub fn channel(self, rank: u32) -> Result<ProxyChannel<'a>, Aborted> {
        let context = self.context;
        context.require(rank < context.team(Scope::World).size(), DeviceError::NoSuchRank, rank.into())?;
        Ok(ProxyChannel { proxy: self, common: ProxyRequest { peer: rank, ..ProxyRequest::EMPTY }, is_prepaid: false })
    }
}

impl ProxyChannel<'_> {
    /// The same channel, whose requests each add 1 to [counter](Proxy::counter) `index` once a flush would not wait
    /// for them.
    #[inline(always)]
    pub fn counted(self, index: u32) -> Self {
        let flags = self.common.flags | ProxyRequest::COUNT;
        ProxyChannel { common: ProxyRequest { flags, counter: index, ..self.common }, ..self }
    }

    /// The same channel, whose requests ring no doorbell. They go together, when the context next gets a request that
    /// is not deferred, is flushed, or is full.
    #[inline(always)]
    pub fn deferred(self) -> Self {
        ProxyChannel { common: ProxyRequest { flags: self.common.flags | ProxyRequest::DEFER, ..self.common }, ..self }
    }

    /// The same channel, whose requests do not look for room in the queue.
    ///
    /// # Safety
    /// The queue has room for each. It has room for [`Proxy::depth`] requests when it is new or has been flushed, and
    /// after the latest request that a counter has counted; and [`Proxy::wait_for_room`] waits for some.
    #[inline(always)]
    pub unsafe fn prepaid(self) -> Self {
        ProxyChannel { is_prepaid: true, ..self }
    }

    /// Puts `bytes` bytes that this thread wrote, or that others did before a sync.
    ///
    /// # Safety
    /// The windows are of this rank, and live until the put is flushed or counted. Until then nothing writes to the
    /// source. Nothing accesses the target from now until the peer has seen a later signal.
    #[inline(always)]
    pub unsafe fn put(self, from: (&Window, u64), to: (&Window, u64), bytes: u64) -> Result<(), Aborted> {
        self.post(self.with_put(ProxyRequest::PUT, from, to, bytes)?)
    }

    /// Does a [`put`](Self::put) and a [`signal`](Self::signal) in one request.
    ///
    /// # Safety
    /// As for `put`.
    #[inline(always)]
    pub unsafe fn put_with_signal(
        self,
        from: (&Window, u64),
        to: (&Window, u64),
        bytes: u64,
        signal: Signal,
    ) -> Result<(), Aborted> {
        self.post(self.with_signal(self.with_put(ProxyRequest::PUT, from, to, bytes)?, signal)?)
    }

    /// Puts the low `bytes` bytes of `value`, which may be up to 8. A whole aligned word lands at once.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    #[inline(always)]
    pub unsafe fn put_value(self, value: u64, to: (&Window, u64), bytes: u32) -> Result<(), Aborted> {
        let (flags, bytes) = (self.common.flags | ProxyRequest::VALUE, bytes.into());
        let (source, target) = (WindowAddress { key: 0, address: value }, self.target(to, bytes)?);
        self.post(ProxyRequest { flags, source, target, bytes, ..self.common })
    }

    /// Adds to the peer's word of `signal`.
    #[inline(always)]
    pub fn signal(self, signal: Signal) -> Result<(), Aborted> {
        self.post(self.with_signal(self.common, signal)?)
    }

    /// Waits until the peer has brought this rank's word of `signal` as far as `least`. It syncs the crew.
    #[inline(always)]
    pub fn wait(self, crew: Crew, signal: Signal, least: u64) -> Result<(), Aborted> {
        let mut count = self.proxy.signal(signal)?;
        count.awaited = self.common.peer;
        count.wait(crew, least)
    }

    /// Does a [`Proxy::flush`], which covers the context's other channels too.
    #[inline(always)]
    pub fn flush(self, crew: Crew) -> Result<(), Aborted> {
        self.proxy.flush(crew)
    }

    /// Makes packets of `bytes` bytes, up to 1 GiB, at `through`, and puts them. They need no signal. It syncs the crew
    /// before and after.
    ///
    /// # Safety
    /// `from` is as for [`Context::copy`](crate::Context::copy), `through` as for the source of a [`put`](Self::put),
    /// and `to` as for [`Context::send_packet`](crate::Context::send_packet).
    #[inline(always)]
    pub unsafe fn put_packets(
        self,
        crew: Crew,
        from: *const u8,
        through: (&Window, u64),
        to: (&Window, u64),
        bytes: u64,
        stamp: u32,
    ) -> Result<(), Aborted> {
        let context = self.proxy.context;
        context.own_packets(through.0, through.1, bytes, stamp)?.fill(crew, from)?;
        context.require_aligned(to.1, PACKET_BYTES)?;
        let request =
            self.with_put(ProxyRequest::PUT | ProxyRequest::PACKETS, through, to, (bytes + 7) / 8 * PACKET_BYTES)?;
        context.agree(crew, if crew.index == 0 { self.post(request) } else { Ok(()) })
    }

    /// Waits for the packets of `bytes` bytes that the peer puts at `from`, in this rank's part, and copies their
    /// data. It syncs the crew before and after.
    ///
    /// # Safety
    /// As for [`MemoryChannel::get_packets`](crate::MemoryChannel::get_packets).
    #[inline(always)]
    pub unsafe fn get_packets(
        self,
        crew: Crew,
        from: (&Window, u64),
        to: *mut u8,
        bytes: u64,
        stamp: u32,
    ) -> Result<(), Aborted> {
        self.proxy.context.own_packets(from.0, from.1, bytes, stamp)?.drain(crew, || self.common.peer, to)
    }

    /// Its safety, and that of the next two, is as for `put`.
    #[inline(always)]
    unsafe fn address_in(
        self,
        part: u32,
        (window, offset): (&Window, u64),
        bytes: u64,
    ) -> Result<WindowAddress, Aborted> {
        self.proxy.context.within(window, part, offset, bytes)?;
        Ok(WindowAddress { key: window.key(), address: window.address() + offset })
    }

    #[inline(always)]
    unsafe fn target(self, to: (&Window, u64), bytes: u64) -> Result<WindowAddress, Aborted> {
        self.address_in(to.0.host_size() + self.common.peer, to, bytes)
    }

    #[inline(always)]
    unsafe fn with_put(
        self,
        flags: u32,
        from: (&Window, u64),
        to: (&Window, u64),
        bytes: u64,
    ) -> Result<ProxyRequest, Aborted> {
        let (source, target) = (self.address_in(from.0.host_rank(), from, bytes)?, self.target(to, bytes)?);
        Ok(ProxyRequest { flags: self.common.flags | flags, source, target, bytes, ..self.common })
    }

    #[inline(always)]
    fn with_signal(self, request: ProxyRequest, signal: Signal) -> Result<ProxyRequest, Aborted> {
        let (flags, amount) = (request.flags | ProxyRequest::SIGNAL, signal.amount);
        Ok(ProxyRequest { flags, signal: signal.checked(self.proxy.context)?, amount, ..request })
    }

    /// The proxy checks the rest.
    #[inline(always)]
    fn post(self, request: ProxyRequest) -> Result<(), Aborted> {
        self.proxy.post(request, self.is_prepaid).map(drop)
    }
}
