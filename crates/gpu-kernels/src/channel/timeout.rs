// SPDX-License-Identifier: Apache-2.0
//! How a user's kernel gives up. It is out of line, to keep waits small.

use crate::abi::{DeviceError, DeviceStatus, NOBODY};
use crate::arch::Flag;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// Fails the rank's kernels, and tells the host why, unless they have failed already.
#[inline(never)]
pub(super) fn report_error(latch: Flag, status: DeviceStatus, report: u64) {
    if latch.claim(report) {
        status.publish(report);
    }
}

/// What a long wait remembers between two readings of the status block, in one register. From the top: a time, whether that
/// is the deadline, and a rank that was awaited and seen to have gone.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct WaitState(u64);

impl WaitState {
    pub(super) const NEW: WaitState = WaitState(NOBODY as u64);
    pub(super) const OVER: WaitState = WaitState(u64::MAX);
    const HAS_DEADLINE: u64 = NOBODY as u64 + 1;
    const TIME: u32 = WaitState::HAS_DEADLINE.trailing_zeros() + 1;

    /// Reads the status block, straight after a poll that was in vain for want of `awaited`.
    #[inline(never)]
    pub(super) fn keep(self, latch: Flag, status: DeviceStatus, awaited: u32) -> WaitState {
        // Relaxed, as is the timeout: none of these vouches for other memory.
        let (commands, now) = (status.commands().load(Relaxed), status.clock().load(Relaxed));
        let (time, has_deadline) = (self.0 >> WaitState::TIME, self.0 & WaitState::HAS_DEADLINE != 0);
        let device_error = if commands & DeviceStatus::STOP != 0 {
            DeviceError::Stopped
        } else if awaited != NOBODY && awaited == self.0 as u32 & NOBODY {
            // Leaving is no fault, so this took a poll that came after the news.
            DeviceError::Lost
        } else if has_deadline && now >= time {
            DeviceError::TimedOut
        } else {
            let time = match time {
                _ if has_deadline => time << WaitState::TIME | WaitState::HAS_DEADLINE,
                // The clock may be slow, so the wait is timed from its next tick.
                _ if time == 0 || time == now => now << WaitState::TIME,
                _ => (now + status.timeout().load(Relaxed)) << WaitState::TIME | WaitState::HAS_DEADLINE,
            };
            let is_lost = commands & DeviceStatus::SOME_GONE != 0 && awaited != NOBODY && has_gone(status, awaited);
            return WaitState(time | u64::from(if is_lost { awaited } else { NOBODY }));
        };
        report_error(latch, status, device_error.word(awaited.into()));
        WaitState::OVER
    }
}

#[inline(always)]
fn has_gone(status: DeviceStatus, rank: u32) -> bool {
    let (word, bit) = status.gone(rank);
    // Acquire: the next poll must see all that the rank did before it left.
    word.load(Acquire) & bit != 0
}
