// SPDX-License-Identifier: Apache-2.0
//! Operators, and how any of them combines words of any type.

use super::Places;
use crate::arch::{self, unroll};
use crate::reduce::{Arithmetic, Number, Reduction, Total};
use core::marker::PhantomData;

/// How [`Context::reduce`](crate::Context::reduce) combines elements. The numerics are those of the collectives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Op {
    /// The sum. Integers wrap.
    Sum,
    /// The product. Integers wrap.
    Product,
    /// The least. NaN wins, and -0 is below +0.
    Min,
    /// The greatest, likewise.
    Max,
    /// The sum divided by the number of sources; for integers, toward zero.
    Average,
    /// The sum, after each source is multiplied by an element: each mate's own in a window, or one for all.
    PreMulSum(Places),
}

/// Applies an operator to each element of a word in turn.
pub(crate) struct Elementwise<T> {
    op: Op,
    sources: u32,
    number: PhantomData<T>,
}

impl<T> Clone for Elementwise<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Elementwise<T> {}

impl<T: Number> Elementwise<T> {
    const PER_WORD: usize = 8 / T::BYTES as usize;
    const BITS: u32 = 8 * T::BYTES;

    /// # Safety
    /// The operator's factors can be read, for so many sources, while this is used.
    #[inline(always)]
    pub(crate) unsafe fn new(op: Op, sources: u32) -> Self {
        Elementwise { op, sources, number: PhantomData }
    }

    #[inline(always)]
    fn each<V: Copy>(value: impl Fn(usize) -> V) -> [V; 8] {
        let mut values = [value(0); 8];
        unroll!(for index in Self::PER_WORD => { values[index] = value(index) });
        values
    }

    #[inline(always)]
    fn terms(self, source: u32, word: u64) -> [T::Wide; 8] {
        let values = Self::each(|index| T::widen(word.wrapping_shr(index as u32 * Self::BITS)));
        match self.op {
            Op::PreMulSum(factors) => {
                // SAFETY: `new` was promised the factors.
                let factor = T::widen(unsafe { arch::load(factors.address(source), T::BYTES.into()) });
                Self::each(|index| values[index].times(factor))
            }
            _ => values,
        }
    }
}

impl<T: Number> Reduction for Elementwise<T> {
    /// Every operator but the average uses only each total's plain value.
    type Wide = [Total<T::Wide>; 8];
    const ELEMENT: u64 = T::BYTES as u64;

    #[inline(always)]
    fn widen(self, word: u64) -> Self::Wide {
        let terms = self.terms(0, word);
        Self::each(|index| Total::of(terms[index], 0))
    }

    #[inline(always)]
    fn fold(self, so_far: Self::Wide, source: u32, word: u64) -> Self::Wide {
        let terms = self.terms(source, word);
        let is_max = matches!(self.op, Op::Max);
        match self.op {
            Op::Average => Self::each(|index| so_far[index].plus(Total::of(terms[index], 0))),
            Op::Sum | Op::PreMulSum(_) => Self::each(|index| so_far[index].map(|sum| sum.plus(terms[index]))),
            Op::Product => Self::each(|index| so_far[index].map(|product| product.times(terms[index]))),
            Op::Min | Op::Max => Self::each(|index| so_far[index].map(|extreme| extreme.extreme(terms[index], is_max))),
        }
    }

    #[inline(always)]
    fn narrow(self, results: Self::Wide) -> u64 {
        let elements = match self.op {
            Op::Average => Self::each(|index| results[index].share::<T>(self.sources, 0)),
            _ => Self::each(|index| T::narrow(results[index].plain)),
        };
        let mut word = 0;
        unroll!(for index in Self::PER_WORD => {
            word |= (elements[index] & u64::MAX >> (64 - Self::BITS)).wrapping_shl(index as u32 * Self::BITS);
        });
        word
    }
}
