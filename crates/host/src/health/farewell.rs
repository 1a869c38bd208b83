// SPDX-License-Identifier: Apache-2.0
//! The goodbyes of ranks whose process exits without dropping them, so that peers do not take that for a death.

use std::sync::{Arc, Mutex, Once, Weak};

use super::Health;
use crate::{atexit, lock};

const EXITED: &str = "its process exited";

/// Each with the id of its process, as a forked child must not speak for its parent.
static JOINED: Mutex<Vec<(u32, Weak<Health>)>> = Mutex::new(Vec::new());

pub(crate) fn say_goodbye_at_exit(health: &Arc<Health>) {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = atexit(say_goodbyes));
    let mut joined = lock(&JOINED);
    joined.retain(|(_, health)| health.strong_count() > 0);
    joined.push((std::process::id(), Arc::downgrade(health)));
}

extern "C" fn say_goodbyes() {
    // In a forked child the lock may be held by a thread that is not there.
    let Ok(joined) = JOINED.try_lock() else { return };
    let own = joined.iter().filter(|(process, _)| *process == std::process::id());
    for health in own.filter_map(|(_, health)| health.upgrade()) {
        if let Some(courier) = &health.courier {
            health.leave(courier.mesh.rank(), EXITED);
            courier.mesh.set_lives_on(false);
            courier.mesh.close(EXITED);
        }
    }
}
