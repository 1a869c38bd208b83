// SPDX-License-Identifier: Apache-2.0
//! The host's end of one proxy context: it takes the kernels' requests, and tells them which are done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use crossbeam::channel::Sender;
use quoit_kernels::abi::{ProxyQueue, ProxyRequest};
use quoit_kernels::arch::Flag;

use crate::device::Memory;

/// The key of a device communicator's own window, and the index of one of its contexts.
pub(crate) type ContextId = (u32, u32);

/// A request's context, and its place among all of that context's: the kernels' and the host's.
#[derive(Clone, Copy)]
pub(crate) struct RequestId {
    pub(super) context: ContextId,
    pub(super) number: u64,
}

/// The answer to a command of the host's.
pub(super) type Reply = Sender<()>;

/// `R` says what its requests may ask for.
pub(crate) struct Context<R> {
    id: ContextId,
    queue: ProxyQueue,
    pub(super) rules: R,
    _memory: Arc<dyn Memory>,
    tickets: Tickets,
    /// How many requests have ended, from the first on.
    ended: u64,
    /// Each later one.
    open: VecDeque<OpenRequest>,
    /// Replies that are due once so many requests have ended.
    replies: Vec<(u64, Reply)>,
    /// Whether its device communicator has been dropped.
    pub(super) is_orphaned: bool,
}

/// How many of the kernels' requests have come how far.
#[derive(Default)]
struct Tickets {
    seen: u64,
    /// These are not deferred, or need wait no longer.
    due: u64,
    taken: u64,
    done: u64,
}

struct OpenRequest {
    is_from_kernel: bool,
    counter: Option<u32>,
    has_ended: bool,
}

fn add(flag: Flag, amount: u64) {
    // SAFETY: a context's flags are in host memory. Release: a kernel that sees the sum relies on all before it.
    unsafe { AtomicU64::from_ptr(flag.address() as *mut u64) }.fetch_add(amount, Release);
}

impl<R> Context<R> {
    /// `memory` holds the host's part of `queue`.
    pub(super) fn new(id: ContextId, queue: ProxyQueue, rules: R, memory: Arc<dyn Memory>) -> Context<R> {
        Context {
            id,
            queue,
            rules,
            _memory: memory,
            tickets: Tickets::default(),
            ended: 0,
            open: VecDeque::new(),
            replies: Vec::new(),
            is_orphaned: false,
        }
    }

    pub(super) fn has_open_requests(&self) -> bool {
        !self.open.is_empty()
    }

    /// Hands `start` the requests that are due, while fewer than a queue's worth are open; or `all` that there are.
    /// `start` checks each against the rules. Returns whether there were any, or what is wrong with one.
    pub(super) fn take(
        &mut self,
        all: bool,
        mut start: impl FnMut(&R, RequestId, &ProxyRequest) -> Result<(), String>,
    ) -> Result<bool, String> {
        let (first, depth) = (self.tickets.taken, self.queue.depth());
        while self.tickets.seen < first + depth
            && let Some((_, request)) = self.queue.read(self.tickets.seen)
        {
            self.tickets.seen += 1;
            if request.flags & ProxyRequest::DEFER == 0 {
                self.tickets.due = self.tickets.seen;
            }
        }
        let is_full_of_deferred = self.tickets.seen == first + depth && self.tickets.due == first;
        if all || is_full_of_deferred {
            self.tickets.due = self.tickets.seen;
        }
        while self.tickets.taken < self.tickets.due && (all || (self.open.len() as u64) < depth) {
            let (_, request) = self
                .queue
                .read(self.tickets.taken)
                .filter(|&(ticket, _)| ticket == self.tickets.taken)
                .ok_or_else(|| format!("prepaid requests overran a queue of {depth}"))?;
            start(&self.rules, self.next_id(), &request)?;
            let counter = (request.flags & ProxyRequest::COUNT != 0).then_some(request.counter);
            self.open.push_back(OpenRequest { is_from_kernel: true, counter, has_ended: false });
            self.tickets.taken += 1;
        }
        if self.tickets.taken > first {
            // Release: kernels go on to overwrite those requests.
            self.queue.taken().store(self.tickets.taken, Release);
        }
        Ok(self.tickets.taken > first)
    }

    fn next_id(&self) -> RequestId {
        RequestId { context: self.id, number: self.ended + self.open.len() as u64 }
    }

    /// Counts a request that the host makes.
    pub(super) fn open_host_request(&mut self) -> RequestId {
        let id = self.next_id();
        self.open.push_back(OpenRequest { is_from_kernel: false, counter: None, has_ended: false });
        id
    }

    /// Replies once all of the open requests have ended; or, unless `flushes`, all but a queue's worth.
    pub(super) fn reply(&mut self, flushes: bool, reply: Reply) {
        let spared = if flushes { 0 } else { self.queue.depth() };
        self.replies.push((self.next_id().number.saturating_sub(spared), reply));
        self.report();
    }

    /// Says that a request no longer needs this rank. A number that is not open, from a faulty transport, is ignored.
    pub(super) fn end(&mut self, number: u64) {
        let Some(request) = self.open.get_mut(number.wrapping_sub(self.ended) as usize) else { return };
        request.has_ended = true;
        if let Some(index) = request.counter.take() {
            add(self.queue.counter(index), 1);
        }
        self.report();
    }

    fn report(&mut self) {
        while let Some(request) = self.open.front().filter(|request| request.has_ended) {
            self.ended += 1;
            self.tickets.done += u64::from(request.is_from_kernel);
            self.open.pop_front();
        }
        // Release: kernels go on to overwrite what those requests read.
        self.queue.done().store(self.tickets.done, Release);
        for (_, reply) in self.replies.extract_if(.., |(due, _)| *due <= self.ended) {
            // The caller may have given up.
            let _ = reply.send(());
        }
    }

    /// The caller has checked that the signal exists.
    pub(super) fn add_to_signal(&self, index: u64, amount: u64) {
        add(self.queue.signal(index), amount);
    }
}
