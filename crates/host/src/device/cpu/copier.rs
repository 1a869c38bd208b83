// SPDX-License-Identifier: Apache-2.0
//! The CPU device's copy engine is the calling thread.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::Result;
use crate::device::Copier;

pub(super) struct CpuCopier;

impl Copier for CpuCopier {
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: u64, is_words: bool) -> Result<()> {
        // SAFETY: the caller answers for both ranges, and for their alignment.
        unsafe {
            if is_words {
                for offset in (0..bytes).step_by(8) {
                    // Relaxed: such a word vouches only for itself.
                    AtomicU64::from_ptr((to + offset) as _).store(((from + offset) as *const u64).read(), Relaxed);
                }
            } else {
                (to as *mut u8).copy_from_nonoverlapping(from as _, bytes as usize);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    unsafe fn add(&mut self, _: u32, word: u64, amount: u64) -> Result<()> {
        // SAFETY: the caller answers for the word. Release: a kernel that sees the sum relies on the copies.
        unsafe { AtomicU64::from_ptr(word as _) }.fetch_add(amount, Release);
        Ok(())
    }
}
