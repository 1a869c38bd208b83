// SPDX-License-Identifier: Apache-2.0
//! The proxy channels of the built-in calls.
//!
//! They make the same requests as a user's, in a context of their own. Its only window is the proxy region, and its
//! signals are stores by the transport, so the receiver's proxy has nothing to do for them.

use super::request_queue::{RequestQueue, Requester};
use crate::abi::{ProxyRequest, WindowAddress};
use crate::arch::Address;
use crate::call::Block;
use crate::reduce::Span;
use crate::sync::Aborted;
use core::sync::atomic::Ordering::Relaxed;

/// A flag in the peer's region, and what to set it to once the data ahead of it has landed.
#[derive(Clone, Copy)]
pub(super) struct RemoteSignal {
    pub(super) offset: u64,
    pub(super) value: u64,
}

/// One thread's way to a remote rank's proxy region, in which targets are offsets.
#[derive(Clone, Copy)]
pub(super) struct RemoteChannel<'a> {
    block: &'a Block<'a>,
    peer: u32,
}

impl Requester for &Block<'_> {
    #[inline(always)]
    fn wait_until(self, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        self.spin(ready)
    }
}

#[inline(always)]
pub(super) fn requests<'a>(block: &'a Block<'a>) -> RequestQueue<&'a Block<'a>> {
    RequestQueue { requester: block, queue: block.launch.network.queue() }
}

/// Waits until all that the block has asked for is on its way, so that the rank may leave as soon as its call has
/// ended. The whole block calls this.
#[inline(always)]
pub(crate) fn flush(block: &Block) -> Result<(), Aborted> {
    block.sync()?;
    if block.thread.index() == 0 {
        let requests = requests(block);
        // Relaxed: the barrier orders it after the block's own additions.
        requests.wait_until_done(requests.queue.tickets().load(Relaxed))?;
    }
    Ok(())
}

#[inline(always)]
fn in_region(address: u64) -> WindowAddress {
    WindowAddress { key: 0, address }
}

impl<'a> RemoteChannel<'a> {
    #[inline(always)]
    pub(super) fn to(block: &'a Block<'a>, peer: u32) -> RemoteChannel<'a> {
        RemoteChannel { block, peer }
    }

    /// Sends bytes that the block wrote before its last barrier. They must stay as they are until the peer has
    /// answered, or the request is done. It returns the request's ticket.
    #[inline(always)]
    pub(super) fn put_with_signal(
        self,
        source: Address,
        target: u64,
        bytes: u64,
        signal: RemoteSignal,
    ) -> Result<u64, Aborted> {
        let (source, target) = (in_region(source), in_region(target));
        self.post(ProxyRequest { flags: ProxyRequest::PUT, source, target, bytes, ..ProxyRequest::EMPTY }, signal)
    }

    /// The same for a `tile` that may be empty. The lines of the `outbox` follow it, to the mailbox that has the signal.
    #[inline(always)]
    pub(super) fn put_with_lines(
        self,
        tile: Span,
        target: u64,
        outbox: u64,
        signal: RemoteSignal,
    ) -> Result<u64, Aborted> {
        let (source, target, bytes) = (in_region(tile.address), in_region(target), tile.bytes);
        let flags = ProxyRequest::LINES | if bytes > 0 { ProxyRequest::PUT } else { 0 };
        self.post(ProxyRequest { flags, source, target, bytes, counter: outbox as u32, ..ProxyRequest::EMPTY }, signal)
    }

    /// Sends bytes that a later signal vouches for.
    #[inline(always)]
    pub(super) fn put(self, source: Address, target: u64, bytes: u64) -> Result<(), Aborted> {
        let (source, target, peer) = (in_region(source), in_region(target), self.peer);
        let request = ProxyRequest { flags: ProxyRequest::PUT, peer, source, target, bytes, ..ProxyRequest::EMPTY };
        requests(self.block).post(request, false).map(drop)
    }

    /// Has this rank's proxy free the peer's oldest record, and waits until it has. That is what a request with no flags means.
    #[inline(always)]
    pub(super) fn free_record(self) -> Result<(), Aborted> {
        let ticket = requests(self.block).post(ProxyRequest { peer: self.peer, ..ProxyRequest::EMPTY }, false)?;
        requests(self.block).wait_until_taken(ticket + 1)
    }

    /// Sets the first `count` of two flags.
    #[inline(always)]
    pub(super) fn put_values_with_signal(
        self,
        values: [u64; 2],
        count: u64,
        target: u64,
        signal: RemoteSignal,
    ) -> Result<(), Aborted> {
        let request = ProxyRequest {
            flags: ProxyRequest::VALUE,
            source: in_region(values[0]),
            second_value: values[1],
            target: in_region(target),
            bytes: count * 8,
            ..ProxyRequest::EMPTY
        };
        self.post(request, signal).map(drop)
    }

    #[inline(always)]
    pub(super) fn signal(self, signal: RemoteSignal) -> Result<(), Aborted> {
        self.post(ProxyRequest::EMPTY, signal).map(drop)
    }

    #[inline(always)]
    fn post(self, request: ProxyRequest, signal: RemoteSignal) -> Result<u64, Aborted> {
        let request = ProxyRequest {
            flags: request.flags | ProxyRequest::SIGNAL,
            peer: self.peer,
            signal: in_region(signal.offset),
            amount: signal.value,
            ..request
        };
        requests(self.block).post(request, false)
    }
}
