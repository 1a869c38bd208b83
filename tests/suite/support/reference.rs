// SPDX-License-Identifier: Apache-2.0
//! What a reduction should give, worked out one element at a time with none of quoit's code.

use std::fmt::Debug;

use quoit::{Element, bf16, f16};
use rand::RngExt;
use rand::rngs::SmallRng;

pub(crate) trait Number: Element + Debug {
    fn from_f32(value: f32) -> Self;
    fn to_f32(self) -> f32;
}

impl Number for f32 {
    fn from_f32(value: f32) -> f32 {
        value
    }

    fn to_f32(self) -> f32 {
        self
    }
}

macro_rules! halves {
    ($($type:ident)*) => {$(
        impl Number for $type {
            fn from_f32(value: f32) -> $type {
                $type::from_f32(value)
            }

            fn to_f32(self) -> f32 {
                $type::to_f32(self)
            }
        }
    )*};
}

halves!(f16 bf16);

/// Mostly values of like size, whose sum depends on the order; also edge values, and random bits.
pub(crate) fn any_value<T: Number>(random: &mut SmallRng) -> T {
    const EDGES: [f32; 9] = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 65504.0, 1e-40, 6e-8];
    match random.random_range(0..32) {
        0 => T::from_f32(EDGES[random.random_range(0..EDGES.len())]),
        1 => bytemuck::pod_read_unaligned(&random.random::<[u8; 8]>()[..size_of::<T>()]),
        _ => T::from_f32(random.random_range(-4.0..4.0)),
    }
}

/// A value that up to 64 ranks can add in any order with no rounding.
pub(crate) fn exact_value<T: Number>(random: &mut SmallRng) -> T {
    T::from_f32(random.random_range(-4..=4) as f32)
}

/// In rank order, in `f32`, rounded once.
pub(crate) fn sum<T: Number>(inputs: &[Vec<T>]) -> Vec<T> {
    let column =
        |index: usize| inputs[1..].iter().fold(inputs[0][index].to_f32(), |sum, input| sum + input[index].to_f32());
    (0..inputs[0].len()).map(|index| T::from_f32(column(index))).collect()
}

/// The first place where the bits differ. Any NaN equals any other.
pub(crate) fn first_difference<T: Number>(got: &[T], expected: &[T]) -> Option<(usize, T, T)> {
    assert_eq!(got.len(), expected.len());
    let same =
        |a: T, b: T| bytemuck::bytes_of(&a) == bytemuck::bytes_of(&b) || a.to_f32().is_nan() && b.to_f32().is_nan();
    (0..got.len()).find(|&index| !same(got[index], expected[index])).map(|index| (index, got[index], expected[index]))
}
