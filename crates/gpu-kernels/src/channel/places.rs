// SPDX-License-Identifier: Apache-2.0
//! Where a user's copy or reduction reads and writes.

use crate::abi::Window;
use crate::arch::Address;

/// The sources or the destinations of a transfer: one place, or one on each rank of the host.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    /// A window's table of addresses, and the size of its smallest part.
    pub(super) window: Option<(Address, u64)>,
    /// An offset into the window, or else an address.
    pub(super) at: u64,
}

impl Places {
    /// One place. On a GPU it is in global memory, and not in shared memory or among a thread's variables.
    #[inline(always)]
    pub fn at<T>(pointer: *const T) -> Places {
        Places { window: None, at: pointer as Address }
    }

    /// The place `offset` bytes into `window` on every rank of the host, this one included.
    #[inline(always)]
    pub fn on_host(window: &Window, offset: u64) -> Places {
        Places { window: Some((window.table(), window.bytes())), at: offset }
    }

    /// # Safety
    /// The window is live, and `local_peer` is on the host.
    #[inline(always)]
    pub(super) unsafe fn address(self, local_peer: u32) -> Address {
        self.window.map_or(0, |(table, _)| Window::look_up(table, local_peer)) + self.at
    }
}
