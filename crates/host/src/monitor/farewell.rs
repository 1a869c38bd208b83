// SPDX-License-Identifier: Apache-2.0
//! The goodbyes of ranks whose process exits without dropping them, so that peers do not take that for a death.

use std::sync::{Arc, Mutex, Once, Weak};

use quoit_transport::fork::PerProcess;

use super::Health;
use crate::{atexit, lock};

const EXITED: &str = "its process exited";

/// A forked child must not speak for its parent.
static JOINED: PerProcess<Mutex<Vec<Weak<Health>>>> = PerProcess::new();

pub(crate) fn say_goodbye_at_exit(health: &Arc<Health>) {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| _ = atexit(say_goodbyes));
    let mut joined = lock(&JOINED);
    joined.retain(|health| health.strong_count() > 0);
    joined.push(Arc::downgrade(health));
}

extern "C" fn say_goodbyes() {
    for health in lock(&JOINED).iter().filter_map(Weak::upgrade) {
        if let Some(courier) = &health.courier {
            health.leave(courier.mesh.rank(), EXITED);
            courier.mesh.set_lives_on(false);
            courier.mesh.close(EXITED);
        }
    }
}
