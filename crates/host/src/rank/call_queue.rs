// SPDX-License-Identifier: Apache-2.0
//! A rank's queue together with its monitor: waiting for its calls, and learning how they ended.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use quoit_kernels::abi::Upstream;
use quoit_kernels::arch::Flag;
use quoit_transport::fork::Origin;

use crate::base::job::{Faults, Job};
use crate::device::{Queue, Ticket};
use crate::monitor::{Event, POLL_GAP, Refused};
use crate::runtime::{MonitorHandle, Wakers};
use crate::{Error, Result, lock};

/// How often a wait looks up from the queue.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) struct CallQueue {
    pub(crate) queue: Arc<dyn Queue>,
    pub(crate) job: Arc<Job>,
    pub(super) monitor: Arc<MonitorHandle>,
    /// How many collectives have been issued. Relaxed: it only finds a caller's mistake.
    pub(super) collectives: AtomicU64,
    launches: AtomicU64,
    poll_noted_at: Mutex<Option<Instant>>,
    pub(crate) wakers: Arc<Wakers>,
    pub(crate) origin: Origin,
}

impl CallQueue {
    pub(super) fn new(queue: Arc<dyn Queue>, job: Arc<Job>, monitor: Arc<MonitorHandle>) -> CallQueue {
        CallQueue {
            queue,
            job,
            monitor,
            collectives: 0.into(),
            launches: 0.into(),
            poll_noted_at: Mutex::default(),
            wakers: Arc::default(),
            origin: Origin::here(),
        }
    }

    pub(super) fn next_launch_id(&self) -> u64 {
        // Relaxed: it only has to be unique.
        self.launches.fetch_add(1, Relaxed)
    }

    pub(super) fn has_ended(&self, ticket: Ticket) -> bool {
        self.queue.wait(ticket, Duration::ZERO) == Ok(true)
    }

    /// Waits for `ticket` to end, well or badly. An error means that it may still be running.
    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        self.wait_until(ticket, None).map(drop)
    }

    /// The same, but false if it is still running at `deadline`. To the monitor, waits that follow each other closely are one.
    pub(crate) fn wait_until(&self, ticket: Ticket, deadline: Option<Instant>) -> Result<bool> {
        let time_left =
            || deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let mut is_known_to_wait = false;
        let outcome = loop {
            let outcome = self.ends_within(ticket, time_left().min(POLL_INTERVAL));
            if outcome != Ok(false) {
                break outcome;
            } else if self.is_given_up() {
                break if self.has_ended(ticket) { Ok(true) } else { Err(self.error()) };
            } else if time_left().is_zero() {
                self.note_poll();
                break outcome;
            } else if !std::mem::replace(&mut is_known_to_wait, true) {
                self.monitor.handle(Event::CallerWaits);
            }
        };
        if is_known_to_wait {
            self.monitor.handle(Event::CallerReturns);
        }
        outcome
    }

    /// Whether a wait for `ticket`, and the reading of its outcome, would return at once. It is for a caller that must never
    /// block, and for quoit's own threads.
    pub(crate) fn is_settled(&self, ticket: Ticket) -> bool {
        match self.queue.has_ended(ticket) {
            Some(true) if !self.has_failed(ticket) => true,
            Some(false) if !self.is_given_up() => {
                self.note_poll();
                false
            }
            _ => !self.monitor.awaits_root_cause(),
        }
    }

    /// Whether the calls that have not ended are sure to fail, and may not end for long.
    fn is_given_up(&self) -> bool {
        let is_behind_other_work = || self.monitor.is_drain_overdue() && !self.queue.is_sure_to_drain();
        self.monitor.is_stopping() && (self.monitor.is_holding() || is_behind_other_work())
    }

    /// A caller may poll in a tight loop, so the monitor hears of only a few of those.
    fn note_poll(&self) {
        let now = Instant::now();
        let mut noted_at = lock(&self.poll_noted_at);
        if noted_at.is_none_or(|then| now - then >= POLL_GAP / 8) {
            *noted_at = Some(now);
            drop(noted_at);
            self.monitor.handle(Event::CallerPolls);
        }
    }

    fn ends_within(&self, ticket: Ticket, time: Duration) -> Result<bool> {
        self.queue.wait(ticket, time).map_err(|error| self.monitor.fail(error))
    }

    /// How `ticket` went, once it has ended. A later call's failure does not count against it.
    pub(crate) fn outcome(&self, ticket: Ticket) -> Result<()> {
        if self.has_failed(ticket) { Err(self.error()) } else { Ok(()) }
    }

    fn has_failed(&self, ticket: Ticket) -> bool {
        // Relaxed: the caller saw the call end.
        (1..=ticket).contains(&self.failed_ticket().load(Relaxed))
    }

    /// Tells the monitor of a call that was not made, and returns whether any rank may be waiting for it. A rank that has failed
    /// has told the others so, and they wait for it only to recover.
    #[cold]
    pub(crate) fn note_refusal(&self, what: Refused, reason: fmt::Arguments) -> bool {
        let is_healthy = || !self.monitor.is_stopping() && !self.monitor.has_fault();
        let matters = !self.origin.is_ancestor() && (what == Refused::Child || is_healthy());
        if matters {
            self.monitor.handle(Event::Refused(what, reason.to_string()));
        }
        matters
    }

    /// Lets a kernel of another communicator learn the same.
    pub(super) fn as_upstream(&self, ticket: Ticket) -> Upstream {
        Upstream { failed_ticket: self.failed_ticket().address(), ticket }
    }

    fn failed_ticket(&self) -> Flag {
        self.monitor.recorder.control.failed_ticket()
    }

    fn error(&self) -> Error {
        let dropped = || Error::Aborted { rank: self.job.rank, call: None, missing: Vec::new() };
        self.monitor.inform(self.monitor.own_error().cloned().unwrap_or_else(dropped))
    }
}
