// SPDX-License-Identifier: Apache-2.0
//! What a kernel knows of a window.

use crate::arch::{self, Address};

/// One rank's handle on a window: memory with a part on every rank, which the ranks of a host can all address.
///
/// It is valid while that rank's window and communicator live, and is passed to kernels by value.
/// Its size and its fields' places never change, so a compiled kernel works with later releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Window {
    version: u32,
    key: u32,
    /// The size of the smallest part, which is the only limit that kernels of earlier releases check.
    bytes: u64,
    address: Address,
    /// In device memory: a `u64` for each rank of the host, which is where this rank has mapped that one's part.
    table: Address,
    host_rank: u32,
    host_size: u32,
    flags: u64,
    /// Names all the parts at once; or 0.
    multicast: Address,
    /// The size of each part as a `u64`: by rank of the host, and then by rank of the job. It is 0 if all are alike.
    sizes: Address,
}

const STRICT: u64 = 1;

impl Window {
    /// The version of the handles that this release makes.
    #[doc(hidden)]
    pub const VERSION: u32 = 1;

    #[doc(hidden)]
    pub fn new(key: u32, (address, bytes): (u64, u64), table: u64, host: (u32, u32), is_strict: bool) -> Window {
        let (version, (host_rank, host_size), flags) = (Window::VERSION, host, if is_strict { STRICT } else { 0 });
        Window { version, key, bytes, address, table, host_rank, host_size, flags, multicast: 0, sizes: 0 }
    }

    #[doc(hidden)]
    pub fn with_multicast(self, multicast: Address) -> Window {
        Window { multicast, ..self }
    }

    #[doc(hidden)]
    pub fn with_sizes(self, sizes: Address) -> Window {
        Window { sizes, ..self }
    }

    #[doc(hidden)]
    pub fn emptied(self) -> Window {
        Window { bytes: 0, sizes: 0, ..self }
    }

    /// The version of the release that made it. Later versions only add to earlier ones.
    #[doc(hidden)]
    #[inline(always)]
    pub fn version(&self) -> u32 {
        self.version
    }

    /// What names the window on all ranks. A communicator never uses a key twice, and none is 0.
    #[doc(hidden)]
    #[inline(always)]
    pub fn key(&self) -> u32 {
        self.key
    }

    /// How many bytes every rank's part has. Some parts may have more.
    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Where this rank's part begins. It is a multiple of 16.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// This rank's place among the ranks of its host.
    #[inline(always)]
    pub fn host_rank(&self) -> u32 {
        self.host_rank
    }

    /// How many ranks its host has.
    #[inline(always)]
    pub fn host_size(&self) -> u32 {
        self.host_size
    }

    /// Whether writes from the network land in order.
    #[inline(always)]
    pub fn is_strict(&self) -> bool {
        self.flags & STRICT != 0
    }

    /// Whether the switch can address all its parts at once. All ranks get the same answer.
    #[inline(always)]
    pub fn has_multicast(&self) -> bool {
        self.multicast != 0
    }

    /// Where this rank can address the part of the rank that has the place `host_rank` on its host.
    ///
    /// # Safety
    /// The handle is valid, the caller runs on this rank's device, and `host_rank` is below [`Window::host_size`].
    #[inline(always)]
    pub unsafe fn address_on(&self, host_rank: u32) -> u64 {
        Window::look_up(self.table, host_rank)
    }

    /// A size of the part with `index` among `sizes` that tells whether it reaches to `end`. The table is in host memory, so it
    /// is read only beyond the smallest part.
    ///
    /// # Safety
    /// The handle is valid, and `index` is in the table.
    #[inline(always)]
    pub(crate) unsafe fn limit(&self, index: u32, end: u64) -> u64 {
        if end <= self.bytes || self.sizes == 0 {
            self.bytes
        } else {
            Window::look_up(self.sizes, index)
        }
    }

    #[inline(always)]
    pub(crate) fn multicast(&self) -> Address {
        self.multicast
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> Address {
        self.table
    }

    #[inline(always)]
    pub(crate) unsafe fn look_up(table: Address, host_rank: u32) -> Address {
        arch::load(table + u64::from(host_rank) * 8, 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_of_version_1_is_kept() {
        let window = Window::new(2, (4, 3), 5, (6, 7), true).with_multicast(8).with_sizes(9);
        // SAFETY: the handle is all integers, with no padding.
        let words: [u64; 8] = unsafe { core::mem::transmute(window) };
        assert_eq!(words, [u64::from(Window::VERSION) | 2 << 32, 3, 4, 5, 6 | 7 << 32, 1, 8, 9]);
    }
}
