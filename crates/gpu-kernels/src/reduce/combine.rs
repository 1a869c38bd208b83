// SPDX-License-Identifier: Apache-2.0
//! Reduces a few words of each source, for any type and operator. Every schedule's loops are built round this.
//!
//! The operator is chosen once for each source and not for each element, so one loop serves all of a type's operators
//! at the speed of a loop of their own.

use super::{Arithmetic, Lanes, Number, RedOp, Total};
use crate::abi::Operator;
use crate::arch::{unroll, Strided, Thread};

/// `N` words from each of a transfer's sources, which are asked for in their order.
pub(super) trait Sources<const N: usize> {
    /// # Safety
    /// They can be read.
    unsafe fn words(&mut self, source: u32) -> [u64; N];
}

impl<F: FnMut(u32) -> [u64; N], const N: usize> Sources<N> for F {
    #[inline(always)]
    unsafe fn words(&mut self, source: u32) -> [u64; N] {
        self(source)
    }
}

/// The elements of `N` words, as they are being reduced.
pub(super) struct Values<T: Number, const N: usize>([Lanes<T::Wide>; N]);

impl<T: Number, const N: usize> Values<T, N> {
    #[inline(always)]
    pub(super) fn of(words: [u64; N]) -> Self {
        let mut values = [[T::Wide::ONE; 8]; N];
        unroll!(for word in N => { values[word] = T::unpack(words[word]) });
        Values(values)
    }

    #[inline(always)]
    pub(super) fn change(&mut self, change: impl Fn(T::Wide) -> T::Wide) {
        unroll!(for word in N => { self.0[word] = Self::changed(self.0[word], &change) });
    }

    // A word has functions of its own, as `unroll!` within `unroll!` is slow to compile.
    #[inline(always)]
    fn changed(mut values: Lanes<T::Wide>, change: &impl Fn(T::Wide) -> T::Wide) -> Lanes<T::Wide> {
        unroll!(for lane in T::PER_WORD => { values[lane] = change(values[lane]) });
        values
    }

    #[inline(always)]
    fn merged(mut values: Lanes<T::Wide>, word: u64, merge: &impl Fn(T::Wide, T::Wide) -> T::Wide) -> Lanes<T::Wide> {
        let terms = T::unpack(word);
        unroll!(for lane in T::PER_WORD => { values[lane] = merge(values[lane], terms[lane]) });
        values
    }

    #[inline(always)]
    fn is_in_range(values: Lanes<T::Wide>) -> bool {
        let mut all = true;
        unroll!(for lane in T::PER_WORD => { all &= T::is_in_range(values[lane]) });
        all
    }

    /// One word is done with before the next is widened, which saves registers.
    #[inline(always)]
    pub(super) fn merge(&mut self, words: [u64; N], merge: impl Fn(T::Wide, T::Wide) -> T::Wide) {
        unroll!(for word in N => { self.0[word] = Self::merged(self.0[word], words[word], &merge) });
    }

    /// Turns sums into averages. A power of two needs no division, and an integer's partial sum is not scaled.
    #[inline(always)]
    fn divide(&mut self, red_op: RedOp) {
        let (divisor, shift) = (u32::from(red_op.divisor), if T::Wide::IS_FLOAT { red_op.shift.into() } else { 0 });
        if divisor.is_power_of_two() && (T::Wide::IS_FLOAT || T::BYTES > 1) {
            self.change(|sum| sum.over_power_of_two(divisor.trailing_zeros() + shift));
        } else {
            self.change(|sum| T::divided(sum, divisor));
        }
    }

    #[inline(always)]
    pub(super) fn are_in_range(&self) -> bool {
        let mut all = true;
        unroll!(for word in N => { all &= Self::is_in_range(self.0[word]) });
        all
    }

    #[inline(always)]
    pub(super) fn words(&self) -> [u64; N] {
        let mut words = [0; N];
        unroll!(for word in N => { words[word] = T::pack(self.0[word]) });
        words
    }
}

/// Reduces `count` sources, and tells whether the results are right. They may not be if an average is out of range,
/// which is rare.
///
/// # Safety
/// The sources can be read. If the call has factors, the block has received them.
#[inline(always)]
pub(super) unsafe fn try_combine<T: Number, const N: usize>(
    thread: Thread,
    red_op: RedOp,
    count: u32,
    sources: &mut impl Sources<N>,
) -> ([u64; N], bool) {
    let mut results = Values::<T, N>::of(sources.words(0));
    if let Some(factor) = red_op.factor_of::<T>(thread, 0) {
        results.change(|term| term.times(factor));
    }
    for source in Strided::new(1, 1, count) {
        let (words, red_op) = (sources.words(source), red_op.pinned());
        match (red_op.factor_of::<T>(thread, source), red_op.operator) {
            (Some(factor), _) => results.merge(words, |sum, term| sum.plus(term.times(factor))),
            (_, Operator::Sum | Operator::Average | Operator::PreMulSum) => results.merge(words, Arithmetic::plus),
            (_, Operator::Product) => results.merge(words, Arithmetic::times),
            (_, Operator::Min) => results.merge(words, |a, b| a.extreme(b, false)),
            (_, Operator::Max) => results.merge(words, |a, b| a.extreme(b, true)),
        }
    }
    let (red_op, mut are_right) = (red_op.pinned(), true);
    if red_op.operator == Operator::Average {
        results.divide(red_op);
        are_right = results.are_in_range();
    }
    (results.words(), are_right)
}

/// Reduces `count` sources. It may read them twice.
///
/// # Safety
/// As for `try_combine`.
#[inline(always)]
pub(super) unsafe fn combine<T: Number, const N: usize>(
    thread: Thread,
    red_op: RedOp,
    count: u32,
    sources: &mut impl Sources<N>,
) -> [u64; N] {
    match try_combine::<T, N>(thread, red_op, count, sources) {
        (words, true) => words,
        (_, false) => average_with_headroom::<T, N>(red_op, count, sources),
    }
}

/// It takes an element at a time, which needs the least code and the fewest registers.
#[inline(always)]
unsafe fn average_with_headroom<T: Number, const N: usize>(
    red_op: RedOp,
    count: u32,
    sources: &mut impl Sources<N>,
) -> [u64; N] {
    let mut results = [0; N];
    for bit in Strided::new(0, 8 * T::BYTES, 64 * N as u32) {
        let mut total = Total::of(T::Wide::ONE, 0);
        for source in Strided::below(count) {
            let (words, mut chosen) = (sources.words(source), 0);
            unroll!(for word in N => { chosen = if bit / 64 == word as u32 { words[word] } else { chosen } });
            let term = Total::of(T::widen(chosen >> (bit % 64)), red_op.shift_of(source));
            total = if source == 0 { term } else { total.plus(term) };
        }
        let bits = total.share::<T>(red_op.divisor.into(), red_op.shift.into()) & u64::MAX >> (64 - 8 * T::BYTES);
        unroll!(for word in N => { results[word] |= if bit / 64 == word as u32 { bits << (bit % 64) } else { 0 } });
    }
    results
}
