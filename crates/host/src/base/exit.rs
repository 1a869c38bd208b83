// SPDX-License-Identifier: Apache-2.0
//! What is done when a process exits without dropping its communicators.

use std::sync::{Mutex, Once, Weak};

use quoit_transport::fork::PerProcess;
use quoit_transport::lock;

unsafe extern "C" {
    pub(crate) safe fn atexit(handler: extern "C" fn()) -> i32;
}

pub(crate) trait ExitHook: Send + Sync {
    fn run(&self);
}

/// A forked child has none of its parent's.
static HOOKS: PerProcess<Mutex<Vec<Weak<dyn ExitHook>>>> = PerProcess::new();

/// Runs `hook` at exit, if it is still alive then.
pub(crate) fn register(hook: Weak<dyn ExitHook>) {
    extern "C" fn run_all() {
        let hooks = std::mem::take(&mut *lock(&HOOKS));
        hooks.iter().filter_map(Weak::upgrade).for_each(|hook| hook.run());
    }
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = atexit(run_all));
    let mut hooks = lock(&HOOKS);
    hooks.retain(|hook| hook.strong_count() > 0);
    hooks.push(hook);
}
