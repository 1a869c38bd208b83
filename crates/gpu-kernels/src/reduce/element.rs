// SPDX-License-Identifier: Apache-2.0
//! Arithmetic on words, eight bytes of elements at a time, for sums of the specialised types and for copies.

use crate::arch::{join, narrow_bf16_pair, narrow_f16_pair, split, widen_f16_pair};

/// Combines words from several ranks, element by element.
pub(crate) trait Reduction: Copy {
    /// A word's elements while they are being combined.
    type Wide: Copy;
    /// The size of an element.
    const ELEMENT: u64;

    /// Takes the first source's word.
    fn widen(self, word: u64) -> Self::Wide;
    fn fold(self, so_far: Self::Wide, source: u32, word: u64) -> Self::Wide;
    fn narrow(self, result: Self::Wide) -> u64;
}

/// Calls a function with the sum of a specialised type, ahead of its other arguments.
macro_rules! for_reduction {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::abi::DataType;
        use $crate::reduce::{Bf16, Sum, F16, F32};
        match $data_type {
            DataType::F32 => $function(Sum(F32), $($argument),*),
            DataType::F16 => $function(Sum(F16), $($argument),*),
            _ => $function(Sum(Bf16), $($argument),*),
        }
    }};
}

pub(crate) use for_reduction;

/// A floating-point type whose arithmetic is done in `f32`.
pub(crate) trait Float: Copy {
    const BYTES: u64;

    /// A word's elements. Those past its end are zero.
    fn widen(word: u64) -> [f32; 4];
    /// Rounds to nearest, ties to even.
    fn narrow(values: [f32; 4]) -> u64;
}

#[derive(Clone, Copy)]
pub struct F32;

/// Names IEEE 754's half precision as an [`Element`](crate::Element).
#[derive(Clone, Copy, Debug)]
pub struct F16;

/// Names bfloat16 as an [`Element`](crate::Element).
#[derive(Clone, Copy, Debug)]
pub struct Bf16;

impl Float for F32 {
    const BYTES: u64 = 4;

    #[inline(always)]
    fn widen(word: u64) -> [f32; 4] {
        let [low, high] = split(word);
        [f32::from_bits(low), f32::from_bits(high), 0.0, 0.0]
    }

    #[inline(always)]
    fn narrow(values: [f32; 4]) -> u64 {
        join(values[0].to_bits(), values[1].to_bits())
    }
}

impl Float for F16 {
    const BYTES: u64 = 2;

    #[inline(always)]
    fn widen(word: u64) -> [f32; 4] {
        let [low, high] = split(word);
        let ([a, b], [c, d]) = (widen_f16_pair(low), widen_f16_pair(high));
        [a, b, c, d]
    }

    #[inline(always)]
    fn narrow([a, b, c, d]: [f32; 4]) -> u64 {
        join(narrow_f16_pair(a, b), narrow_f16_pair(c, d))
    }
}

impl Float for Bf16 {
    const BYTES: u64 = 2;

    #[inline(always)]
    fn widen(word: u64) -> [f32; 4] {
        let ([low, high], float) = (split(word), f32::from_bits);
        [float(low << 16), float(low & 0xffff_0000), float(high << 16), float(high & 0xffff_0000)]
    }

    #[inline(always)]
    fn narrow([a, b, c, d]: [f32; 4]) -> u64 {
        join(narrow_bf16_pair(a, b), narrow_bf16_pair(c, d))
    }
}

/// Adds in `f32`, and rounds to `T` once.
#[derive(Clone, Copy)]
pub(crate) struct Sum<T>(pub(crate) T);

impl<T: Float> Reduction for Sum<T> {
    type Wide = [f32; 4];
    const ELEMENT: u64 = T::BYTES;

    #[inline(always)]
    fn widen(self, word: u64) -> [f32; 4] {
        T::widen(word)
    }

    #[inline(always)]
    fn fold(self, sum: [f32; 4], _: u32, word: u64) -> [f32; 4] {
        let term = T::widen(word);
        [sum[0] + term[0], sum[1] + term[1], sum[2] + term[2], sum[3] + term[3]]
    }

    #[inline(always)]
    fn narrow(self, sum: [f32; 4]) -> u64 {
        T::narrow(sum)
    }
}

/// Keeps every bit of the first word, for moving elements of `BYTES` bytes.
#[derive(Clone, Copy)]
pub(crate) struct First<const BYTES: u64>;

impl<const BYTES: u64> Reduction for First<BYTES> {
    type Wide = u64;
    const ELEMENT: u64 = BYTES;

    #[inline(always)]
    fn widen(self, word: u64) -> u64 {
        word
    }

    #[inline(always)]
    fn fold(self, first: u64, _: u32, _: u64) -> u64 {
        first
    }

    #[inline(always)]
    fn narrow(self, first: u64) -> u64 {
        first
    }
}
