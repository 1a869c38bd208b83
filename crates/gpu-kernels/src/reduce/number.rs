// SPDX-License-Identifier: Apache-2.0
//! The element types, and how each is widened for arithmetic and narrowed again.

use super::element::{Bf16, Float, F16, F32};
use super::{Arithmetic, Fp8};
use crate::arch::{join, split, unroll};

/// A value for each element of a word. Those past the word's end mean nothing, and are never computed.
pub(crate) type Lanes<V> = [V; 8];

/// The lanes of a word of `T`s that have these values.
#[inline(always)]
pub(crate) fn lanes<T: Number + ?Sized, V: Copy>(value: impl Fn(usize) -> V) -> Lanes<V> {
    let mut values = [value(0); 8];
    unroll!(for lane in T::PER_WORD => { values[lane] = value(lane) });
    values
}

/// The word that holds these elements.
#[inline(always)]
pub(crate) fn word_of<T: Number + ?Sized>(elements: Lanes<u64>) -> u64 {
    if T::BYTES == 8 {
        return elements[0];
    }
    let mut halves = [0; 2];
    unroll!(for lane in T::PER_WORD => {
        let (at, mask) = (lane * T::BYTES as usize, u32::MAX.wrapping_shr(32u32.wrapping_sub(8 * T::BYTES)));
        halves[at / 4 % 2] |= (elements[lane] as u32 & mask) << (at % 4 * 8);
    });
    join(halves[0], halves[1])
}

/// An element type. A single element travels in the low bytes of a word.
pub trait Number {
    const BYTES: u32;
    const PER_WORD: usize = 8 / Self::BYTES as usize;
    /// What its arithmetic is done in.
    type Wide: Arithmetic;

    fn widen(bits: u64) -> Self::Wide;
    fn narrow(value: Self::Wide) -> u64;

    /// Widens all of a word's elements.
    #[inline(always)]
    fn unpack(word: u64) -> Lanes<Self::Wide> {
        let halves = split(word);
        lanes::<Self, _>(|lane| {
            let at = lane * Self::BYTES as usize;
            Self::widen(if Self::BYTES == 8 { word } else { (halves[at / 4 % 2] >> (at % 4 * 8)).into() })
        })
    }

    /// Narrows them.
    #[inline(always)]
    fn pack(values: Lanes<Self::Wide>) -> u64 {
        word_of::<Self>(lanes::<Self, _>(|lane| Self::narrow(values[lane])))
    }

    /// A sum over `count`, which is from 1 to 2^14.
    #[inline(always)]
    fn divided(sum: Self::Wide, count: u32) -> Self::Wide {
        sum.over(count)
    }

    /// Whether an average can be narrowed as it is. If not, its sum may have overflowed, or rounding may make it infinite.
    #[inline(always)]
    fn is_in_range(_average: Self::Wide) -> bool {
        true
    }
}

/// Calls a function that is generic over a [`Number`], and perhaps more, with the one that a `DataType` names.
macro_rules! for_number {
    ($data_type:expr, $function:ident $(::<$($more:tt),*>)? ($($argument:expr),*)) => {{
        use $crate::abi::DataType;
        use $crate::reduce::{Bf16, Fp8, F16, F32};
        match $data_type {
            DataType::Bf16 => $function::<Bf16 $($(, $more)*)?>($($argument),*),
            DataType::F32 => $function::<F32 $($(, $more)*)?>($($argument),*),
            DataType::F16 => $function::<F16 $($(, $more)*)?>($($argument),*),
            DataType::F64 => $function::<f64 $($(, $more)*)?>($($argument),*),
            DataType::F8E4M3 => $function::<Fp8<3> $($(, $more)*)?>($($argument),*),
            DataType::F8E5M2 => $function::<Fp8<2> $($(, $more)*)?>($($argument),*),
            DataType::I8 => $function::<i8 $($(, $more)*)?>($($argument),*),
            DataType::U8 => $function::<u8 $($(, $more)*)?>($($argument),*),
            DataType::I32 => $function::<i32 $($(, $more)*)?>($($argument),*),
            DataType::U32 => $function::<u32 $($(, $more)*)?>($($argument),*),
            DataType::I64 => $function::<i64 $($(, $more)*)?>($($argument),*),
            DataType::U64 => $function::<u64 $($(, $more)*)?>($($argument),*),
        }
    }};
}

pub(crate) use for_number;

macro_rules! integer_elements {
    ($($type:ident in $wide:ident;)*) => {$(
        impl Number for $type {
            const BYTES: u32 = $type::BITS / 8;
            type Wide = $wide;

            #[inline(always)]
            fn widen(bits: u64) -> $wide {
                (bits as $type).into()
            }

            #[inline(always)]
            fn narrow(value: $wide) -> u64 {
                value as u64
            }

            #[inline(always)]
            fn divided(sum: $wide, count: u32) -> $wide {
                let sum = $wide::from(sum as $type);
                if Self::BYTES > 1 {
                    return sum.over(count);
                }
                // Its error is below 1 / `count` for any byte, and a word's elements share it.
                let reciprocal = (1u32 << 24).checked_div(count.max(1)).unwrap_or(0) + 1;
                let quotient = ((sum.abs_diff(0) as u32 * reciprocal) >> 24) as $wide;
                if sum > 0 { quotient } else { quotient.wrapping_neg() }
            }
        }
    )*};
}

// A GPU has no narrower registers.
integer_elements! { i8 in i32; u8 in u32; i32 in i32; u32 in u32; i64 in i64; u64 in u64; }

macro_rules! specialised_floats {
    ($($type:ty, largest $bits:literal;)*) => {$(
        impl Number for $type {
            const BYTES: u32 = <$type as Float>::BYTES as u32;
            type Wide = f32;

            #[inline(always)]
            fn widen(bits: u64) -> f32 {
                <$type as Float>::widen(bits)[0]
            }

            #[inline(always)]
            fn narrow(value: f32) -> u64 {
                <$type as Float>::narrow([value, 0.0, 0.0, 0.0])
            }

            #[inline(always)]
            fn unpack(word: u64) -> Lanes<f32> {
                let [a, b, c, d] = <$type as Float>::widen(word);
                [a, b, c, d, 0.0, 0.0, 0.0, 0.0]
            }

            #[inline(always)]
            fn pack([a, b, c, d, ..]: Lanes<f32>) -> u64 {
                <$type as Float>::narrow([a, b, c, d])
            }

            #[inline(always)]
            fn is_in_range(average: f32) -> bool {
                average.to_bits() << 1 <= $bits << 1
            }
        }
    )*};
}

specialised_floats! {
    F32, largest 0x7f7f_ffff_u32;
    F16, largest 0x477f_e000_u32;
    Bf16, largest 0x7f7f_0000_u32;
}

/// No sum of these overflows an `f32`, and narrowing saturates, so every average is in range.
impl<const MANTISSA: u32> Number for Fp8<MANTISSA> {
    const BYTES: u32 = 1;
    type Wide = f32;

    #[inline(always)]
    fn widen(bits: u64) -> f32 {
        Self::widen_pair(bits as u32 & 0xff)[0]
    }

    #[inline(always)]
    fn narrow(value: f32) -> u64 {
        Self::narrow_pair(value, 0.0).into()
    }

    #[inline(always)]
    fn unpack(word: u64) -> Lanes<f32> {
        let [low, high] = split(word);
        let ([a, b], [c, d]) = (Self::widen_pair(low & 0xffff), Self::widen_pair(low >> 16));
        let ([e, f], [g, h]) = (Self::widen_pair(high & 0xffff), Self::widen_pair(high >> 16));
        [a, b, c, d, e, f, g, h]
    }

    #[inline(always)]
    fn pack([a, b, c, d, e, f, g, h]: Lanes<f32>) -> u64 {
        let pair = Self::narrow_pair;
        join(pair(a, b) | pair(c, d) << 16, pair(e, f) | pair(g, h) << 16)
    }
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

    #[inline(always)]
    fn is_in_range(average: f64) -> bool {
        Arithmetic::is_finite(average)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_of_bytes_is_wrapped_and_divided_toward_zero_by_any_number_of_ranks() {
        for count in 1..=1 << 14 {
            for sum in 256..512 {
                assert_eq!(u8::divided(sum, count), u32::from(sum as u8) / count);
                assert_eq!(i8::divided(sum as i32, count), i32::from(sum as i8) / count as i32);
            }
        }
    }
}
