// SPDX-License-Identifier: Apache-2.0
//! The one spin loop.

use crate::arch::{self, FAULT_PERIOD, HOST_PERIOD};

/// A wait on host memory polls flat out for this many spins, which take some milliseconds.
const EAGER_SPINS: u32 = 8 * HOST_PERIOD;

/// The communicator has failed, and its host can say why. A thread that has this returns from its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aborted;

impl core::fmt::Display for Aborted {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.write_str("the communicator has failed")
    }
}

/// Polls `ready`. Now and then it asks `give_up`, which is told how long the wait has been.
#[inline(always)]
pub(crate) fn spin(mut ready: impl FnMut() -> bool, mut give_up: impl FnMut(u32) -> bool) -> Result<(), Aborted> {
    let mut spins = 0u32;
    while !ready() {
        spins = spins.wrapping_add(1);
        if is_due(spins, FAULT_PERIOD) && give_up(spins) {
            return Err(Aborted);
        }
        arch::pause(spins);
    }
    Ok(())
}

/// Wraps a `ready` that reads host memory, so that a long wait asks it only before each look for a fault, and sleeps
/// in between. Blocks that poll flat out clog the GPU's way to the host, which the driver needs too.
#[inline(always)]
pub(crate) fn sparingly(mut ready: impl FnMut() -> bool) -> impl FnMut() -> bool {
    let mut spins = 0u32;
    move || {
        spins = spins.wrapping_add(1);
        if spins < EAGER_SPINS || is_due(spins, FAULT_PERIOD) {
            return ready();
        }
        arch::sleep();
        false
    }
}

#[inline(always)]
pub(crate) fn is_due(spins: u32, period: u32) -> bool {
    spins % period == 0
}
