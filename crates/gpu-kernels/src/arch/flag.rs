// SPDX-License-Identifier: Apache-2.0
//! Words that several threads access at once.

use super::{add_to_flag, claim_flag, draw_from_flag, load_flag, store_flag, Address};
use core::sync::atomic::Ordering;

/// A word that threads, ranks or the host access concurrently: always atomically, and at system scope.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Flag(Address);

impl Flag {
    /// The flag at `address`.
    ///
    /// # Safety
    /// `address` must be aligned, stay mapped while the flag is used, and be accessed only as a flag. On a GPU it is
    /// in global memory.
    #[inline(always)]
    pub unsafe fn at(address: u64) -> Flag {
        Flag(address)
    }

    /// Where it is.
    pub fn address(self) -> u64 {
        self.0
    }

    /// Reads it, with `Relaxed`, `Acquire` or `SeqCst` ordering.
    #[inline(always)]
    pub fn load(self, order: Ordering) -> u64 {
        // SAFETY: `at` was promised a live flag.
        unsafe { load_flag(self.0, order) }
    }

    /// Writes it, with `Relaxed`, `Release` or `SeqCst` ordering.
    #[inline(always)]
    pub fn store(self, value: u64, order: Ordering) {
        // SAFETY: `at` was promised a live flag.
        unsafe { store_flag(self.0, value, order) }
    }

    /// Adds to it and returns the old value. Only for a rank's own device memory, since PCIe may
    /// not carry atomics.
    #[inline(always)]
    pub(crate) fn fetch_add(self, value: u64) -> u64 {
        // SAFETY: `at` was promised a live flag.
        unsafe { add_to_flag(self.0, value) }
    }

    /// Draws the next of the numbers from 0 to `last`, and is zero again once all are drawn. Only
    /// for a rank's own device memory.
    #[inline(always)]
    pub(crate) fn draw(self, last: u32) -> u32 {
        // SAFETY: `at` was promised a live flag.
        unsafe { draw_from_flag(self.0, last) }
    }

    /// Sets it if it is zero, and tells whether it was. Only for a rank's own device memory.
    #[inline(always)]
    pub(crate) fn claim(self, value: u64) -> bool {
        // SAFETY: `at` was promised a live flag.
        unsafe { claim_flag(self.0, value) }
    }
}
