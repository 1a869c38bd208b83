// SPDX-License-Identifier: Apache-2.0
//! The host's end of one proxy context: it takes the kernels' requests, and tells them which are done.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use crossbeam::channel::Sender;
use quoit_kernels::abi::{ProxyQueue, ProxyRequest};
use quoit_kernels::arch::Flag;

use super::mailbox::ContextId;
use super::task::{Rules, Task};
use crate::device::Memory;

/// The answer to a command of the host's.
pub(super) type Reply = Sender<()>;

pub(super) struct Context {
    id: ContextId,
    queue: ProxyQueue,
    rules: Arc<Rules>,
    _memory: Arc<dyn Memory>,
    /// How many of the kernels' requests have been seen, are free to go, are taken and are done.
    seen: u64,
    rung: u64,
    taken: u64,
    done: u64,
    /// How many tasks have ended, from the first on; and each later one.
    ended: u64,
    open: VecDeque<Entry>,
    /// Replies that are due once so many tasks have ended.
    replies: Vec<(u64, Reply)>,
    /// Whether its device communicator has been dropped.
    pub(super) is_orphaned: bool,
}

struct Entry {
    is_kernels: bool,
    has_ended: bool,
}

fn add(flag: Flag, amount: u64) {
    // SAFETY: a context's flags are in host memory. Release: a kernel that sees the sum relies on all before it.
    unsafe { AtomicU64::from_ptr(flag.address() as *mut u64) }.fetch_add(amount, Release);
}

impl Context {
    /// `memory` is the host-mapped memory of the rules' contexts, of which this is one.
    pub(super) fn new(id: ContextId, rules: Arc<Rules>, memory: Arc<dyn Memory>) -> Context {
        // SAFETY: the context keeps the memory, and checks each index.
        let queue = unsafe { rules.contexts.queue(id.1) };
        let (seen, rung, taken, done, ended, open, replies, is_orphaned) = Default::default();
        Context { id, queue, rules, _memory: memory, seen, rung, taken, done, ended, open, replies, is_orphaned }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_orphaned && self.open.is_empty()
    }

    /// Takes the requests that are free to go, while fewer than a queue's worth are open; or `all` that there are.
    pub(super) fn take(&mut self, all: bool, tasks: &mut Vec<Task>) -> Result<(), String> {
        let (first, full) = (self.taken, self.taken + self.queue.depth());
        while self.seen < full
            && let Some((_, request)) = self.queue.read(self.seen)
        {
            self.seen += 1;
            if request.flags & ProxyRequest::DEFER == 0 {
                self.rung = self.seen;
            }
        }
        if all || self.seen == full && self.rung == first {
            self.rung = self.seen;
        }
        while self.taken < self.rung && (all || (self.open.len() as u64) < self.queue.depth()) {
            let (_, request) = self
                .queue
                .read(self.taken)
                .filter(|&(ticket, _)| ticket == self.taken)
                .ok_or_else(|| format!("prepaid requests overran a queue of {}", self.queue.depth()))?;
            let task = self.rules.check(self.id, &request)?;
            tasks.push(self.admit(task, true));
            self.taken += 1;
        }
        if self.taken > first {
            // Release: kernels go on to overwrite those requests.
            self.queue.taken().store(self.taken, Release);
        }
        Ok(())
    }

    pub(super) fn admit(&mut self, task: Task, is_kernels: bool) -> Task {
        let number = self.ended + self.open.len() as u64;
        self.open.push_back(Entry { is_kernels, has_ended: false });
        Task { number, ..task }
    }

    /// Replies once all of the present tasks have ended; or, unless `flushes`, all but a queue's worth.
    pub(super) fn reply(&mut self, flushes: bool, reply: Reply) {
        let spared = if flushes { 0 } else { self.queue.depth() };
        self.replies.push(((self.ended + self.open.len() as u64).saturating_sub(spared), reply));
        self.report();
    }

    pub(super) fn end(&mut self, task: &Task) {
        self.open[(task.number - self.ended) as usize].has_ended = true;
        if let Some(index) = task.counter {
            add(self.queue.counter(index), 1);
        }
        self.report();
    }

    fn report(&mut self) {
        while let Some(entry) = self.open.front().filter(|entry| entry.has_ended) {
            (self.ended, self.done) = (self.ended + 1, self.done + u64::from(entry.is_kernels));
            self.open.pop_front();
        }
        // Release: kernels go on to overwrite what those requests read.
        self.queue.done().store(self.done, Release);
        for (_, reply) in self.replies.extract_if(.., |(due, _)| *due <= self.ended) {
            // The caller may have given up.
            let _ = reply.send(());
        }
    }

    /// Does nothing if there is no such signal.
    pub(super) fn signal(&self, index: u64, amount: u64) -> Option<()> {
        (index < self.rules.signals()).then(|| add(self.queue.signal(index), amount))
    }
}
