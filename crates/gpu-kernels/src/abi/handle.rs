// SPDX-License-Identifier: Apache-2.0
//! What a user's kernel is told of a device communicator. Compiled kernels know this layout, so it is frozen: a new
//! version may only give a meaning to reserved words.

use super::{DeviceStatus, ProxyContexts, Window};
use crate::arch::{Address, Flag};

/// A team, as one of its members sees it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Roster {
    /// 32-bit numbers in device memory: each member's rank in the job, and then each rank's index in the team, or
    /// `u32::MAX`. It is 0 if the team is the whole job.
    pub table: Address,
    /// How many members there are.
    pub size: u32,
    /// This rank's index among them.
    pub rank: u32,
}

/// The fields of a [`DeviceHandle`](crate::DeviceHandle). Offsets are into `flags`, and the same on all ranks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Handle {
    /// The latest version whose fields are filled in.
    pub version: u32,
    /// How many barriers there are.
    pub barriers: u32,
    /// How many memory channels there are to each rank of the host.
    pub channels: u32,
    /// How many stamp counters there are.
    pub stamps: u32,
    /// In device memory: zero, or the rank's first device error.
    pub latch: Flag,
    /// Shared with the host.
    pub status: DeviceStatus,
    /// The offset of the barriers' semaphores, by barrier and then by rank of the host.
    pub first_barrier: u64,
    /// The offset of the channels' semaphores, likewise.
    pub first_channel: u64,
    /// The offset of the stamp counters, a word each.
    pub first_stamp: u64,
    /// The job, the host and the rail.
    pub teams: [Roster; 3],
    /// The proxy contexts.
    pub proxies: ProxyContexts,
    /// Zeroes, for later versions.
    pub reserved: [u64; 12],
    /// The device communicator's own window.
    pub flags: Window,
}

impl Handle {
    /// The version that this code writes, and needs.
    pub const VERSION: u32 = 1;
    /// The size of a semaphore.
    pub const SEMAPHORE_BYTES: u64 = 32;
    /// Where it counts the signals that have come, been sent and been waited for. The local peer writes the first.
    pub(crate) const ARRIVED: u64 = 0;
    pub(crate) const SENT: u64 = 8;
    pub(crate) const AWAITED: u64 = 16;
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_layout_of_version_1_is_kept() {
        let roster = |table| Roster { table, size: table as u32 + 1, rank: table as u32 + 2 };
        let handle = Handle {
            version: 1,
            barriers: 2,
            channels: 3,
            stamps: 4,
            // SAFETY: it is never accessed.
            latch: unsafe { Flag::at(5) },
            // SAFETY: likewise.
            status: unsafe { DeviceStatus::at(6) },
            first_barrier: 7,
            first_channel: 8,
            first_stamp: 9,
            teams: [10, 20, 30].map(roster),
            proxies: ProxyContexts { on_host: 40, ..Default::default() },
            reserved: Default::default(),
            flags: Window::new(0, (0, 50), 0, (0, 0), false),
        };
        // SAFETY: it is all integers, with no padding.
        let words: [u64; 40] = unsafe { core::mem::transmute(handle) };
        assert_eq!(words[..7], [1 | 2 << 32, 3 | 4 << 32, 5, 6, 7, 8, 9]);
        assert_eq!(words[7..14], [10, 11 | 12 << 32, 20, 21 | 22 << 32, 30, 31 | 32 << 32, 40]);
        assert_eq!(words[32..34], [Window::VERSION.into(), 50]);
        assert_eq!([Handle::ARRIVED, Handle::SENT, Handle::AWAITED, Handle::SEMAPHORE_BYTES], [0, 8, 16, 32]);
    }
}
