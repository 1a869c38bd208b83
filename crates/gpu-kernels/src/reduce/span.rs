// SPDX-License-Identifier: Apache-2.0
//! A buffer of any size and alignment, seen as words.

use super::{Crew, DEPTH};
use crate::arch::{self, unroll, Address, Strided};

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) address: Address,
    pub(crate) bytes: u64,
}

impl Span {
    /// The part of at most `bytes` bytes from `offset`. It is empty if that is past the end.
    #[inline(always)]
    pub(crate) fn part(self, offset: u64, bytes: u64) -> Span {
        Span { address: self.address + offset, bytes: self.bytes.saturating_sub(offset).min(bytes) }
    }

    /// How many words cover a span of less than 4 GiB.
    #[inline(always)]
    pub(crate) fn words(self) -> u32 {
        (self.bytes as u32 + 7) >> 3
    }

    /// How many of them can be accessed whole.
    #[inline(always)]
    fn whole_words(self) -> u32 {
        if self.address & 7 == 0 {
            self.bytes as u32 >> 3
        } else {
            0
        }
    }

    /// An address for each of the crew's threads that, between them, cover the words which
    /// `read_each` reads first.
    #[inline(always)]
    pub(crate) fn first_reads(self, crew: Crew) -> Option<Address> {
        let offset = u64::from(crew.index) * 8 * DEPTH as u64;
        (offset < self.bytes).then_some(self.address + offset)
    }

    /// Hands `take` this thread's share of the words, with their indices. The last is padded with zeroes.
    ///
    /// # Safety
    /// The span is mapped, and nothing writes to it meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn read_each(self, crew: Crew, take: impl Fn(u32, u64)) {
        let whole = self.whole_words();
        for first in Strided::new(crew.index, crew.size * DEPTH as u32, whole) {
            let index = |deep: usize| first + deep as u32 * crew.size;
            let mut words = [0; DEPTH];
            unroll!(for deep in DEPTH => {
                if deep == 0 || index(deep) < whole {
                    words[deep] = arch::load(self.address + u64::from(index(deep)) * 8, 8);
                }
            });
            unroll!(for deep in DEPTH => {
                if deep == 0 || index(deep) < whole {
                    take(index(deep), words[deep]);
                }
            });
        }
        for index in Strided::new(whole + crew.index, crew.size, self.words()) {
            take(index, load_ragged(self.address + u64::from(index) * 8, self.bytes as u32 - index * 8));
        }
    }

    /// # Safety
    /// As for `read_each`; and `index` is below `words`.
    #[inline(always)]
    pub(crate) unsafe fn read(self, index: u32) -> u64 {
        let at = self.address + u64::from(index) * 8;
        if index < self.whole_words() {
            arch::load(at, 8)
        } else {
            load_ragged(at, self.bytes as u32 - index * 8)
        }
    }

    /// Writes those bytes of a word that lie within the span.
    ///
    /// # Safety
    /// The span is mapped, `index` is below `words`, and nothing else accesses that word meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write(self, index: u32, word: u64) {
        let at = self.address + u64::from(index) * 8;
        if index < self.whole_words() {
            arch::store(at, 8, word);
        } else {
            store_ragged(at, self.bytes as u32 - index * 8, word);
        }
    }
}

#[inline(never)]
unsafe fn load_ragged(at: Address, available: u32) -> u64 {
    if at & 3 == 0 && available >= 8 {
        return arch::load(at, 4) | arch::load(at + 4, 4) << 32;
    }
    Strided::below(available.min(8)).fold(0, |word, index| word | arch::load(at + u64::from(index), 1) << (8 * index))
}

#[inline(never)]
unsafe fn store_ragged(at: Address, available: u32, word: u64) {
    if at & 3 == 0 && available >= 8 {
        arch::store(at, 4, word);
        return arch::store(at + 4, 4, word >> 32);
    }
    for index in Strided::below(available.min(8)) {
        arch::store(at + u64::from(index), 1, word >> (8 * index));
    }
}
