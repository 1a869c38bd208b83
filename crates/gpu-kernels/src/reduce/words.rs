// SPDX-License-Identifier: Apache-2.0
//! Reduction in registers.

use super::{for_reduction, Reduction};
use crate::abi::Signature;
use crate::arch::unroll;

/// Reduces the first `count` words, in order.
#[inline(always)]
pub(crate) fn reduce_words<const N: usize>(signature: Signature, count: u32, words: [u64; N]) -> u64 {
    for_reduction!(signature, fold(count, |index| words[index], N))
}

#[inline(always)]
fn fold<R: Reduction>(count: u32, word: impl Fn(usize) -> u64, most: usize) -> u64 {
    let mut wide = R::widen(word(0));
    unroll!(for index in most => {
        if index > 0 && (index as u32) < count {
            wide = R::fold(wide, word(index));
        }
    });
    R::narrow(wide)
}
