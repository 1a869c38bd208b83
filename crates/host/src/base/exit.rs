// SPDX-License-Identifier: Apache-2.0
//! What is done when a process exits without dropping its communicators.

use std::sync::{Mutex, Once, Weak};
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::fork::PerProcess;
use quoit_transport::lock;

unsafe extern "C" {
    pub(crate) safe fn atexit(handler: extern "C" fn()) -> i32;
}

/// How long an exit waits for work that is still queued. Peers may need it, and learn of the exit no sooner.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

pub(crate) trait ExitHook: Send + Sync {
    /// Whether it has work that may yet succeed, and that the program may never have meant to wait for.
    fn is_busy(&self) -> bool {
        false
    }

    fn run(&self);
}

/// A forked child has none of its parent's.
static HOOKS: PerProcess<Mutex<Vec<Weak<dyn ExitHook>>>> = PerProcess::new();

/// Runs `hook` at exit, if it is still alive then.
pub(crate) fn register(hook: Weak<dyn ExitHook>) {
    extern "C" fn run_all() {
        let (hooks, began) = (std::mem::take(&mut *lock(&HOOKS)), Instant::now());
        while hooks.iter().filter_map(Weak::upgrade).any(|hook| hook.is_busy()) && began.elapsed() < GRACE_PERIOD {
            thread::sleep(Duration::from_millis(1));
        }
        hooks.iter().filter_map(Weak::upgrade).for_each(|hook| hook.run());
    }
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = atexit(run_all));
    let mut hooks = lock(&HOOKS);
    hooks.retain(|hook| hook.strong_count() > 0);
    hooks.push(hook);
}
