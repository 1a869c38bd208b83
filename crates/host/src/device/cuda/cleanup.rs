// SPDX-License-Identifier: Apache-2.0
//! A thread for cleaning up what must outlast its owner, or must not be cleaned up where it is dropped.

use std::cell::Cell;
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, Sender};
use quoit_transport::Thread;

use crate::{Error, Result, atexit};

/// Returns whether it is done. If not, it is run again a little later.
type Chore = Box<dyn FnMut() -> bool + Send>;

static CHORES: OnceLock<Sender<Chore>> = OnceLock::new();
/// Held while quoit's own threads use the driver. It turns true as the process exits, when the driver is no longer safe to call.
static EXITING: RwLock<bool> = RwLock::new(false);

/// Callers take turns, and have initialised the driver, whose exit handlers thus run after this one's.
pub(super) fn start() -> Result<()> {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    extern "C" fn stop() {
        // In a forked child the lock may be held by a thread that is not there.
        if PROCESS.get() == Some(&std::process::id()) {
            *EXITING.write().unwrap_or_else(PoisonError::into_inner) = true;
        }
    }

    if CHORES.get().is_none() {
        let (sender, chores) = channel::unbounded();
        let spawned = Thread::named("quoit-cleanup").spawn(move || serve(&chores));
        spawned.map_err(|error| Error::no_thread(&error))?;
        CHORES.get_or_init(|| sender);
        PROCESS.get_or_init(std::process::id);
        atexit(stop);
    }
    Ok(())
}

/// Never blocks, and makes no driver call.
pub(super) fn assign(chore: impl FnMut() -> bool + Send + 'static) {
    if let Some(chores) = CHORES.get() {
        // The thread never ends, so this cannot fail.
        let _ = chores.send(Box::new(chore));
    }
}

/// For driver calls on a thread that the program does not know of, and so will not stop before it exits.
/// `work` must not wait for a kernel. Calls may nest.
pub(super) fn unless_exiting<T>(work: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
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

fn serve(chores: &Receiver<Chore>) {
    let mut pending: Vec<Chore> = Vec::new();
    loop {
        let next =
            if pending.is_empty() { chores.recv().ok() } else { chores.recv_timeout(Duration::from_millis(1)).ok() };
        pending.extend(next.into_iter().chain(chores.try_iter()));
        unless_exiting(|| pending.retain_mut(|chore| !chore()));
    }
}
