// SPDX-License-Identifier: Apache-2.0
//! Memory for copies of what a group both sends and overwrites.

use std::sync::{Arc, Mutex, Weak};

use crate::device::{Backend, Memory};
use crate::{Result, lock};

/// Room of this much or less is kept from one group to the next. More is freed once no queued launch needs it.
const KEPT_BYTES: u64 = 8 << 20;

/// The memory for a rank's copies. Its eager launches run one at a time, so they all share it.
#[derive(Default)]
pub(super) struct CopyPool {
    room: Mutex<Option<Room>>,
    /// Keeps another thread's copies from coming between a group's copies and its messages.
    pub(super) in_use: Mutex<()>,
}

struct Room {
    bytes: u64,
    memory: Weak<dyn Memory>,
    _kept: Option<Arc<dyn Memory>>,
}

impl CopyPool {
    pub(super) fn room(&self, backend: &Arc<dyn Backend>, bytes: u64) -> Result<Arc<dyn Memory>> {
        let mut room = lock(&self.room);
        if let Some(memory) = room.as_ref().filter(|room| room.bytes >= bytes).and_then(|room| room.memory.upgrade()) {
            return Ok(memory);
        }
        let bytes = if bytes <= KEPT_BYTES { bytes.next_power_of_two() } else { bytes };
        let memory = Arc::clone(backend).allocate(bytes as usize)?;
        let _kept = (bytes <= KEPT_BYTES).then(|| Arc::clone(&memory));
        *room = Some(Room { bytes, memory: Arc::downgrade(&memory), _kept });
        Ok(memory)
    }
}
