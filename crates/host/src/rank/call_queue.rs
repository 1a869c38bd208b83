// SPDX-License-Identifier: Apache-2.0
//! One rank's queue together with its error state: waiting for its calls, and learning how they ended.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use quoit_kernels::abi::Upstream;

use crate::device::{Queue, Ticket};
use crate::monitor::Health;
use crate::{Error, Result};

/// How often a wait looks up from the queue.
const GLANCE: Duration = Duration::from_millis(2);
/// How long a stopped rank's queue gets to drain. It takes longer only behind work that is not its own.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct CallQueue {
    pub(crate) rank: usize,
    pub(crate) queue: Arc<dyn Queue>,
    pub(crate) health: Arc<Health>,
    /// How many collectives have been issued. Relaxed: it only finds a caller's mistake.
    pub(crate) collectives: AtomicU64,
    launches: AtomicU64,
}

impl CallQueue {
    pub(crate) fn new(rank: usize, queue: Arc<dyn Queue>, health: Arc<Health>) -> CallQueue {
        CallQueue { rank, queue, health, collectives: 0.into(), launches: 0.into() }
    }

    pub(crate) fn next_launch_id(&self) -> u64 {
        // Relaxed: it only has to be unique.
        self.launches.fetch_add(1, Relaxed)
    }

    pub(crate) fn has_ended(&self, ticket: Ticket) -> bool {
        self.queue.wait(ticket, Duration::ZERO) == Ok(true)
    }

    /// Waits for `ticket` to end, well or badly. An error means that it may still be running.
    pub(crate) fn wait(&self, ticket: Ticket) -> Result<()> {
        let (health, rank) = (&self.health, self.rank);
        let (mut progress, mut progressed_at, mut stopped_at) = (health.signs_of_life(rank), Instant::now(), None);
        while !self.queue.wait(ticket, GLANCE).map_err(|error| health.fail(rank, error))? {
            if health.signs_of_life(rank) != progress {
                (progress, progressed_at) = (health.signs_of_life(rank), Instant::now());
            }
            if health.is_stopping(rank) {
                let overdue = stopped_at.get_or_insert_with(Instant::now).elapsed() > GRACE;
                if health.is_holding(rank) || overdue && !self.queue.is_sure_to_drain() {
                    return Err(self.error());
                }
            } else if progressed_at.elapsed() > health.timeout().saturating_add(GRACE) {
                // A running kernel would have timed out by itself, so this one has not begun.
                health.miss_deadline(rank);
            }
        }
        Ok(())
    }

    /// How `ticket` went, once it has ended. A later call's failure does not count against it.
    pub(crate) fn outcome(&self, ticket: Ticket) -> Result<()> {
        // Relaxed: the caller saw the call end.
        let failed = self.health.control(self.rank).failed_ticket().load(Relaxed);
        if (1..=ticket).contains(&failed) { Err(self.error()) } else { Ok(()) }
    }

    /// Lets a kernel of another communicator learn the same.
    pub(crate) fn as_upstream(&self, ticket: Ticket) -> Upstream {
        Upstream { failed_ticket: self.health.control(self.rank).failed_ticket().address(), ticket }
    }

    fn error(&self) -> Error {
        let dropped = || Error::Aborted { rank: self.rank, call: None, missing: Vec::new() };
        self.health.own_error(self.rank).cloned().unwrap_or_else(dropped)
    }
}
