// SPDX-License-Identifier: Apache-2.0
//! All that differs from one element type to another.

use std::ffi::c_int;
use std::ops::Range;

use anyhow::{Result, bail};
use quoit::{DataType, F8E4M3, F8E5M2, Scalar, bf16, f16};

/// Gives a small whole number as a scalar of one type.
type MakeScalar = fn(u8) -> Scalar;

#[derive(Clone, Copy)]
pub(super) struct Element {
    pub(super) data_type: DataType,
    pub(super) nccl_code: c_int,
    pub(super) kind: Kind,
    pub(super) scalar: MakeScalar,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Integer {
        signed: bool,
    },
    Float {
        /// The type holds every whole number of up to this magnitude.
        exact_up_to: i64,
        /// The bits of the nearest value, by way of f32 for the narrow types, as in the library.
        encode: fn(f64) -> u64,
    },
}

macro_rules! integer {
    ($type:ty) => {
        (Kind::Integer { signed: <$type>::MIN != 0 }, |value| Scalar::new(value as $type))
    };
}

macro_rules! float {
    ($digits:expr, $convert:expr) => {
        (Kind::Float { exact_up_to: 1 << $digits, encode: |value| $convert(value).to_bits().into() }, |value| {
            Scalar::new($convert(f64::from(value)))
        })
    };
}

impl Element {
    /// In nccl-tests' order.
    pub(super) const TYPES: [DataType; 12] = {
        use DataType::*;
        [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2]
    };

    pub(super) fn of(data_type: DataType) -> Result<Element> {
        let (nccl_code, (kind, scalar)): (_, (_, MakeScalar)) = match data_type {
            DataType::I8 => (0, integer!(i8)),
            DataType::U8 => (1, integer!(u8)),
            DataType::I32 => (2, integer!(i32)),
            DataType::U32 => (3, integer!(u32)),
            DataType::I64 => (4, integer!(i64)),
            DataType::U64 => (5, integer!(u64)),
            DataType::F16 => (6, float!(f16::MANTISSA_DIGITS, |value| f16::from_f32(value as f32))),
            DataType::F32 => (7, float!(f32::MANTISSA_DIGITS, |value| value as f32)),
            DataType::F64 => (8, float!(f64::MANTISSA_DIGITS, |value: f64| value)),
            DataType::Bf16 => (9, float!(bf16::MANTISSA_DIGITS, |value| bf16::from_f32(value as f32))),
            DataType::F8E4M3 => (10, float!(4, |value| F8E4M3::from_f32(value as f32))),
            DataType::F8E5M2 => (11, float!(3, |value| F8E5M2::from_f32(value as f32))),
            _ => bail!("quoit perf cannot verify {data_type}"),
        };
        Ok(Element { data_type, nccl_code, kind, scalar })
    }

    pub(super) fn size(self) -> usize {
        self.data_type.size()
    }

    pub(super) fn bytes(self, elements: Range<usize>) -> Range<usize> {
        elements.start * self.size()..elements.end * self.size()
    }

    /// The bits of a small whole number.
    pub(super) fn encode(self, value: u8) -> u64 {
        match self.kind {
            Kind::Integer { .. } => value.into(),
            Kind::Float { encode, .. } => encode(value.into()),
        }
    }
}
