// SPDX-License-Identifier: Apache-2.0
//! Connects and destroys queue pairs on threads of their own.
//!
//! On RoCE either may wait for seconds, while the kernel looks for the MAC address at the end of a dead path. The paths
//! that work must not stand still meanwhile.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::sys::{Completion, Outcome, QueuePair, Route};
use crate::base::Thread;

pub(super) struct Connector {
    timeout: Duration,
    reports: Sender<Completion>,
    outcomes: Receiver<Completion>,
    event_fd: Arc<OwnedFd>,
}

/// Once this returns the NIC reads and writes nothing more for `pair`.
pub(super) fn discard(pair: Arc<QueuePair>) {
    if pair.reset().is_ok() {
        // If no thread can be had, it is dropped here.
        let _ = Thread::named("quoit-discard").spawn(|| drop(pair));
    }
}

impl Connector {
    /// Its queue pairs' requests fail after `timeout`.
    pub(super) fn new(timeout: Duration) -> io::Result<Connector> {
        let ((reports, outcomes), event_fd) = (channel(), eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(Connector { timeout, reports, outcomes, event_fd: Arc::new(event_fd) })
    }

    /// A completion follows. Until then the pair may outlive its owner, so it must carry nothing.
    pub(super) fn begin(&self, pair: &Arc<QueuePair>, route: Route) -> io::Result<()> {
        let (pair, timeout, reports, event_fd) =
            (Arc::clone(pair), self.timeout, self.reports.clone(), self.event_fd.clone());
        let connect = move || {
            let failed = |error: io::Error| Outcome::Failed(error.to_string());
            let (queue_pair, outcome) = (pair.name, pair.connect(&route, timeout));
            drop(pair);
            // These fail only if nobody is listening any more.
            let _ =
                reports.send(Completion { queue_pair, outcome: outcome.map_or_else(failed, |()| Outcome::Connected) });
            let _ = rustix::io::write(&*event_fd, &1u64.to_ne_bytes());
        };
        Thread::named("quoit-connect").spawn(connect).map(drop)
    }

    /// It turns readable for `drain`.
    pub(super) fn waker(&self) -> BorrowedFd<'_> {
        self.event_fd.as_fd()
    }

    pub(super) fn drain(&self, completions: &mut Vec<Completion>) {
        // It fails if the eventfd has not rung.
        let _ = rustix::io::read(&*self.event_fd, &mut [0; 8]);
        completions.extend(self.outcomes.try_iter());
    }
}
