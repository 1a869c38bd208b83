// SPDX-License-Identifier: Apache-2.0
//! A run of LL lines from one rank to another.

use crate::abi::LINE_BYTES;
use crate::arch::{unroll, Address, Strided};
use crate::call::Block;
use crate::reduce::{Crew, DEPTH};
use crate::sync::{Aborted, Line};

/// Lines in the receiver's scratch, and the stamp that makes them fresh.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    first: Address,
    stamp: u32,
}

impl Lines {
    /// # Safety
    /// `first` is in a slot kept for lines, which also holds every index that is used.
    #[inline(always)]
    pub(super) unsafe fn at(first: Address, stamp: u32) -> Lines {
        Lines { first, stamp }
    }

    /// The lines from `index` on.
    #[inline(always)]
    pub(crate) fn skip(self, index: u32) -> Lines {
        Lines { first: self.first + u64::from(index) * LINE_BYTES, ..self }
    }

    #[inline(always)]
    fn line(self, index: u32) -> Line {
        // SAFETY: `at` was promised that the slot holds this index.
        unsafe { Line::at(self.skip(index).first) }
    }

    #[inline(always)]
    pub(crate) fn put(self, index: u32, word: u64) {
        self.line(index).put(word, self.stamp);
    }

    #[inline(always)]
    pub(crate) fn put_if(self, wanted: bool, index: u32, word: u64) {
        self.line(index).put_if(wanted, word, self.stamp);
    }

    /// Waits for this thread's share of `count` lines, and hands them to `take` with their indices.
    #[inline(always)]
    pub(crate) fn receive_each(
        self,
        block: &Block,
        crew: Crew,
        count: u32,
        take: impl Fn(u32, u64),
    ) -> Result<(), Aborted> {
        for first in Strided::new(crew.index, crew.size * DEPTH as u32, count) {
            let words = self.receive_some(block, first, crew.size, count)?;
            unroll!(for deep in DEPTH => {
                let index = first + deep as u32 * crew.size;
                if deep == 0 || index < count {
                    take(index, words[deep]);
                }
            });
        }
        Ok(())
    }

    /// Waits for those of `DEPTH` lines, `stride` apart from `first`, that are below `count`.
    #[inline(always)]
    fn receive_some(self, block: &Block, first: u32, stride: u32, count: u32) -> Result<[u64; DEPTH], Aborted> {
        let index = |deep: usize| first + deep as u32 * stride;
        block.receive_all(self.stamp, |_| 0, |deep| index(deep) < count, |deep| self.line(index(deep)))
    }
}
