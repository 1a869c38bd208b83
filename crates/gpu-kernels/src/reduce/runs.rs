// SPDX-License-Identifier: Apache-2.0
//! The body of a transfer for a crew of one thread on the CPU: plain loops, which its compiler turns
//! into vector code and `memcpy`.

use super::copy_loop::CopyLoop;
use super::Reduction;
use crate::arch::{self, Address};

/// The half words of each source that are reduced before any is written. They stay in the nearest cache.
const RUN: usize = 512;

/// These loops work on half words, as the compiler does not see that both halves of a word are treated alike.
#[inline(always)]
fn add(sum: impl Reduction, first: u64, source: u32, second: u64) -> u32 {
    sum.narrow(sum.fold(sum.widen(first), source, second)) as u32
}

impl<S: Fn(u32) -> Address, D: Fn(u32) -> Address> CopyLoop<S, D> {
    /// Moves `bytes` aligned bytes from `start`, for a copy or a specialised sum.
    ///
    /// # Safety
    /// As for `whole_pieces`.
    #[inline(always)]
    pub(super) unsafe fn in_runs(&self, reduction: impl Reduction, start: u64, bytes: u64) {
        // Several destinations of one source read it while it is still in cache.
        let run = match (self.sources, self.destinations) {
            (1, 1) => bytes,
            (1, _) => 16 << 10,
            _ => RUN as u64 * 4,
        };
        let mut at = start + self.in_registers(reduction, start, bytes);
        let mut results = [0; RUN];
        while at < start + bytes {
            let length = run.min(start + bytes - at);
            let from = if self.sources == 1 {
                (self.source)(0) + at
            } else {
                self.reduce_run(reduction, at, &mut results[..length as usize / 4]);
                results.as_ptr() as Address
            };
            for to in (0..self.destinations).map(|index| (self.destination)(index) + at).filter(|&to| to != from) {
                core::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, length as usize);
            }
            at += length;
        }
    }

    /// With two sources and at most two destinations, moves whole cache lines in one pass. Returns how much it moved.
    #[inline(always)]
    unsafe fn in_registers(&self, reduction: impl Reduction, start: u64, bytes: u64) -> u64 {
        type Line = [u32; 16];
        let whole = if self.sources == 2 && self.destinations <= 2 { bytes & !63 } else { return 0 };
        let (from, to) = ([0, 1].map(&self.source), [0, self.destinations - 1].map(&self.destination));
        for at in (start..start + whole).step_by(64) {
            let [mut sums, second] = from.map(|source| ((source + at) as *const Line).read());
            sums.iter_mut().zip(second).for_each(|(sum, term)| *sum = add(reduction, (*sum).into(), 1, term.into()));
            to.iter().for_each(|destination| ((destination + at) as *mut Line).write(sums));
        }
        whole
    }

    #[inline(always)]
    unsafe fn reduce_run<R: Reduction>(&self, reduction: R, at: u64, results: &mut [u32]) {
        let halves = |source| {
            let first = (self.source)(source) + at;
            (0..).map(move |index: u64| arch::load(first + index * 4, 4))
        };
        // Otherwise narrowing between sources would round more than once.
        if self.sources == 2 || R::ELEMENT == 4 {
            let pairs = halves(0).zip(halves(1));
            results.iter_mut().zip(pairs).for_each(|(sum, (first, second))| *sum = add(reduction, first, 1, second));
            for source in 2..self.sources {
                results
                    .iter_mut()
                    .zip(halves(source))
                    .for_each(|(sum, half)| *sum = add(reduction, (*sum).into(), source, half));
            }
            return;
        }
        let mut wide = [reduction.widen(0); RUN];
        let wide = &mut wide[..results.len()];
        wide.iter_mut().zip(halves(0)).for_each(|(sum, half)| *sum = reduction.widen(half));
        for source in 1..self.sources {
            wide.iter_mut().zip(halves(source)).for_each(|(sum, half)| *sum = reduction.fold(*sum, source, half));
        }
        results.iter_mut().zip(wide).for_each(|(result, sum)| *result = reduction.narrow(*sum) as u32);
    }
}
