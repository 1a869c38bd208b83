// SPDX-License-Identifier: Apache-2.0
//! Counting calls, with numbers that may wrap.

use super::MAX_BLOCKS;
use crate::arch;

/// Whether `count` has come as far as `target`, however often both have wrapped.
#[inline(always)]
pub(crate) fn has_reached(count: u64, target: u64) -> bool {
    count.wrapping_sub(target) as i64 >= 0
}

/// Counts a communicator's calls from 1. It has 48 bits, and wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct CallNumber(u64);

impl CallNumber {
    /// The call with this number, which wraps at 48 bits.
    #[inline(always)]
    pub const fn new(number: u64) -> CallNumber {
        CallNumber::in_word(number << 16)
    }

    /// The number in the top 48 bits of `word`.
    #[inline(always)]
    pub const fn in_word(word: u64) -> CallNumber {
        CallNumber(word >> 16)
    }

    /// A word with the number on top and `tag` below.
    #[inline(always)]
    pub const fn word(self, tag: u16) -> u64 {
        self.0 << 16 | tag as u64
    }

    /// The number itself.
    #[inline(always)]
    pub const fn get(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn pinned(self) -> CallNumber {
        CallNumber(arch::pinned(self.0))
    }

    /// The call after this one.
    #[inline(always)]
    pub const fn next(self) -> CallNumber {
        self.after(1)
    }

    #[inline(always)]
    pub(crate) const fn after(self, calls: u32) -> CallNumber {
        CallNumber::new(self.0 + calls as u64)
    }

    /// Whether it comes first, however often both have wrapped.
    #[inline(always)]
    pub const fn is_before(self, other: CallNumber) -> bool {
        (self.word(0).wrapping_sub(other.word(0)) as i64) < 0
    }

    /// Which copy of the double-buffered lines this call uses.
    #[inline(always)]
    pub(crate) const fn parity(self) -> u64 {
        self.0 & 1
    }

    /// What marks this call's LL lines. The low bit is left to tell its rounds apart.
    #[inline(always)]
    pub(crate) const fn stamp(self) -> u32 {
        (self.0 as u32) << 1
    }
}

/// A reading of a word that numbers a rank's launches, and shows when two overlap.
///
/// Each block adds an *increment* as it enters, and those of any grid add up to `MAX_BLOCKS`, so one atomic addition
/// serves a grid of any size. From the top, the word holds the launches that all their blocks have entered (48 bits), the
/// increments that have entered the next one (7), and the increments of the blocks that are running (9).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct CallCounter(pub(crate) u64);

impl CallCounter {
    /// That of `block` in a grid of so many `blocks`.
    #[inline(always)]
    pub(crate) fn increment(block: u32, blocks: u32) -> u32 {
        if block == 0 {
            MAX_BLOCKS + 1 - blocks
        } else {
            1
        }
    }

    /// What a block adds to the word as it enters. It subtracts its plain increment as it leaves.
    #[inline(always)]
    pub(crate) fn entry(increment: u32) -> u64 {
        (increment << 9 | increment).into()
    }

    /// The last launch that all its blocks have entered.
    #[inline(always)]
    pub(crate) fn last(self) -> CallNumber {
        CallNumber::in_word(self.0)
    }

    /// Whether any block is running.
    #[inline(always)]
    pub(crate) fn is_running(self) -> bool {
        self.running() != 0
    }

    /// Whether a block of the `last` launch is.
    #[inline(always)]
    pub(crate) fn is_last_running(self) -> bool {
        self.running() > self.entered()
    }

    /// Whether every launch that has begun has also ended.
    #[inline(always)]
    pub(crate) fn is_idle(self) -> bool {
        self.0 as u16 == 0
    }

    /// Whether a block with this `increment` is more than the next launch has room for, and so belongs to another.
    #[inline(always)]
    pub(crate) fn overflows(self, increment: u32) -> bool {
        self.entered() + increment > MAX_BLOCKS
    }

    #[inline(always)]
    fn entered(self) -> u32 {
        self.0 as u32 >> 9 & 127
    }

    #[inline(always)]
    fn running(self) -> u32 {
        self.0 as u32 & 511
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_numbers_keep_their_order_across_the_wrap() {
        let last = CallNumber::in_word(u64::MAX);
        assert_eq!(last.next().get(), 0);
        assert!(last.is_before(last.next()) && !last.next().is_before(last) && !last.is_before(last));
    }
}
