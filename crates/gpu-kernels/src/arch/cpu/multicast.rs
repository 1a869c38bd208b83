// SPDX-License-Identifier: Apache-2.0
//! Plays NVSwitch for the CPU device. Like a real one it has addresses of its own, which a plain access cannot use, and
//! does not add in rank order.

extern crate std;

use super::{join, load_pack, narrow_bf16_pair, narrow_f16_pair, split, store_pack, widen_f16_pair};
use crate::arch::{Addends, Address, Pack};
use std::sync::{PoisonError, RwLock};
use std::vec::Vec;

pub(crate) const MULTICASTS: bool = true;

/// An address has this bit, then a range's number, and then an offset.
const MULTICAST: Address = 1 << 63;
const OFFSET_BITS: u32 = 40;

/// Where the parts of each range begin. A free number has `None`.
static RANGES: RwLock<Vec<Option<Vec<Address>>>> = RwLock::new(Vec::new());

/// A terabyte of multicast addresses. Until it is bound its sums are zero, and its stores go nowhere.
pub struct MulticastRange(usize);

impl MulticastRange {
    /// Takes addresses that no other has.
    pub fn reserve() -> MulticastRange {
        let mut ranges = RANGES.write().unwrap_or_else(PoisonError::into_inner);
        let number = ranges.iter().position(Option::is_none).unwrap_or_else(|| {
            ranges.push(None);
            ranges.len() - 1
        });
        ranges[number] = Some(Vec::new());
        MulticastRange(number)
    }

    /// Where it begins.
    pub fn address(&self) -> Address {
        MULTICAST | (self.0 as u64) << OFFSET_BITS
    }

    /// Makes it name `parts`, and no others.
    pub fn bind(&self, parts: Vec<Address>) {
        RANGES.write().unwrap_or_else(PoisonError::into_inner)[self.0] = Some(parts);
    }
}

impl Drop for MulticastRange {
    fn drop(&mut self) {
        RANGES.write().unwrap_or_else(PoisonError::into_inner)[self.0] = None;
    }
}

/// Visits the places that `at` names, from the last rank's to the first's.
fn for_each_place(at: Address, visit: impl FnMut(Address)) {
    let (number, offset) = ((at ^ MULTICAST) >> OFFSET_BITS, at & ((1 << OFFSET_BITS) - 1));
    debug_assert!(offset % 16 == 0);
    let ranges = RANGES.read().unwrap_or_else(PoisonError::into_inner);
    ranges[number as usize].iter().flatten().rev().map(|part| part + offset).for_each(visit);
}

// The GPU's versions of these state what they need.

pub(crate) unsafe fn multicast_sum(at: Address, addends: Addends) -> Pack {
    let widen = |bits: u32| match addends {
        Addends::F32 => [f32::from_bits(bits), 0.0],
        Addends::F16 => widen_f16_pair(bits),
        Addends::Bf16 => [bits << 16, bits & 0xffff_0000].map(f32::from_bits),
    };
    let mut sums = [[-0.0; 2]; 4];
    for_each_place(at, |place| {
        for (sum, bits) in sums.iter_mut().zip(load_pack(place).into_iter().flat_map(split)) {
            let [low, high] = widen(bits);
            *sum = [sum[0] + low, sum[1] + high];
        }
    });
    let [a, b, c, d] = sums.map(|[low, high]| match addends {
        Addends::F32 => low.to_bits(),
        Addends::F16 => narrow_f16_pair(low, high),
        Addends::Bf16 => narrow_bf16_pair(low, high),
    });
    [join(a, b), join(c, d)]
}

pub(crate) unsafe fn multicast_store(at: Address, pack: Pack) {
    for_each_place(at, |place| store_pack(place, pack));
}

#[inline(always)]
pub(crate) fn alias_fence() {}
