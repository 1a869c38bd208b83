// SPDX-License-Identifier: Apache-2.0
//! What ends a wait: an abort or a deadline.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::error::Error;

/// A flag that ends waits from another thread. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Abort(Arc<AtomicBool>);

impl Abort {
    /// Raises the flag for good. Waits notice within about 10 ms.
    pub fn raise(&self) {
        // Release, so that whoever sees the flag also sees what was recorded about its cause.
        self.0.store(true, Ordering::Release);
    }

    /// Whether the flag has been raised.
    pub fn is_raised(&self) -> bool {
        // Acquire, to pair with `raise`.
        self.0.load(Ordering::Acquire)
    }
}

/// Ends one call from another thread, with a reason that the other ranks in the call hear too. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<OnceLock<String>>);

impl Interrupt {
    /// Only the first reason counts. The call notices within about 10 ms.
    pub fn raise(&self, reason: String) {
        self.0.get_or_init(|| reason);
    }

    /// The error that it gives waits, once it has been raised.
    pub fn error(&self) -> Option<Error> {
        self.0.get().cloned().map(Error::Failed)
    }
}

/// The end of a wait, which may be too far off for an `Instant`.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant,
    pub(crate) timeout: Duration,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Deadline {
        Deadline { start: Instant::now(), timeout }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.start.elapsed() >= self.timeout
    }

    pub(crate) fn left(&self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    /// How long to sleep before looking at the abort flag and the deadline again.
    pub(crate) fn poll_interval(&self) -> Duration {
        self.left().min(Duration::from_millis(10))
    }
}
