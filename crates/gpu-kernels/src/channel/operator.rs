// SPDX-License-Identifier: Apache-2.0
//! Operators, and how any of them combines words of any type.

use super::Places;
use crate::arch;
use crate::reduce::{lanes, word_of, Arithmetic, Lanes, Number, Reduction, Total};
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
    /// The sum, after each source is multiplied by an element: each local peer's own in a window, or one for all.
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
    /// # Safety
    /// The operator's factors can be read, for so many sources, while this is used.
    #[inline(always)]
    pub(crate) unsafe fn new(op: Op, sources: u32) -> Self {
        Elementwise { op, sources, number: PhantomData }
    }

    #[inline(always)]
    fn terms(self, source: u32, word: u64) -> Lanes<T::Wide> {
        let values = T::unpack(word);
        match self.op {
            Op::PreMulSum(factors) => {
                // SAFETY: `new` was promised the factors.
                let factor = T::widen(unsafe { arch::load(factors.address(source), T::BYTES.into()) });
                lanes::<T, _>(|index| values[index].times(factor))
            }
            _ => values,
        }
    }
}

impl<T: Number> Reduction for Elementwise<T> {
    /// Every operator but the average uses only each total's plain value.
    type Wide = Lanes<Total<T::Wide>>;
    const ELEMENT: u64 = T::BYTES as u64;

    #[inline(always)]
    fn widen(self, word: u64) -> Self::Wide {
        let terms = self.terms(0, word);
        lanes::<T, _>(|index| Total::of(terms[index], 0))
    }

    #[inline(always)]
    fn fold(self, so_far: Self::Wide, source: u32, word: u64) -> Self::Wide {
        let terms = self.terms(source, word);
        let is_max = matches!(self.op, Op::Max);
        match self.op {
            Op::Average => lanes::<T, _>(|index| so_far[index].plus(Total::of(terms[index], 0))),
            Op::Sum | Op::PreMulSum(_) => lanes::<T, _>(|index| so_far[index].map(|sum| sum.plus(terms[index]))),
            Op::Product => lanes::<T, _>(|index| so_far[index].map(|product| product.times(terms[index]))),
            Op::Min | Op::Max => {
                lanes::<T, _>(|index| so_far[index].map(|extreme| extreme.extreme(terms[index], is_max)))
            }
        }
    }

    #[inline(always)]
    fn narrow(self, results: Self::Wide) -> u64 {
        let elements = match self.op {
            Op::Average => lanes::<T, _>(|index| results[index].share::<T>(self.sources, 0)),
            _ => lanes::<T, _>(|index| T::narrow(results[index].plain)),
        };
        word_of::<T>(elements)
    }
}
