// SPDX-License-Identifier: Apache-2.0
//! Memory for snapshots: copies of what a launch both reads and overwrites.

use std::sync::{Arc, Mutex, Weak};

use crate::device::{Backend, Memory};
use crate::{Result, lock};

/// Room of this much or less is kept from one eager launch to the next. More is freed once no queued launch needs it.
const KEPT_BYTES: u64 = 8 << 20;

/// The memory for a rank's copies. Its eager launches run one at a time, so they all share some. So do those of one
/// graph, which needs its own because a replay may be launched at any time.
#[derive(Default)]
pub(super) struct CopyPool {
    eager: Mutex<Option<Room>>,
    captured: Mutex<Option<Room>>,
    /// Keeps another thread's copies from coming between a launch and its own.
    pub(super) in_use: Mutex<()>,
}

struct Room {
    bytes: u64,
    capture: Option<u64>,
    memory: Weak<dyn Memory>,
    _kept: Option<Arc<dyn Memory>>,
}

impl CopyPool {
    /// For a launch that joins the capture with this id, or none.
    pub(super) fn room(&self, backend: &Arc<dyn Backend>, bytes: u64, capture: Option<u64>) -> Result<Arc<dyn Memory>> {
        let mut room = lock(if capture.is_some() { &self.captured } else { &self.eager });
        let suitable = room.as_ref().filter(|room| room.bytes >= bytes && room.capture == capture);
        if let Some(memory) = suitable.and_then(|room| room.memory.upgrade()) {
            return Ok(memory);
        }
        let is_kept = bytes <= KEPT_BYTES && capture.is_none();
        let bytes = if is_kept { bytes.next_power_of_two() } else { bytes };
        let memory = Arc::clone(backend).allocate(bytes as usize)?;
        let _kept = is_kept.then(|| Arc::clone(&memory));
        *room = Some(Room { bytes, capture, memory: Arc::downgrade(&memory), _kept });
        Ok(memory)
    }
}
