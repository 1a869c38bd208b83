// SPDX-License-Identifier: Apache-2.0
//! Cleaning up what must outlast its owner, or must not be cleaned up where it is dropped.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use quoit_transport::event_loop::{Context, EventLoop, Next};

use crate::base::exit::atexit;
use crate::device::{Memory, Pages};
use crate::{Error, Result};

/// Freeing memory can wait for a stream, so it is kept from the thread that reads a dead peer's scratch for the monitors.
static CLEANUP_THREAD: EventLoop = EventLoop::new("quoit-cleanup");

const RETRY_INTERVAL: Duration = Duration::from_millis(1);
/// Held while quoit's own threads use the driver. It turns true as the process exits, when the driver is no longer safe to call.
static EXITING: RwLock<bool> = RwLock::new(false);

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is in `unless_exiting`, and so at work that the program does not know of.
pub(super) fn is_in_background() -> bool {
    IS_INSIDE.get()
}

/// The caller has initialised the driver, whose exit handlers thus run after this one.
pub(super) fn stop_at_exit() {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn stop() {
        // In a forked child the lock may be held by a thread that is not there.
        if PROCESS.get() == Some(&std::process::id()) {
            *EXITING.write().unwrap_or_else(PoisonError::into_inner) = true;
        }
    }

    PROCESS.get_or_init(|| {
        atexit(stop);
        std::process::id()
    });
}

/// Runs `work` on a thread of its own until it says that it is done, and drops it there. This never blocks, and makes
/// no driver call, so `work` is leaked if the thread cannot be started or the process is exiting.
pub(super) fn defer(work: impl FnMut() -> bool + Send + 'static) {
    let mut work = ManuallyDrop::new(Some(work));
    let _ = CLEANUP_THREAD.spawn(move |_: &Context| {
        let is_pending = unless_exiting(|| work.take_if(|work| work()).is_none());
        if is_pending == Some(true) { Next::At(Instant::now() + RETRY_INTERVAL) } else { Next::Done }
    });
}

/// Memory whose last owner may be the network's thread, which must not call the driver. It is dropped by `defer`.
pub(super) struct DroppedLater<M: Memory + 'static>(ManuallyDrop<M>);

impl<M: Memory> DroppedLater<M> {
    pub(super) fn new(memory: M) -> DroppedLater<M> {
        DroppedLater(ManuallyDrop::new(memory))
    }
}

impl<M: Memory> Memory for DroppedLater<M> {
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn pages(&self) -> Option<&dyn Pages> {
        self.0.pages()
    }
}

impl<M: Memory> Drop for DroppedLater<M> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let mut memory = Some(unsafe { ManuallyDrop::take(&mut self.0) });
        defer(move || memory.take().is_some());
    }
}

/// For driver calls on a thread that the program does not know of, and so will not stop before it exits.
/// `work` must not wait for a kernel. Calls may nest.
pub(super) fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    // A second hold on the lock would wait for the exit handler, which waits for the first.
    if IS_INSIDE.replace(true) {
        return Some(work());
    }
    let exiting = EXITING.read().unwrap_or_else(PoisonError::into_inner);
    let outcome = (!*exiting).then(work);
    IS_INSIDE.set(false);
    outcome
}

/// The same, for work whose caller must know that it was not done.
pub(super) fn fail_if_exiting<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    unless_exiting(work).unwrap_or_else(|| Err(Error::system("the process is exiting")))
}
