// SPDX-License-Identifier: Apache-2.0
//! Payload in registers: a few packs of each of a few buffers, which are all in flight at once.

use super::Reducer;
use crate::arch::{self, unroll, Address, Pack, Reuse};

/// An offset that is past the end of every span.
pub(crate) const NOWHERE: u32 = 1 << 31;

/// Less than 2 GiB of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct ShortSpan {
    address: Address,
    bytes: u32,
    /// A pack that begins below this offset can be accessed whole.
    whole: u32,
    reuse: Reuse,
}

impl ShortSpan {
    /// Of a caller's buffer, which may begin and end anywhere.
    #[inline(always)]
    pub(crate) fn of(address: Address, bytes: u32) -> ShortSpan {
        ShortSpan { address, bytes, whole: if address & 15 == 0 { bytes & !15 } else { 0 }, reuse: Reuse::Unknown }
    }

    /// Of aligned memory, without any bytes after its last whole pack.
    #[inline(always)]
    pub(crate) fn whole_packs(address: Address, bytes: u32, reuse: Reuse) -> ShortSpan {
        ShortSpan { address, bytes: bytes & !15, whole: bytes & !15, reuse }
    }
}

/// Where a thread's packs are in a span: so far `on` from a `start`. Constants there cost no instructions.
#[derive(Clone, Copy)]
pub(crate) struct Offsets<const DEPTH: usize> {
    pub(crate) start: u32,
    pub(crate) on: [u32; DEPTH],
}

impl<const DEPTH: usize> Offsets<DEPTH> {
    /// Whether a pack begins within a span, and its address.
    #[inline(always)]
    fn find(self, deep: usize, span: ShortSpan) -> (bool, Address) {
        (self.start + self.on[deep] < span.bytes, span.address + u64::from(self.start) + u64::from(self.on[deep]))
    }
}

/// `DEPTH` packs, at the same offsets in each of `WIDTH` spans.
#[derive(Clone, Copy)]
pub(crate) struct Packs<const WIDTH: usize, const DEPTH: usize>(pub(crate) [[Pack; DEPTH]; WIDTH]);

impl<const WIDTH: usize, const DEPTH: usize> Packs<WIDTH, DEPTH> {
    /// Past the end of a span, every word is `otherwise`.
    ///
    /// # Safety
    /// The spans are mapped, and nothing writes to these packs meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn read(from: impl Fn(u32) -> ShortSpan, offsets: Offsets<DEPTH>, otherwise: u64) -> Self {
        let mut packs = Packs([[[otherwise; 2]; DEPTH]; WIDTH]);
        packs.access::<false>(from, offsets);
        packs
    }

    /// # Safety
    /// The spans are mapped, and nothing else accesses these packs meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn write(mut self, to: impl Fn(u32) -> ShortSpan, offsets: Offsets<DEPTH>) {
        self.access::<true>(to, offsets);
    }

    #[inline(always)]
    unsafe fn access<const WRITES: bool>(&mut self, span: impl Fn(u32) -> ShortSpan, offsets: Offsets<DEPTH>) {
        let (mut spans, mut is_ragged) = ([ShortSpan::of(0, 0); WIDTH], false);
        unroll!(for index in WIDTH => {
            spans[index] = span(index as u32);
            let ShortSpan { bytes, whole, .. } = spans[index];
            unroll!(for deep in DEPTH => {
                is_ragged |= (offsets.start + offsets.on[deep]).wrapping_sub(whole) < bytes - whole;
            });
        });
        if is_ragged {
            return self.access_in_parts::<WRITES>(spans, offsets);
        }
        unroll!(for index in WIDTH => {
            unroll!(for deep in DEPTH => {
                let ((wanted, at), reuse) = (offsets.find(deep, spans[index]), spans[index].reuse);
                if WRITES {
                    arch::store_pack_if(wanted, at, reuse, self.0[index][deep]);
                } else {
                    self.0[index][deep] = arch::load_pack_if(wanted, at, reuse, self.0[index][deep]);
                }
            });
        });
    }

    /// Each part costs as much as a whole pack would, so it is as large as its addresses allow: 2, 4, 8 and 2 bytes, say.
    #[inline(always)]
    unsafe fn access_in_parts<const WRITES: bool>(&mut self, spans: [ShortSpan; WIDTH], offsets: Offsets<DEPTH>) {
        let (first, mut differences, mut cuts) = (spans[0].address as u32, 0, 0);
        unroll!(for index in WIDTH => {
            let ShortSpan { address, bytes, .. } = spans[index];
            differences |= address as u32 ^ first;
            unroll!(for deep in DEPTH => {
                cuts |= if (offsets.start + offsets.on[deep]) ^ bytes < 16 { bytes & 15 } else { 0 };
            });
        });
        let mut done = 0;
        while done < 16 {
            // No part may straddle the end of a span, or of the pack.
            let bits = first.wrapping_add(done) | differences | if cuts != 0 { cuts | done } else { 0 };
            let (offsets, left) = (Offsets { start: offsets.start + done, ..offsets }, 16 - done);
            done += match bits {
                _ if bits & 7 == 0 && left >= 8 => self.access_part::<WRITES, 8>(spans, offsets),
                _ if bits & 3 == 0 && left >= 4 => self.access_part::<WRITES, 4>(spans, offsets),
                _ if bits & 1 == 0 && left >= 2 => self.access_part::<WRITES, 2>(spans, offsets),
                _ => self.access_part::<WRITES, 1>(spans, offsets),
            };
        }
    }

    /// Registers have no index, so every pack turns full circle, and each of its parts is the lowest in turn.
    #[inline(always)]
    unsafe fn access_part<const WRITES: bool, const PART: u32>(
        &mut self,
        spans: [ShortSpan; WIDTH],
        offsets: Offsets<DEPTH>,
    ) -> u32 {
        unroll!(for index in WIDTH => {
            unroll!(for deep in DEPTH => {
                let ((wanted, at), [low, high]) = (offsets.find(deep, spans[index]), self.0[index][deep]);
                let mut part = low;
                match (WRITES, PART) {
                    (true, 8) => arch::store_if(wanted, at, low),
                    (true, _) => arch::store_part_if(wanted, at, PART, low as u32),
                    (false, 8) => part = arch::load_if(wanted, at, low),
                    (false, _) => part = arch::load_part_if(wanted, at, PART, low as u32).into(),
                }
                let turned = |lower: u64, upper: u64| lower >> (4 * PART) >> (4 * PART) | upper << (64 - 8 * PART);
                self.0[index][deep] = [turned(low, high), turned(high, part)];
            });
        });
        PART
    }

    /// Every span gets the packs of the one at `chosen`.
    #[inline(always)]
    pub(crate) fn copied_from(&self, chosen: u32) -> Self {
        let mut packs = self.0[0];
        unroll!(for index in WIDTH => { packs = if index as u32 == chosen { self.0[index] } else { packs } });
        Packs([packs; WIDTH])
    }
}

impl<const WIDTH: usize> Packs<WIDTH, 2> {
    /// Every span gets the reduction of all, in their order.
    ///
    /// # Safety
    /// As for [`Reducer::reduce`].
    #[inline(always)]
    pub(crate) unsafe fn reduced(&self, reducer: Reducer) -> Self {
        let mut words = [[0; 4]; WIDTH];
        unroll!(for index in WIDTH => {
            let [[a, b], [c, d]] = self.0[index];
            words[index] = [a, b, c, d];
        });
        let [a, b, c, d] = reducer.reduce(words);
        Packs([[[a, b], [c, d]]; WIDTH])
    }
}
