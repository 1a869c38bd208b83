// SPDX-License-Identifier: Apache-2.0
//! Connects and destroys queue pairs on threads of their own.
//!
//! On RoCE either may wait for seconds, while the kernel looks for the MAC address at the end of a dead path. The paths
//! that work must not stand still meanwhile.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::sys::{Completion, Outcome, QueuePair, Route};
use crate::base::event_loop::EventLoop;
use crate::base::{EventFd, Thread};

pub(super) struct Connector {
    reports: Sender<Completion>,
    outcomes: Receiver<Completion>,
    event_fd: Arc<EventFd>,
}

/// A path's queue pair. Once this has been dropped, the NIC reads and writes nothing more for it.
pub(super) struct OwnedPair(Option<Arc<QueuePair>>);

impl OwnedPair {
    pub(super) fn new(pair: QueuePair) -> OwnedPair {
        OwnedPair(Some(Arc::new(pair)))
    }
}

impl Deref for OwnedPair {
    type Target = Arc<QueuePair>;

    fn deref(&self) -> &Arc<QueuePair> {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl Drop for OwnedPair {
    fn drop(&mut self) {
        static DESTROYER: EventLoop = EventLoop::new("quoit-discard");
        // If it cannot be reset, or no thread can be had, it is destroyed here.
        if let Some(pair) = self.0.take().filter(|pair| pair.reset().is_ok()) {
            let _ = DESTROYER.run_once(|| drop(pair));
        }
    }
}

impl Connector {
    pub(super) fn new() -> io::Result<Connector> {
        let (reports, outcomes) = channel();
        Ok(Connector { reports, outcomes, event_fd: Arc::new(EventFd::new()?) })
    }

    /// A completion follows. Until then the pair may outlive its owner, so it must carry nothing.
    pub(super) fn begin(&self, pair: &Arc<QueuePair>, route: Route) -> io::Result<()> {
        let pair = Arc::clone(pair);
        let reports = self.reports.clone();
        let event_fd = Arc::clone(&self.event_fd);
        let connect = move || {
            let queue_pair = pair.name;
            let outcome = match pair.connect(&route) {
                Ok(()) => Outcome::Connected,
                Err(error) => Outcome::Failed(error.to_string()),
            };
            drop(pair);
            // It fails only if nobody is listening any more.
            let _ = reports.send(Completion { queue_pair, outcome });
            event_fd.set();
        };
        Thread::named("quoit-connect").spawn(connect).map(drop)
    }

    /// It turns readable for `drain`.
    pub(super) fn waker(&self) -> BorrowedFd<'_> {
        self.event_fd.as_fd()
    }

    pub(super) fn drain(&self, completions: &mut Vec<Completion>) {
        self.event_fd.clear();
        completions.extend(self.outcomes.try_iter());
    }
}
