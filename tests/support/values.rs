// SPDX-License-Identifier: Apache-2.0
//! Inputs that are likely to show a mistake.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::call::Operator;
use super::number::Number;

/// For one rank's choices. Drawing them from a test's own generator would put its processes out of step.
pub fn random_for(rank: usize, seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed ^ rank as u64)
}

/// Extreme integers; or zeroes, subnormals, the largest values, infinities and NaNs of both signs.
pub fn edges<T: Number>() -> Vec<T> {
    let sign = 1u64 << (8 * size_of::<T>() - 1);
    let mut magnitudes = vec![0, 1, 2, sign - 2, sign - 1];
    if let Some(fraction_bits) = T::FRACTION_BITS {
        let (least_normal, one) = (1 << fraction_bits, T::near(1.0).bits());
        let infinity = sign - least_normal;
        magnitudes.extend([least_normal - 1, least_normal, one - 1, one, one + 1]);
        magnitudes.extend([infinity - 1, infinity, infinity + 1]);
    }
    magnitudes.into_iter().flat_map(|bits| [bits, sign | bits]).map(T::with_bits).collect()
}

/// Mostly floats of like size, whose sum depends on the order; also edge values, and random bits.
pub fn any_values<T: Number>(random: &mut SmallRng, count: usize) -> Vec<T> {
    let edges = edges();
    let value = |_| match random.random::<u32>() % 32 {
        0..3 => edges[random.random_range(0..edges.len())],
        5.. if T::FRACTION_BITS.is_some() => T::near(random.random::<f64>() * 8.0 - 4.0),
        _ => T::with_bits(random.random()),
    };
    (0..count).map(value).collect()
}

/// What a rank multiplies its input by: seldom an edge value, which would hide all the others.
pub fn any_scalar<T: Number>(random: &mut SmallRng) -> T {
    let plain = T::FRACTION_BITS.is_some() && random.random_ratio(3, 4);
    if plain { T::near(random.random_range(-2.0..2.0)) } else { any_values(random, 1)[0] }
}

/// Floats that reduce with no rounding at any step, so that the order of a ring does not show.
pub fn exact_values<T: Number>(
    random: &mut SmallRng,
    count: usize,
    operator: Operator,
    (rank, ranks): (usize, usize),
) -> Vec<T> {
    let nan_or_infinity = if size_of::<T>() == 1 { f64::NAN } else { f64::INFINITY };
    let value = |index: usize| {
        // Eight bits have room for only four ranks to make a difference to each element.
        let counts = (index + rank) % ranks < 4;
        let magnitudes: &[f64] = match operator {
            _ if random.random_ratio(1, 256) => &[f64::NAN, nan_or_infinity],
            Operator::Product if counts => &[0.5, 1.0, 2.0],
            Operator::Product => &[1.0],
            _ if size_of::<T>() > 1 => &[0.0, 1.0, 2.0, 3.0, 4.0],
            _ if counts => &[0.0, 1.0],
            _ => &[0.0],
        };
        let magnitude = magnitudes[random.random_range(0..magnitudes.len())];
        T::near(if random.random() { magnitude } else { -magnitude })
    };
    (0..count).map(value).collect()
}

/// A scalar that keeps [`exact_values`] exact.
pub fn exact_scalar<T: Number>(rank: usize) -> T {
    T::near([2.0, -1.0, -2.0, 1.0][rank % 4])
}
