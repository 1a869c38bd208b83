// SPDX-License-Identifier: Apache-2.0
//! Threads that share a piece of work.

use crate::arch::{Strided, Thread, WARP};

/// One thread's place among those that act together: itself alone, its warp or its block.
///
/// All of a crew's threads make the same calls with it, with the same arguments, and get the same results.
#[derive(Clone, Copy, Debug)]
pub struct Crew {
    pub(crate) index: u32,
    pub(crate) size: u32,
}

/// The exponent of the least power of two that is at least `count`.
#[inline(always)]
pub(super) fn ceiling_log2(count: u32) -> u32 {
    32 - count.saturating_sub(1).leading_zeros()
}

impl Crew {
    /// The calling thread alone.
    #[inline(always)]
    pub fn thread() -> Crew {
        Crew { index: 0, size: 1 }
    }

    /// The warp of `thread`: 32 threads on a GPU, unless the block ends sooner, and one on the CPU.
    #[inline(always)]
    pub fn warp(thread: Thread) -> Crew {
        let index = thread.index() & (WARP - 1);
        Crew { index, size: (thread.block_size() - (thread.index() - index)).min(WARP) }
    }

    /// The block of `thread`.
    #[inline(always)]
    pub fn block(thread: Thread) -> Crew {
        Crew { index: thread.pinned_index(), size: thread.block_size() }
    }

    /// This thread's place in it.
    #[inline(always)]
    pub fn index(self) -> u32 {
        self.index
    }

    /// How many threads it has.
    #[inline(always)]
    pub fn size(self) -> u32 {
        self.size
    }

    /// This thread's place in its warp, if the crew is whole warps.
    #[inline(always)]
    pub(crate) fn lane(self) -> u32 {
        self.index & (WARP - 1)
    }

    #[inline(always)]
    pub(crate) fn grid(thread: Thread) -> Crew {
        Crew {
            index: thread.block() * thread.block_size() + thread.index(),
            size: thread.blocks() * thread.block_size(),
        }
    }

    /// The grid, numbered so that a little work is still spread over all its blocks.
    #[inline(always)]
    pub(crate) fn grid_by_warps(thread: Thread) -> Crew {
        let (warp, lane) = (thread.index() / WARP, thread.index() & (WARP - 1));
        Crew { index: (warp * thread.blocks() + thread.block()) * WARP + lane, ..Crew::grid(thread) }
    }

    /// The same crew with its warps renumbered, by about `part` in `parts` of a full turn. Small jobs
    /// that are done one after another then fall to different warps.
    #[inline(always)]
    pub(crate) fn turned(self, part: u32, parts: u32) -> Crew {
        let index = self.index + part * ((self.size / WARP) >> ceiling_log2(parts)) * WARP;
        Crew { index: if index < self.size { index } else { index - self.size }, ..self }
    }

    /// This thread's share of `0..count`, where `count` is below 2^31. Unlike `step_by` it cannot trap.
    #[inline(always)]
    pub fn share_of(self, count: u32) -> impl Iterator<Item = u32> {
        Strided::new(self.index, self.size, count)
    }

    /// Divides into smaller crews of whole warps, so that `jobs` jobs run side by side. Returns
    /// this thread's crew, and the jobs that fall to it. Sizes are powers of two, to spare a division.
    #[inline(always)]
    pub(crate) fn divide(self, jobs: u32) -> (Crew, Strided) {
        self.divide_into(jobs, jobs)
    }

    /// The same, with crews for only so many jobs `at_once`.
    #[inline(always)]
    pub(crate) fn divide_into(self, at_once: u32, jobs: u32) -> (Crew, Strided) {
        let shift = (31 - self.size.leading_zeros()).saturating_sub(ceiling_log2(at_once)).max(WARP.trailing_zeros());
        let (size, crew, crews) = (1 << shift, self.index >> shift, self.size >> shift);
        // Threads that are left over take no job.
        let jobs = if crew < crews { jobs } else { 0 };
        (Crew { index: self.index & (size - 1), size }, Strided::new(crew, crews, jobs))
    }

    /// What `divide` does, for a whole warp and with crews of any power of two.
    #[inline(always)]
    pub(crate) fn divide_lanes(self, jobs: u32) -> (Crew, Strided) {
        let shift = WARP.trailing_zeros().saturating_sub(ceiling_log2(jobs));
        let crew = Crew { index: self.index & ((1 << shift) - 1), size: 1 << shift };
        (crew, Strided::new(self.index >> shift, WARP >> shift, jobs))
    }
}
