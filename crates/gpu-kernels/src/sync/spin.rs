// SPDX-License-Identifier: Apache-2.0
//! The one spin loop.

use crate::arch::{self, Strided, Thread, FAULT_PERIOD, HOST_PERIOD};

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

/// A block whose waits end when its call fails. It lets the primitives wait without knowing what a call is.
pub(crate) trait Waiter {
    fn thread(&self) -> Thread;

    /// A barrier for the block's threads. It fails for all of them if any has given up.
    fn sync(&self) -> Result<(), Aborted>;

    /// Polls `ready` until it holds or the call fails.
    fn spin(&self, ready: impl FnMut() -> bool) -> Result<(), Aborted>;
}

/// Polls `ready`. Now and then it asks `give_up`, which is told how long the wait has been.
#[inline(always)]
pub(crate) fn spin(ready: impl FnMut() -> bool, give_up: impl FnMut(u32) -> bool) -> Result<(), Aborted> {
    spin_with_mask(FAULT_PERIOD - 1, ready, give_up)
}

/// The same, asking whenever the count of spins has no bit of `mask`.
#[inline(always)]
pub(crate) fn spin_with_mask(
    mask: u32,
    mut ready: impl FnMut() -> bool,
    mut give_up: impl FnMut(u32) -> bool,
) -> Result<(), Aborted> {
    let mut spins = 0u32;
    while !ready() {
        spins = spins.wrapping_add(1);
        if spins & mask == 0 && give_up(spins) {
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

/// Does as much for a long wait that polls host memory at every spin, and calls this with each look for a fault. It sleeps
/// for several times as long as the polls in between take, and for little beside the milliseconds that it has waited.
#[inline(always)]
pub(crate) fn rest(spins: u32) {
    for _ in Strided::below(if spins < EAGER_SPINS { 0 } else { 4 * FAULT_PERIOD }) {
        arch::sleep();
    }
}

#[inline(always)]
pub(crate) fn is_due(spins: u32, period: u32) -> bool {
    spins % period == 0
}
