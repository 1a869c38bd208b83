// SPDX-License-Identifier: Apache-2.0
//! Reduction for the kernels that have a few ranks' words in registers.
//!
//! Most of such a kernel's time goes on fetching instructions, and each long jump costs a fetch. So sums of the specialised types,
//! and their averages among a power of two of ranks, are a few inline instructions with no branch. All else shares a function.

use super::combine::{combine, Values};
use super::{for_number, Arithmetic, Bf16, Number, RedOp, F16, F32};
use crate::abi::{DataType, Operator};
use crate::arch::{self, unroll, Thread};

/// What stands in for a rank that the job does not have: negative zeroes, which change no specialised sum, not even one that is a zero.
#[inline(always)]
pub(crate) fn nothing_to_add(data_type: DataType) -> u64 {
    if data_type == DataType::F32 {
        0x8000_0000_8000_0000
    } else {
        0x8000_8000_8000_8000
    }
}

/// A reduction for every rank's input, with what can be worked out before the words have come.
#[derive(Clone, Copy)]
pub(crate) struct Reducer {
    thread: Thread,
    red_op: RedOp,
    /// What the sum is multiplied by, or 0 if that does not give the result.
    scale: f32,
}

impl Reducer {
    #[inline(always)]
    pub(crate) fn new(thread: Thread, red_op: RedOp) -> Reducer {
        let is_exact = (red_op.operator == Operator::Average) & red_op.divisor.is_power_of_two();
        let scale = if is_exact { 1f32.over_power_of_two(red_op.divisor.trailing_zeros()) } else { 0.0 };
        let scale = if red_op.operator == Operator::Sum { 1.0 } else { scale };
        let bits = if Operator::Sum.is_float_sum(red_op.data_type) { scale.to_bits() } else { 0 };
        Reducer { thread, red_op, scale: f32::from_bits(arch::pinned(bits.into()) as u32) }
    }

    /// Reduces `N` words of each rank.
    ///
    /// # Safety
    /// There are at most `WIDTH` ranks. If the call has factors, the block has received them.
    #[inline(always)]
    pub(crate) unsafe fn reduce<const WIDTH: usize, const N: usize>(self, words: [[u64; N]; WIDTH]) -> [u64; N] {
        let (mut results, are_in_range) = match self.red_op.data_type {
            DataType::F32 => self.scaled_sums::<F32, WIDTH, N>(&words),
            DataType::F16 => self.scaled_sums::<F16, WIDTH, N>(&words),
            _ => self.scaled_sums::<Bf16, WIDTH, N>(&words),
        };
        // A sum may overflow, and an average may not.
        if (self.scale != 1.0) & !((self.scale != 0.0) & are_in_range) {
            unroll!(for word in N => {
                let pair = |first: usize| (words[first % WIDTH][word], words[(first + 1) % WIDTH][word]);
                results[word] = reduce_any::<WIDTH>(self.thread, self.red_op, pair(0), pair(2), pair(4), pair(6));
            });
        }
        results
    }

    /// Also tells whether all are in range.
    #[inline(always)]
    fn scaled_sums<T: Number<Wide = f32>, const WIDTH: usize, const N: usize>(
        self,
        words: &[[u64; N]; WIDTH],
    ) -> ([u64; N], bool) {
        let (mut results, mut are_in_range) = (words[0], true);
        unroll!(for word in N => {
            let mut sums = sum::<T, WIDTH>(|rank| words[rank][word]);
            sums.change(|sum| sum * self.scale);
            are_in_range &= sums.are_in_range();
            results[word] = sums.words()[0];
        });
        (results, are_in_range)
    }
}

#[inline(always)]
fn sum<T: Number, const WIDTH: usize>(word_of: impl Fn(usize) -> u64) -> Values<T, 1> {
    let mut sums = Values::of([word_of(0)]);
    unroll!(for rank in WIDTH => {
        if rank > 0 {
            sums.merge([word_of(rank)], Arithmetic::plus);
        }
    });
    sums
}

type Pair = (u64, u64);

/// Its words come in pairs, as anything larger would be passed in local memory.
#[inline(never)]
unsafe fn reduce_any<const WIDTH: usize>(thread: Thread, red_op: RedOp, a: Pair, b: Pair, c: Pair, d: Pair) -> u64 {
    let words = [a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1];
    for_number!(red_op.data_type, reduce_as::<WIDTH>(thread, red_op, words))
}

#[inline(always)]
unsafe fn reduce_as<T: Number, const WIDTH: usize>(thread: Thread, red_op: RedOp, words: [u64; 8]) -> u64 {
    // Registers have no index.
    let mut word_of = |source: u32| {
        let mut chosen = words[0];
        unroll!(for rank in WIDTH => { chosen = if rank as u32 == source { words[rank] } else { chosen } });
        [chosen]
    };
    combine::<T, 1>(thread, red_op, red_op.divisor.into(), &mut word_of)[0]
}
