// SPDX-License-Identifier: Apache-2.0
//! The element types, with conversions and arithmetic that owe nothing to quoit's.

use std::sync::LazyLock;

use quoit::{DataType, Element, F8E4M3, F8E5M2, bf16, f16};

pub const TYPES: [DataType; 12] = {
    use DataType::*;
    [I8, U8, I32, U32, I64, U64, F16, Bf16, F32, F64, F8E4M3, F8E5M2]
};

/// Calls a function that is generic over [`Number`] with the type that a [`DataType`] names.
#[macro_export]
macro_rules! with_type {
    ($data_type:expr, $function:ident $arguments:tt) => {
        match $data_type {
            quoit::DataType::I8 => $function::<i8> $arguments,
            quoit::DataType::U8 => $function::<u8> $arguments,
            quoit::DataType::I32 => $function::<i32> $arguments,
            quoit::DataType::U32 => $function::<u32> $arguments,
            quoit::DataType::I64 => $function::<i64> $arguments,
            quoit::DataType::U64 => $function::<u64> $arguments,
            quoit::DataType::F16 => $function::<quoit::f16> $arguments,
            quoit::DataType::Bf16 => $function::<quoit::bf16> $arguments,
            quoit::DataType::F32 => $function::<f32> $arguments,
            quoit::DataType::F64 => $function::<f64> $arguments,
            quoit::DataType::F8E4M3 => $function::<quoit::F8E4M3> $arguments,
            quoit::DataType::F8E5M2 => $function::<quoit::F8E5M2> $arguments,
            other => panic!("no reference for {other}"),
        }
    };
}

pub trait Number: Element {
    type Wide: Wide;
    /// `None` for an integer.
    const FRACTION_BITS: Option<u32>;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;

    fn near(value: f64) -> Self {
        Self::narrow(Wide::near(value))
    }

    fn with_bits(bits: u64) -> Self {
        bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<Self>()])
    }

    fn bits(self) -> u64 {
        bytemuck::bytes_of(&self).iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// The same for every NaN, since a reduction promises no payload.
    fn bits_but_for_payload(self) -> u64 {
        if self.widen().is_nan() { u64::MAX } else { self.bits() }
    }
}

/// What a type is held in while it is reduced.
pub trait Wide: Copy {
    fn near(value: f64) -> Self;
    fn is_nan(self) -> bool;
    fn is_finite(self) -> bool;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, ranks: usize) -> Self;
    fn is_below(self, other: Self) -> bool;
}

impl Wide for i128 {
    fn near(value: f64) -> i128 {
        value as i128
    }

    fn is_nan(self) -> bool {
        false
    }

    fn is_finite(self) -> bool {
        true
    }

    fn plus(self, other: i128) -> i128 {
        self.wrapping_add(other)
    }

    fn times(self, other: i128) -> i128 {
        self.wrapping_mul(other)
    }

    fn over(self, ranks: usize) -> i128 {
        self / ranks as i128
    }

    fn is_below(self, other: i128) -> bool {
        self < other
    }
}

macro_rules! wide_floats {
    ($($type:ident)*) => {$(
        impl Wide for $type {
            fn near(value: f64) -> $type {
                value as $type
            }

            fn is_nan(self) -> bool {
                $type::is_nan(self)
            }

            fn is_finite(self) -> bool {
                $type::is_finite(self)
            }

            fn plus(self, other: $type) -> $type {
                self + other
            }

            fn times(self, other: $type) -> $type {
                self * other
            }

            fn over(self, ranks: usize) -> $type {
                self / ranks as $type
            }

            /// This order puts -0 below +0.
            fn is_below(self, other: $type) -> bool {
                self.total_cmp(&other).is_lt()
            }
        }
    )*};
}

wide_floats!(f32 f64);

macro_rules! numbers {
    ($($type:ident in $wide:ident: $fraction_bits:expr, $widen:expr, $narrow:expr;)*) => {$(
        impl Number for $type {
            type Wide = $wide;
            const FRACTION_BITS: Option<u32> = $fraction_bits;

            fn widen(self) -> $wide {
                let widen: fn($type) -> $wide = $widen;
                widen(self)
            }

            fn narrow(wide: $wide) -> $type {
                let narrow: fn($wide) -> $type = $narrow;
                narrow(wide)
            }
        }
    )*};
}

numbers! {
    i8 in i128: None, i128::from, |wide| wide as i8;
    u8 in i128: None, i128::from, |wide| wide as u8;
    i32 in i128: None, i128::from, |wide| wide as i32;
    u32 in i128: None, i128::from, |wide| wide as u32;
    i64 in i128: None, i128::from, |wide| wide as i64;
    u64 in i128: None, i128::from, |wide| wide as u64;
    f16 in f32: Some(10), f16::to_f32, f16::from_f32;
    bf16 in f32: Some(7), bf16::to_f32, bf16::from_f32;
    f32 in f32: Some(23), |value| value, |wide| wide;
    f64 in f64: Some(52), |value| value, |wide| wide;
    F8E4M3 in f32: Some(3), |value| E4M3.value(value.to_bits()), |wide| F8E4M3::from_bits(E4M3.nearest(wide));
    F8E5M2 in f32: Some(2), |value| E5M2.value(value.to_bits()), |wide| F8E5M2::from_bits(E5M2.nearest(wide));
}

static E4M3: LazyLock<Fp8> = LazyLock::new(|| Fp8::new(3, 0x7e, None));
static E5M2: LazyLock<Fp8> = LazyLock::new(|| Fp8::new(2, 0x7b, Some(0x7c)));

/// An 8-bit float, as the list of its values.
struct Fp8 {
    /// The finite magnitudes, which rise with their codes.
    finite: Vec<f32>,
    infinity: Option<u8>,
}

impl Fp8 {
    const SIGN: u8 = 0x80;
    const NAN: u8 = 0x7f;

    fn new(fraction_bits: i32, largest: i32, infinity: Option<u8>) -> Fp8 {
        let bias = (1 << (6 - fraction_bits)) - 1;
        let magnitude = |code: i32| {
            let (exponent, fraction) = (code >> fraction_bits, code % (1 << fraction_bits));
            let significand = fraction + (exponent.min(1) << fraction_bits);
            significand as f32 * 2f32.powi(exponent.max(1) - bias - fraction_bits)
        };
        Fp8 { finite: (0..=largest).map(magnitude).collect(), infinity }
    }

    fn value(&self, bits: u8) -> f32 {
        let code = bits & !Fp8::SIGN;
        let special = if Some(code) == self.infinity { f32::INFINITY } else { f32::NAN };
        let magnitude = self.finite.get(usize::from(code)).copied().unwrap_or(special);
        if code == bits { magnitude } else { -magnitude }
    }

    /// Ties go to the even code, and what is too large to the largest.
    fn nearest(&self, value: f32) -> u8 {
        let (magnitude, sign) = (value.abs(), if value.is_sign_negative() { Fp8::SIGN } else { 0 });
        match self.infinity {
            _ if value.is_nan() => return Fp8::NAN,
            Some(code) if value.is_infinite() => return sign | code,
            _ => {}
        }
        let below = self.finite.partition_point(|&finite| finite <= magnitude) - 1;
        let middle = self.finite.get(below + 1).map(|above| (self.finite[below] + above) / 2.0);
        let rounds_up = middle.is_some_and(|middle| magnitude > middle || magnitude == middle && below % 2 == 1);
        sign | (below as u8 + u8::from(rounds_up))
    }
}
