// SPDX-License-Identifier: Apache-2.0
//! Keeps the blocks of two launches from sharing one call, as those of graph replays that run at once could.
//!
//! The call counter adds up only increments, so one launch's first block and another's second would add up to a whole grid. So
//! blocks also add multiples of their launch's *tag* to a word. The multiples come to zero only when all have
//! entered and all have succeeded. A block that finds anything there but a multiple of its own tag is refused, and leaves
//! its addition for all others to find.
//!
//! A grid of one block does the same, though it need not: a branch would cost a small call more than the addition does.
//!
//! All accesses are relaxed: the word vouches for no other memory.

use crate::abi::{Launch, MAX_BLOCKS};
use crate::arch::{self, Flag};

/// What a block's entry counts for, which is more than all running blocks do.
const ENTRY: i64 = 2 * MAX_BLOCKS as i64;

/// One block's hold on the word.
#[derive(Clone, Copy)]
pub(super) struct Owner {
    word: Flag,
    /// Its low 16 bits are 1, so those of a multiple say which that is.
    tag: u64,
}

impl Owner {
    #[inline(always)]
    pub(super) fn new(launch: &Launch, is_call: bool) -> Owner {
        // Two instances of one graph have the same parameters.
        Owner { word: launch.scratch().owner(is_call), tag: (launch.id ^ arch::grid_id() << 24) << 16 | 1 }
    }

    /// Returns what the word held, for `is_foreign`.
    #[inline(always)]
    pub(super) fn enter(self, block: u32, blocks: u32) -> u64 {
        let entries = if block == 0 { 1 - i64::from(blocks) } else { 1 };
        self.word.fetch_add(self.tag.wrapping_mul((entries * ENTRY + 1) as u64))
    }

    #[inline(always)]
    pub(super) fn is_foreign(self, found: u64) -> bool {
        found != self.tag.wrapping_mul(found as i16 as u64)
    }

    #[inline(always)]
    pub(super) fn leave(self, has_succeeded: bool) {
        self.word.fetch_add(if has_succeeded { self.tag.wrapping_neg() } else { 0 });
    }
}

const _: () = assert!(MAX_BLOCKS as i64 * (ENTRY + 1) - ENTRY <= i16::MAX as i64);
