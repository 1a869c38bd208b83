// SPDX-License-Identifier: Apache-2.0
//! The inner loop of every bulk transfer: n sources, m destinations, any alignment.

use super::{Crew, Reduction};
use crate::arch::{self, unroll, Address, Flag, Pack, Strided, WARP};

/// In place of a work counter, when pieces are shared out in a fixed pattern.
pub(crate) const NO_WORK_COUNTER: Address = 0;

/// A transfer's buffers, each of `bytes` bytes. A destination may equal a source, but not overlap it.
#[derive(Clone, Copy)]
pub(crate) struct CopyLoop<S, D> {
    pub(crate) crew: Crew,
    /// Whether the crew is whole warps, each of which takes a piece at a time. Otherwise it has no work counter.
    pub(crate) by_warps: bool,
    /// A flag, at zero, from which warps draw their next piece of the body.
    pub(crate) work_counter: Address,
    pub(crate) bytes: u64,
    /// Whether the buffers differ in their distance from a 16-byte boundary.
    pub(crate) skewed: bool,
    pub(crate) sources: u32,
    pub(crate) source: S,
    pub(crate) destinations: u32,
    pub(crate) destination: D,
}

impl<S: Fn(u32) -> Address, D: Fn(u32) -> Address> CopyLoop<S, D> {
    /// The start and the size of the body: the bytes that can move as aligned packs.
    #[inline(always)]
    fn extent(&self) -> (u64, u64) {
        let start = if self.skewed { self.bytes } else { ((self.source)(0).wrapping_neg() & 15).min(self.bytes) };
        (start, (self.bytes - start) & !15)
    }

    /// Moves the whole body if the crew is one thread of the CPU, and tells whether it did.
    ///
    /// # Safety
    /// As for `whole_pieces`.
    #[inline(always)]
    pub(crate) unsafe fn body_alone(&self, reduction: impl Reduction) -> bool {
        let is_alone = arch::VECTORISES && self.crew.size == 1;
        if is_alone {
            let (start, bytes) = self.extent();
            self.in_runs(reduction, start, bytes);
        }
        is_alone
    }

    /// Moves as much of the body as makes whole pieces, with `WIDTH` sources and `DEPTH` packs of
    /// each in flight in every thread of whole warps. Returns how much that was.
    ///
    /// # Safety
    /// The buffers are mapped, and only the crew accesses those that are written.
    #[inline(always)]
    pub(crate) unsafe fn whole_pieces<R: Reduction, const WIDTH: usize, const DEPTH: usize>(
        &self,
        reduction: R,
    ) -> u64 {
        let (start, bytes) = self.extent();
        let whole = bytes & !(u64::from(WARP) * 16 * DEPTH as u64 - 1);
        self.run::<R, WIDTH, DEPTH, true>(reduction, 16, whole, self.work_counter, |at| start + at);
        whole
    }

    /// Moves the body, but for its first `done` bytes.
    ///
    /// # Safety
    /// As for `whole_pieces`.
    #[inline(always)]
    pub(crate) unsafe fn body<R: Reduction, const WIDTH: usize, const DEPTH: usize>(&self, reduction: R, done: u64) {
        let (start, bytes) = self.extent();
        let work_counter = if done == 0 { self.work_counter } else { NO_WORK_COUNTER };
        self.run::<R, WIDTH, DEPTH, false>(reduction, 16, bytes - done, work_counter, |at| start + done + at);
    }

    /// Moves the rest, an element at a time.
    ///
    /// # Safety
    /// As for `body`; and the buffers are aligned for the elements.
    #[inline(always)]
    pub(crate) unsafe fn edges<R: Reduction, const WIDTH: usize, const DEPTH: usize>(&self, reduction: R) {
        let (start, bytes) = self.extent();
        self.run::<R, WIDTH, DEPTH, false>(reduction, R::ELEMENT, self.bytes - bytes, NO_WORK_COUNTER, |at| {
            if at < start {
                at
            } else {
                at + bytes
            }
        });
    }

    #[inline(always)]
    unsafe fn run<R: Reduction, const WIDTH: usize, const DEPTH: usize, const WHOLE: bool>(
        &self,
        reduction: R,
        grain: u64,
        end: u64,
        work_counter: Address,
        offset_of: impl Fn(u64) -> u64,
    ) {
        if !self.by_warps {
            let row = u64::from(self.crew.size) * grain;
            let mut first = u64::from(self.crew.index) * grain;
            while first < end {
                let place = |deep| Some(first + deep * row).filter(|&at| at < end);
                self.move_grains::<R, WIDTH, DEPTH>(reduction, grain, place, first, &offset_of);
                first += row * DEPTH as u64;
            }
            return;
        }
        let (row, lane) = (u64::from(WARP) * grain, self.crew.index & (WARP - 1));
        let piece = row * DEPTH as u64;
        let round = u64::from(self.crew.size / WARP) * piece;
        // Every piece draws one number, which leaves the work counter at zero. It counts in 32 bits.
        let last_piece = end.wrapping_sub(1) / piece;
        let is_dynamic = work_counter != NO_WORK_COUNTER && end > round && last_piece < u64::from(u32::MAX);
        let mut start = u64::from(self.crew.index / WARP) * piece;
        while start < end {
            let drawn = if is_dynamic && lane == 0 { Flag::at(work_counter).draw(last_piece as u32) } else { 0 };
            let at = start + u64::from(lane) * grain;
            let place = |deep| Some(at + deep * row).filter(|&at| WHOLE || at < end);
            self.move_grains::<R, WIDTH, DEPTH>(reduction, grain, place, start, &offset_of);
            start = round + if is_dynamic { u64::from(arch::from_lane(drawn, 0)) * piece } else { start };
        }
    }

    /// Moves the grain at each `place`. In place of a missing one it reads its warp's `first`, which is
    /// cheaper than a branch.
    #[inline(always)]
    unsafe fn move_grains<R: Reduction, const WIDTH: usize, const DEPTH: usize>(
        &self,
        reduction: R,
        grain: u64,
        place: impl Fn(u64) -> Option<u64>,
        first: u64,
        offset_of: &impl Fn(u64) -> u64,
    ) {
        let (mut offsets, mut wanted) = ([0; DEPTH], [true; DEPTH]);
        unroll!(for deep in DEPTH => {
            wanted[deep] = place(deep as u64).is_some();
            offsets[deep] = offset_of(place(deep as u64).unwrap_or(first));
        });
        let results = self.reduce::<R, WIDTH, DEPTH>(reduction, grain, &offsets);
        // Under load a read of shared memory queues behind global accesses, so these go together.
        let mut batch = [0; WIDTH];
        unroll!(for lane in WIDTH => { batch[lane] = (self.destination)((lane as u32).min(self.destinations - 1)) });
        self.issue_loads();
        let write = |destination: Address| {
            unroll!(for deep in DEPTH => {
                if wanted[deep] {
                    store(destination + offsets[deep], grain, results[deep]);
                }
            });
        };
        unroll!(for lane in WIDTH => {
            if (lane as u32) < self.destinations {
                write(batch[lane]);
            }
        });
        for index in Strided::new(WIDTH as u32, 1, self.destinations) {
            write((self.destination)(index));
        }
    }

    #[inline(always)]
    fn issue_loads(&self) {
        if self.by_warps {
            arch::issue_loads();
        }
    }

    /// Combines the sources in their order. Only a `DEPTH` of 1 takes more than `WIDTH` of them.
    #[inline(always)]
    unsafe fn reduce<R: Reduction, const WIDTH: usize, const DEPTH: usize>(
        &self,
        reduction: R,
        grain: u64,
        offsets: &[u64; DEPTH],
    ) -> [Pack; DEPTH] {
        let (mut wide, mut results) = ([reduction.widen(0); 2], [[0; 2]; DEPTH]);
        for first in Strided::new(0, WIDTH as u32, if DEPTH > 1 { 1 } else { self.sources }) {
            // Hiding the count keeps a branch for each lane. Without those the assembler widens
            // every pack at once, and runs out of registers.
            let count = arch::opaque(self.sources);
            let present = |lane: usize| lane == 0 || first + (lane as u32) < count;
            // All loads are issued before any is used.
            let (mut sources, mut packs) = ([0; WIDTH], [[[0; 2]; DEPTH]; WIDTH]);
            unroll!(for lane in WIDTH => {
                // A lane with no source reads the first again.
                sources[lane] = (self.source)(if present(lane) { first + lane as u32 } else { first });
            });
            unroll!(for lane in WIDTH => {
                unroll!(for deep in DEPTH => { packs[lane][deep] = load(sources[lane] + offsets[deep], grain) });
            });
            self.issue_loads();
            // One pack is finished before the next is widened, which saves registers.
            unroll!(for deep in DEPTH => {
                unroll!(for lane in WIDTH => {
                    let (source, pack) = (first + lane as u32, packs[lane][deep]);
                    if lane == 0 && (DEPTH > 1 || first == 0) {
                        wide = [reduction.widen(pack[0]), reduction.widen(pack[1])];
                    } else if present(lane) {
                        wide = [reduction.fold(wide[0], source, pack[0]), reduction.fold(wide[1], source, pack[1])];
                    }
                });
                results[deep] = [reduction.narrow(wide[0]), reduction.narrow(wide[1])];
            });
            if DEPTH > 1 {
                break;
            }
        }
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
