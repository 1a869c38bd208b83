// SPDX-License-Identifier: Apache-2.0
//! The inner loop of every bulk transfer: n sources, m destinations, any alignment.

use super::{Crew, Reduction};
use crate::arch::{self, unroll, Address, Pack, Strided};

/// A transfer's buffers, each of `bytes` bytes. A destination may equal a source, but not overlap it.
#[derive(Clone, Copy)]
pub(super) struct Sweep<S, D> {
    pub(super) crew: Crew,
    pub(super) bytes: u64,
    pub(super) sources: u32,
    pub(super) source: S,
    pub(super) destinations: u32,
    pub(super) destination: D,
}

/// The bytes of a transfer that can move as aligned packs.
#[derive(Clone, Copy)]
pub(super) struct Body {
    start: u64,
    bytes: u64,
}

impl<S: Fn(u32) -> Address, D: Fn(u32) -> Address> Sweep<S, D> {
    /// The body, and the low bits in which any address or the size is set.
    #[inline(always)]
    pub(super) fn survey(&self) -> (Body, u64) {
        let first = (self.source)(0);
        let mut skew = 0;
        for index in Strided::new(1, 1, self.sources) {
            skew |= (self.source)(index) ^ first;
        }
        for index in Strided::below(self.destinations) {
            skew |= (self.destination)(index) ^ first;
        }
        let start = if skew & 15 == 0 { (first.wrapping_neg() & 15).min(self.bytes) } else { self.bytes };
        (Body { start, bytes: (self.bytes - start) & !15 }, (skew | first | self.bytes) & 15)
    }

    /// Moves the body, with `WIDTH` sources and `DEPTH` packs of each in flight in every thread.
    ///
    /// # Safety
    /// The buffers are mapped, and only the crew accesses those that are written.
    #[inline(always)]
    pub(super) unsafe fn body<R: Reduction, const WIDTH: usize, const DEPTH: usize>(&self, body: Body) {
        self.run::<R, WIDTH, DEPTH>(16, body.bytes, |at| body.start + at);
    }

    /// Moves the rest, an element at a time.
    ///
    /// # Safety
    /// As for `body`; and the buffers are aligned for the elements.
    #[inline(always)]
    pub(super) unsafe fn edges<R: Reduction, const WIDTH: usize, const DEPTH: usize>(&self, body: Body) {
        let skip_body = |at| if at < body.start { at } else { at + body.bytes };
        self.run::<R, WIDTH, DEPTH>(R::ELEMENT, self.bytes - body.bytes, skip_body);
    }

    #[inline(always)]
    unsafe fn run<R: Reduction, const WIDTH: usize, const DEPTH: usize>(
        &self,
        grain: u64,
        end: u64,
        offset_of: impl Fn(u64) -> u64,
    ) {
        let stride = u64::from(self.crew.size) * grain;
        let mut at = u64::from(self.crew.index) * grain;
        while at < end {
            // Past the end a thread reads its first grain again, which is cheaper than a branch.
            let (mut offsets, mut wanted) = ([0; DEPTH], [true; DEPTH]);
            unroll!(for deep in DEPTH => {
                let ahead = at + deep as u64 * stride;
                wanted[deep] = deep == 0 || ahead < end;
                offsets[deep] = offset_of(if wanted[deep] { ahead } else { at });
            });
            let results = self.reduce::<R, WIDTH, DEPTH>(grain, &offsets);
            for index in Strided::below(self.destinations) {
                let destination = (self.destination)(index);
                unroll!(for deep in DEPTH => {
                    if wanted[deep] {
                        store(destination + offsets[deep], grain, results[deep]);
                    }
                });
            }
            at += DEPTH as u64 * stride;
        }
    }

    /// Combines the sources in their order. Only a `DEPTH` of 1 takes more than `WIDTH` of them.
    #[inline(always)]
    unsafe fn reduce<R: Reduction, const WIDTH: usize, const DEPTH: usize>(
        &self,
        grain: u64,
        offsets: &[u64; DEPTH],
    ) -> [Pack; DEPTH] {
        let mut wide = [[R::widen(0); 2]; DEPTH];
        for first in Strided::new(0, WIDTH as u32, self.sources) {
            let present = |lane: usize| lane == 0 || first + (lane as u32) < self.sources;
            // All loads are issued before any is used.
            let mut packs = [[[0; 2]; DEPTH]; WIDTH];
            unroll!(for lane in WIDTH => {
                if present(lane) {
                    let source = (self.source)(first + lane as u32);
                    unroll!(for deep in DEPTH => { packs[lane][deep] = load(source + offsets[deep], grain) });
                }
            });
            unroll!(for lane in WIDTH => {
                if present(lane) {
                    unroll!(for deep in DEPTH => {
                        let ([low, high], pack) = (wide[deep], packs[lane][deep]);
                        wide[deep] = if lane == 0 && (DEPTH > 1 || first == 0) {
                            [R::widen(pack[0]), R::widen(pack[1])]
                        } else {
                            [R::fold(low, pack[0]), R::fold(high, pack[1])]
                        };
                    });
                }
            });
            if DEPTH > 1 {
                break;
            }
        }
        let mut results = [[0; 2]; DEPTH];
        unroll!(for deep in DEPTH => { results[deep] = [R::narrow(wide[deep][0]), R::narrow(wide[deep][1])] });
        results
    }
}

#[inline(always)]
unsafe fn load(at: Address, grain: u64) -> Pack {
    if grain == 16 {
        arch::load_pack(at)
    } else {
        [arch::load(at, grain), 0]
    }
}

#[inline(always)]
unsafe fn store(at: Address, grain: u64, pack: Pack) {
    if grain == 16 {
        arch::store_pack(at, pack);
    } else {
        arch::store(at, grain, pack[0]);
    }
}
