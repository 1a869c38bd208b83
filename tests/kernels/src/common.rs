// SPDX-License-Identifier: Apache-2.0
//! What all the kernels share: their arguments, and the choice of threads and data.

use quoit_kernels::{Crew, DeviceHandle, Thread, Window};

/// The kernel in `tests/frozen` takes this too, so it never changes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Arguments {
    pub comm: DeviceHandle,
    /// The last is for notes.
    pub windows: [Window; 4],
    pub numbers: [u64; 8],
}

pub const THREAD: u64 = 0;
pub const WARP: u64 = 1;
pub const BLOCK: u64 = 2;

/// The block's last crew of that kind, if `thread` is in it.
#[inline(always)]
pub fn last_crew(thread: Thread, kind: u64) -> Option<Crew> {
    let crew = match kind {
        THREAD => Crew::thread(),
        WARP => Crew::warp(thread),
        _ => Crew::block(thread),
    };
    (thread.index() - crew.index() + crew.size() == thread.block_size()).then_some(crew)
}

/// A byte that depends on who wrote it, when and where. It is never zero.
#[inline(always)]
pub fn pattern(local_peer: u32, round: u32, index: u32) -> u8 {
    (local_peer.wrapping_mul(59).wrapping_add(round.wrapping_mul(7)).wrapping_add(index) % 255) as u8 + 1
}

impl Arguments {
    /// Where this rank's part of a window has `offset`.
    #[inline(always)]
    pub fn at(&self, window: usize, offset: u64) -> *mut u8 {
        (self.windows[window].address() + offset) as *mut u8
    }

    #[inline(always)]
    pub unsafe fn note(&self, index: u32, value: u64) {
        *self.at(3, 0).cast::<u64>().add(index as usize) = value;
    }
}
