// SPDX-License-Identifier: Apache-2.0
//! Lets tests start a communicator's counters just before they wrap.

use std::ops::Range;

use crate::Result;
use crate::base::config::Settings;
use crate::device::Backend;

/// Sets the words at `offsets` in new memory as they would be if all counters had come to the start that a test gave.
/// `word` takes that start and an offset.
pub(crate) fn preset_counters(
    backend: &dyn Backend,
    address: u64,
    offsets: Range<u64>,
    settings: &Settings,
    word: fn(u64, u64) -> u64,
) -> Result<()> {
    let start = settings.hooks.counters_start();
    if start == 0 {
        return Ok(());
    }
    let words: Vec<_> = offsets.clone().step_by(8).map(|offset| word(start, offset)).collect();
    // SAFETY: the callers' offsets are in their memory, and no kernel knows of it yet.
    unsafe { backend.write(address + offsets.start, bytemuck::cast_slice(&words)) }
}
