// SPDX-License-Identifier: Apache-2.0
//! The kernel that follows a host step.

use crate::abi::{Cause, Commands, Launch};
use crate::arch::Thread;
use crate::call::Prologue;
use core::sync::atomic::Ordering::Relaxed;

/// Fails if the host has stopped the rank, as it does when a step fails. The stream is then held, or traps, as after any
/// failed call. Like sends and receives it takes no call number.
#[inline(always)]
pub(crate) unsafe fn check_host_step(thread: Thread, launch: &Launch) {
    Prologue::between_calls(thread, launch).run(|block| {
        // Relaxed: the queue orders this kernel after the step.
        if launch.control.commands().load(Relaxed) & Commands::STOP != 0 {
            return Err(block.fail(Cause::Withdrew));
        }
        Ok(())
    });
}
