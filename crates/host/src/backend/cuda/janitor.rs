// SPDX-License-Identifier: Apache-2.0
//! A thread for cleaning up what must outlast its owner, or must not be cleaned up where it is dropped.

use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam::channel::{self, Receiver, Sender};

use crate::{Error, Result, atexit, lock};

/// Returns whether it is done. If not, it is run again a little later.
type Chore = Box<dyn FnMut() -> bool + Send>;

static CHORES: OnceLock<Sender<Chore>> = OnceLock::new();
/// Locked while chores run. It turns true as the process exits, when the driver is no longer safe to call.
static EXITING: Mutex<bool> = Mutex::new(false);

/// Callers take turns, and have initialised the driver, whose exit handlers thus run after this one's.
pub(super) fn start() -> Result<()> {
    extern "C" fn stop() {
        *lock(&EXITING) = true;
    }

    if CHORES.get().is_none() {
        let (sender, chores) = channel::unbounded();
        let spawned = thread::Builder::new().name("quoit-janitor".into()).spawn(move || serve(&chores));
        spawned.map_err(|error| Error::no_thread(&error))?;
        CHORES.get_or_init(|| sender);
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

fn serve(chores: &Receiver<Chore>) {
    let mut pending: Vec<Chore> = Vec::new();
    loop {
        let next =
            if pending.is_empty() { chores.recv().ok() } else { chores.recv_timeout(Duration::from_millis(1)).ok() };
        pending.extend(next.into_iter().chain(chores.try_iter()));
        let exiting = lock(&EXITING);
        if !*exiting {
            pending.retain_mut(|chore| !chore());
        }
    }
}
