// SPDX-License-Identifier: Apache-2.0
//! The element types, by the names that users' kernels give them.

use crate::abi::DataType;
use crate::reduce::{Bf16, Float, Fp8, Number, F16, F32};

pub trait Sealed {
    type Number: Number;
    const DATA_TYPE: DataType;
}

/// A type that can be reduced: `i8`, `u8`, `i32`, `u32`, `i64`, `u64`, `f32`, `f64`, or one that [`F16`], [`Bf16`],
/// [`F8E4M3`] or [`F8E5M2`] names.
pub trait Element: Sealed {}

/// Names the 8-bit float with four bits of exponent as an [`Element`].
#[derive(Clone, Copy, Debug)]
pub struct F8E4M3;

/// Names the 8-bit float with five bits of exponent as an [`Element`].
#[derive(Clone, Copy, Debug)]
pub struct F8E5M2;

macro_rules! elements {
    ($($type:ty, $data_type:ident, $number:ty;)*) => {$(
        impl Sealed for $type {
            type Number = $number;
            const DATA_TYPE: DataType = DataType::$data_type;
        }

        impl Element for $type {}
    )*};
}

elements! {
    i8, I8, i8;
    u8, U8, u8;
    i32, I32, i32;
    u32, U32, u32;
    i64, I64, i64;
    u64, U64, u64;
    f32, F32, F32;
    f64, F64, f64;
    F16, F16, F16;
    Bf16, Bf16, Bf16;
    F8E4M3, F8E4M3, Fp8<3>;
    F8E5M2, F8E5M2, Fp8<2>;
}

macro_rules! four_to_a_word {
    ($($type:ident)*) => {$(
        impl $type {
            /// The four elements in eight bytes of memory.
            #[inline(always)]
            pub fn unpack(word: u64) -> [f32; 4] {
                <$type as Float>::widen(word)
            }

            /// The reverse, which rounds to nearest, ties to even.
            #[inline(always)]
            pub fn pack(values: [f32; 4]) -> u64 {
                <$type as Float>::narrow(values)
            }
        }
    )*};
}

four_to_a_word!(F16 Bf16);
