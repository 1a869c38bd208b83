// SPDX-License-Identifier: Apache-2.0
//! A dependency on a call of another communicator.

use crate::arch::{Address, Flag};
use core::sync::atomic::Ordering::Relaxed;

/// A call that must have succeeded for this one to make sense.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Upstream {
    /// Its rank's [`failed_ticket`](super::Control::failed_ticket), or 0 if there is no such call.
    pub failed_ticket: Address,
    /// Its ticket.
    pub ticket: u64,
}

impl Upstream {
    /// # Safety
    /// The word is mapped, and that call has ended.
    #[inline(always)]
    pub(crate) unsafe fn has_failed(self) -> bool {
        // Relaxed: the stream orders this kernel after that one.
        self.failed_ticket != 0 && (1..=self.ticket).contains(&Flag::at(self.failed_ticket).load(Relaxed))
    }
}
