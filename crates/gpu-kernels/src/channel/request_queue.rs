// SPDX-License-Identifier: Apache-2.0
//! The kernels' end of a proxy context's queue, for the built-in calls and for users' kernels alike.

use crate::abi::{ProxyQueue, ProxyRequest};
use crate::sync::{sparingly, Aborted};
use core::sync::atomic::Ordering::{Acquire, Release};

/// A built-in call or a user's kernel, which knows when a wait for the proxy must give up.
pub(super) trait Requester: Copy {
    /// Polls `ready` in this thread until it holds or the communicator fails.
    fn wait_until(self, ready: impl FnMut() -> bool) -> Result<(), Aborted>;
}

/// Any number of threads may use it at once. Requests are numbered from 0 by their tickets.
#[derive(Clone, Copy)]
pub(super) struct RequestQueue<W> {
    pub(super) requester: W,
    pub(super) queue: ProxyQueue,
}

impl<W: Requester> RequestQueue<W> {
    /// Queues a request, and returns its ticket. It waits for room, unless the caller knows that there is some.
    #[inline(always)]
    pub(super) fn post(self, request: ProxyRequest, has_room: bool) -> Result<u64, Aborted> {
        let ticket = self.queue.tickets().fetch_add(1);
        if !has_room {
            self.wait_for_room(ticket + 1)?;
        }
        self.queue.write(ticket, request);
        Ok(ticket)
    }

    /// Whether the queue has a place for every ticket below `end`. It reads the host's memory only if it must.
    #[inline(always)]
    pub(super) fn has_room(self, end: u64) -> bool {
        // Acquire, and release for other threads: the caller goes on to overwrite what the proxy has read. A store
        // that comes late only makes the next thread look again.
        if end <= self.queue.seen_taken().load(Acquire) + self.queue.depth() {
            return true;
        }
        let taken = self.queue.taken().load(Acquire);
        let has_room = end <= taken + self.queue.depth();
        if has_room {
            self.queue.seen_taken().store(taken, Release);
        }
        has_room
    }

    #[inline(always)]
    pub(super) fn wait_for_room(self, end: u64) -> Result<(), Aborted> {
        self.requester.wait_until(sparingly(|| self.has_room(end)))
    }

    /// Waits until the proxy has started every request with a ticket below `end`.
    #[inline(always)]
    pub(super) fn wait_until_taken(self, end: u64) -> Result<(), Aborted> {
        self.wait_for_room(end + self.queue.depth())
    }

    /// Whether no request with a ticket below `end` needs this rank any more.
    #[inline(always)]
    pub(super) fn is_done(self, end: u64) -> bool {
        // Acquire: the caller goes on to overwrite what the proxy has read.
        self.queue.done().load(Acquire) >= end
    }

    #[inline(always)]
    pub(super) fn wait_until_done(self, end: u64) -> Result<(), Aborted> {
        self.requester.wait_until(sparingly(|| self.is_done(end)))
    }
}
