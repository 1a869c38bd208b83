// SPDX-License-Identifier: Apache-2.0
//! A rank's queue together with its monitor: waiting for its calls, and learning how they ended.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quoit_kernels::abi::Upstream;
use quoit_kernels::arch::Flag;

use crate::base::job::{Faults, Job};
use crate::device::{Queue, Ticket};
use crate::monitor::Event;
use crate::runtime::MonitorHandle;
use crate::{Error, Result};

/// How often a wait looks up from the queue.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) struct CallQueue {
    pub(crate) queue: Arc<dyn Queue>,
    pub(super) job: Arc<Job>,
    pub(super) monitor: Arc<MonitorHandle>,
    /// How many collectives have been issued. Relaxed: it only finds a caller's mistake.
    pub(super) collectives: AtomicU64,
    launches: AtomicU64,
}

impl CallQueue {
    pub(super) fn new(queue: Arc<dyn Queue>, job: Arc<Job>, monitor: Arc<MonitorHandle>) -> CallQueue {
        CallQueue { queue, job, monitor, collectives: 0.into(), launches: 0.into() }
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
        if self.ends_soon(ticket)? {
            return Ok(());
        }
        self.monitor.handle(Event::CallerWaits);
        let outcome = self.wait_long(ticket);
        self.monitor.handle(Event::CallerReturns);
        outcome
    }

    fn wait_long(&self, ticket: Ticket) -> Result<()> {
        let is_behind_other_work = || self.monitor.is_drain_overdue() && !self.queue.is_sure_to_drain();
        loop {
            if self.monitor.is_stopping() && (self.monitor.is_holding() || is_behind_other_work()) {
                return if self.has_ended(ticket) { Ok(()) } else { Err(self.error()) };
            } else if self.ends_soon(ticket)? {
                return Ok(());
            }
        }
    }

    fn ends_soon(&self, ticket: Ticket) -> Result<bool> {
        self.queue.wait(ticket, POLL_INTERVAL).map_err(|error| self.monitor.fail(error))
    }

    /// How `ticket` went, once it has ended. A later call's failure does not count against it.
    pub(super) fn outcome(&self, ticket: Ticket) -> Result<()> {
        // Relaxed: the caller saw the call end.
        if (1..=ticket).contains(&self.failed_ticket().load(Relaxed)) { Err(self.error()) } else { Ok(()) }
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
