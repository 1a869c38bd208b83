// SPDX-License-Identifier: Apache-2.0
//! LL lines: eight bytes of data that say for themselves when they have arrived.

use crate::arch::{self, unroll, Address};

use core::sync::atomic::Ordering;

/// Two flags, each holding four bytes of data below a stamp. PTX promises nothing about the order
/// of the parts of a vector access, so neither half vouches for the other.
#[derive(Clone, Copy)]
pub(crate) struct Line(Address);

impl Line {
    /// # Safety
    /// `address` must be 16-byte aligned, stay mapped, and be accessed only as a line, unless
    /// the line is never wanted.
    #[inline(always)]
    pub(crate) unsafe fn at(address: Address) -> Line {
        Line(address)
    }

    /// Relaxed, as the data shares a word with its stamp.
    #[inline(always)]
    pub(crate) fn put(self, data: u64, stamp: u32) {
        // SAFETY: `at` was promised a live line.
        unsafe { arch::store_flag_pair(self.0, LineValue::of(data, stamp).0) }
    }

    #[inline(always)]
    pub(crate) fn put_if(self, wanted: bool, data: u64, stamp: u32) {
        // SAFETY: `at` was promised a live line.
        unsafe { arch::store_flag_pair_if(wanted, self.0, LineValue::of(data, stamp).0) }
    }

    #[inline(always)]
    fn look_if(self, wanted: bool, otherwise: LineValue) -> LineValue {
        // SAFETY: `at` was promised a live line.
        LineValue(unsafe { arch::load_flag_pair_if(wanted, self.0, otherwise.0) })
    }

    #[inline(always)]
    pub(crate) fn look(self, order: Ordering) -> LineValue {
        // SAFETY: `at` was promised a live line.
        LineValue(unsafe { arch::load_flag_pair(self.0, order) })
    }

    /// Reads up to `N` lines into `words` at once, and tells whether all bore `stamp`.
    #[inline(always)]
    pub(crate) fn poll_all<const N: usize>(
        stamp: u32,
        otherwise: &impl Fn(usize) -> u64,
        wanted: &impl Fn(usize) -> bool,
        line: &impl Fn(usize) -> Line,
        words: &mut [u64; N],
    ) -> bool {
        let mut seen = [LineValue::of(0, stamp); N];
        // Relaxed: a line carries its own data.
        unroll!(for index in N => {
            seen[index] = line(index).look_if(wanted(index), LineValue::of(otherwise(index), stamp));
        });
        let mut all = true;
        unroll!(for index in N => {
            all &= seen[index].has(stamp);
            words[index] = seen[index].data();
        });
        all
    }
}

/// What a line held at one moment.
#[derive(Clone, Copy)]
pub(crate) struct LineValue([u64; 2]);

impl LineValue {
    #[inline(always)]
    fn of(data: u64, stamp: u32) -> LineValue {
        let [low, high] = arch::split(data);
        LineValue([arch::join(low, stamp), arch::join(high, stamp)])
    }

    #[inline(always)]
    pub(crate) fn has(self, stamp: u32) -> bool {
        (arch::split(self.0[0])[1] == stamp) & (arch::split(self.0[1])[1] == stamp)
    }

    /// That of its first half.
    pub(crate) fn stamp(self) -> u32 {
        arch::split(self.0[0])[1]
    }

    #[inline(always)]
    pub(crate) fn data(self) -> u64 {
        arch::join(arch::split(self.0[0])[0], arch::split(self.0[1])[0])
    }
}

/// Stamps of 31 or 32 bits come round again, and a line that had lain unused all that while would look fresh. So whoever
/// stamps lines with a count rewrites all of them once in this many uses.
const REFRESH_PERIOD: u32 = 1 << 30;

/// Whether the use of that `number`, or one of so many `later` ones, must rewrite every line of its slot. Uses take
/// `slots` slots in turn, so that many in a row do.
#[inline(always)]
pub(crate) fn refreshes_lines(number: u64, later: u32, slots: u32) -> bool {
    (number as u32).wrapping_add(slots + later) % REFRESH_PERIOD < slots + later
}
