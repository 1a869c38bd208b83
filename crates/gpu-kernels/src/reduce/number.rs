// SPDX-License-Identifier: Apache-2.0
//! Arithmetic on single elements, for every type.

use super::element::{Bf16, Float, F16, F32};
use super::Fp8;

/// An element type. Its elements travel in the low bytes of a word.
pub trait Number {
    const BYTES: u32;
    /// What its arithmetic is done in.
    type Wide: Arithmetic;

    fn widen(bits: u64) -> Self::Wide;
    fn narrow(value: Self::Wide) -> u64;
}

pub trait Arithmetic: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// `count` is not zero.
    fn over(self, count: u32) -> Self;
    /// The greater of the two if `greater`, or else the lesser.
    fn extreme(self, other: Self, greater: bool) -> Self;
    /// A float times 2^`exponent`, which is from -126 to 127. An integer stays as it is, since its sums wrap.
    fn shifted(self, exponent: i32) -> Self;
    fn is_finite(self) -> bool;
}

macro_rules! integers {
    ($($type:ident $unsigned:ident;)*) => {$(
        impl Number for $type {
            const BYTES: u32 = $type::BITS / 8;
            type Wide = $type;

            #[inline(always)]
            fn widen(bits: u64) -> $type {
                bits as $type
            }

            #[inline(always)]
            fn narrow(value: $type) -> u64 {
                value as u64
            }
        }

        impl Arithmetic for $type {
            #[inline(always)]
            fn plus(self, other: $type) -> $type {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: $type) -> $type {
                self.wrapping_mul(other)
            }

            /// Toward zero. Dividing the magnitude leaves no case in which it could trap.
            #[inline(always)]
            fn over(self, count: u32) -> $type {
                let quotient = <$unsigned>::from(self.abs_diff(0)).checked_div(count.into()).unwrap_or(0) as $type;
                if self > 0 { quotient } else { quotient.wrapping_neg() }
            }

            #[inline(always)]
            fn extreme(self, other: $type, greater: bool) -> $type {
                if (other > self) == greater { other } else { self }
            }

            #[inline(always)]
            fn shifted(self, _: i32) -> $type {
                self
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                true
            }
        }
    )*};
}

integers! { i8 u32; u8 u32; i32 u32; u32 u32; i64 u64; u64 u64; }

macro_rules! floats {
    ($($type:ident)*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn plus(self, other: $type) -> $type {
                self + other
            }

            #[inline(always)]
            fn times(self, other: $type) -> $type {
                self * other
            }

            #[inline(always)]
            fn over(self, count: u32) -> $type {
                self / count as $type
            }

            /// NaN wins, and -0 is below +0.
            #[inline(always)]
            fn extreme(self, other: $type, greater: bool) -> $type {
                let is_greater = (other > self) | (other == self) & (other.to_bits() < self.to_bits());
                if other.is_nan() | !self.is_nan() & (is_greater == greater) { other } else { self }
            }

            #[inline(always)]
            fn shifted(self, exponent: i32) -> $type {
                self * $type::from(f32::from_bits(((127 + exponent) as u32) << 23))
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                (self > $type::NEG_INFINITY) & (self < $type::INFINITY)
            }
        }
    )*};
}

floats!(f32 f64);

macro_rules! held_in_f32 {
    ($($type:ty, $bytes:literal, $widen:expr, $narrow:expr;)*) => {$(
        impl Number for $type {
            const BYTES: u32 = $bytes;
            type Wide = f32;

            #[inline(always)]
            fn widen(bits: u64) -> f32 {
                $widen(bits)
            }

            #[inline(always)]
            fn narrow(value: f32) -> u64 {
                $narrow(value)
            }
        }
    )*};
}

held_in_f32! {
    F32, 4, first_of::<F32>, alone::<F32>;
    F16, 2, first_of::<F16>, alone::<F16>;
    Bf16, 2, first_of::<Bf16>, alone::<Bf16>;
    Fp8<3>, 1, |bits| Fp8::<3>::widen(bits as u8), |value| u64::from(Fp8::<3>::narrow(value));
    Fp8<2>, 1, |bits| Fp8::<2>::widen(bits as u8), |value| u64::from(Fp8::<2>::narrow(value));
}

#[inline(always)]
fn first_of<T: Float>(word: u64) -> f32 {
    T::widen(word)[0]
}

#[inline(always)]
fn alone<T: Float>(value: f32) -> u64 {
    T::narrow([value, 0.0, 0.0, 0.0])
}

impl Number for f64 {
    const BYTES: u32 = 8;
    type Wide = f64;

    #[inline(always)]
    fn widen(bits: u64) -> f64 {
        f64::from_bits(bits)
    }

    #[inline(always)]
    fn narrow(value: f64) -> u64 {
        value.to_bits()
    }
}
