// SPDX-License-Identifier: Apache-2.0
//! Test data that any rank can work out for any other. It is `f32`, which has kernels of its own, but whole numbers so small that
//! their sum is exact in any order and for any number of ranks.

use std::ops::Range;

use anyhow::{Result, bail};

fn scramble(index: usize) -> u32 {
    (index as u32).wrapping_mul(0x9e37_79b1)
}

/// What `rank` has at these `indices`, for a call that only moves it.
pub(super) fn moved(rank: usize, indices: Range<usize>) -> impl Iterator<Item = f32> {
    indices.map(move |index| ((scramble(index) >> 8) ^ rank as u32) as f32)
}

/// The same for a call that adds it up.
pub(super) fn terms(rank: usize, indices: Range<usize>) -> impl Iterator<Item = f32> {
    indices.map(move |index| ((scramble(index) >> 23) + 1 + rank as u32 % 256) as f32)
}

/// The sums of the `terms` of so many `ranks`.
pub(super) fn sums(ranks: usize, indices: Range<usize>) -> impl Iterator<Item = f32> {
    let offset: u32 = (0..ranks as u32).map(|rank| 1 + rank % 256).sum();
    indices.map(move |index| ((scramble(index) >> 23) * ranks as u32 + offset) as f32)
}

/// Fails unless the result of a `call` on `rank` is as `expected`.
pub(super) fn compare(call: &str, rank: usize, found: &[f32], expected: impl Iterator<Item = f32>) -> Result<()> {
    let mut wrong = found.iter().zip(expected).enumerate().filter(|(_, (found, expected))| *found != expected);
    let Some((index, (value, expected))) = wrong.next() else { return Ok(()) };
    let (count, all) = (1 + wrong.count(), found.len());
    bail!("{call} gave rank {rank} {count} wrong elements of {all}; that at {index} is {value}, and not {expected}")
}

#[test]
fn the_largest_job_s_sums_are_exact_and_stale_data_is_told_from_fresh() {
    let add = |sums: Vec<f32>, rank| Vec::from_iter(sums.iter().zip(terms(rank, 0..64)).map(|(sum, term)| sum + term));
    let found = (0..16_384).fold(vec![0.0; 64], add);
    compare("a sum", 0, &found, sums(16_384, 0..64)).unwrap();
    let error = compare("a sum", 3, &found, sums(16_384, 1..65)).unwrap_err().to_string();
    assert!(error.starts_with("a sum gave rank 3 64 wrong elements of 64; that at 0 is"), "{error}");
}
