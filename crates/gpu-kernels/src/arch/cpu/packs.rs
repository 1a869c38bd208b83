// SPDX-License-Identifier: Apache-2.0
//! The CPU's packs: payload, and the rows of LL128 tiles. Each unsafe function needs its address to be aligned and mapped,
//! if the access is `wanted`.

use crate::arch::{Address, Pack, Reuse};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A line is one thread's pack here: a word, and its stamp.
pub(crate) const LINE_LANES: u32 = 1;

#[inline(always)]
pub(crate) unsafe fn load_pack_if(wanted: bool, at: Address, _: Reuse, otherwise: Pack) -> Pack {
    if wanted {
        super::load_pack(at)
    } else {
        otherwise
    }
}

#[inline(always)]
pub(crate) unsafe fn store_pack_if(wanted: bool, at: Address, _: Reuse, pack: Pack) {
    if wanted {
        super::store_pack(at, pack);
    }
}

#[inline(always)]
pub(crate) unsafe fn load_part_if(wanted: bool, at: Address, bytes: u32, otherwise: u32) -> u32 {
    if wanted {
        super::load(at, bytes.into()) as u32
    } else {
        otherwise
    }
}

#[inline(always)]
pub(crate) unsafe fn store_part_if(wanted: bool, at: Address, bytes: u32, part: u32) {
    if wanted {
        super::store(at, bytes.into(), part.into());
    }
}

#[inline(always)]
pub(crate) unsafe fn load_row_if(wanted: bool, at: Address, otherwise: Pack) -> Pack {
    if !wanted {
        return otherwise;
    }
    // Acquire: pairs with `store_row_if`, so the word is no older than its stamp.
    let stamp = super::load_flag(at + 8, Acquire);
    [super::load_flag(at, Relaxed), stamp]
}

#[inline(always)]
pub(crate) unsafe fn store_row_if(wanted: bool, at: Address, [word, stamp]: Pack) {
    if wanted {
        super::store_flag(at, word, Relaxed);
        // Release: the stamp vouches for the word.
        super::store_flag(at + 8, stamp, Release);
    }
}

#[inline(always)]
pub(crate) fn converge() {}
