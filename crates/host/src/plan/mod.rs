// SPDX-License-Identifier: Apache-2.0
//! The planner: a pure function of what all ranks share, so that all of them get the same plan.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{LINE_BYTES, Layout, Schedule};
use quoit_kernels::arch::ROW_WORDS;

use crate::Algorithm;
use crate::topology::Link;

/// How to run one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) kernel: Kernel,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) slice: u64,
    pub(crate) tile: u64,
}

/// What is agreed when a communicator is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planner {
    pub(crate) ranks: u32,
    pub(crate) link: Link,
    pub(crate) layout: Layout,
    pub(crate) max_blocks: u32,
    /// The size of every block on the CPU device. A GPU's blocks vary.
    pub(crate) cpu_threads: Option<u32>,
    pub(crate) algorithm: Algorithm,
    pub(crate) rank_order: bool,
    pub(crate) direct: bool,
}

const KIB: u64 = 1 << 10;
const WARP: u32 = 32;

impl Planner {
    pub(crate) fn plan(&self, bytes: u64) -> Plan {
        let (layout, ranks) = (self.layout, u64::from(self.ranks));
        // Slices of whole cache lines, unless that would leave ranks with nothing to do.
        let slice = bytes.div_ceil(ranks).next_multiple_of(if bytes >= 4 * KIB * ranks { 128 } else { 16 });
        let schedule = self.schedule(bytes);
        // The kernel, the bytes to share among blocks, the share that is worth a block, and the largest tile.
        let (kernel, work, worth_a_block, room) = match schedule {
            Schedule::OneShot => match self.quick(bytes) {
                Some(plan) => return plan,
                None => (Kernel::OneShot, bytes, 4 * KIB / ranks, Room::Shared(self.mail_bytes())),
            },
            Schedule::TwoShot => (Kernel::TwoShot, slice, 4 * KIB / ranks, Room::Shared(self.mail_bytes() / 2)),
            Schedule::Direct | Schedule::Staged => (Kernel::General, slice, 8 * KIB, Room::Each(layout.staging.slot)),
            Schedule::RingSimple => (Kernel::General, slice, 8 * KIB, Room::Each(layout.ring.slot)),
            Schedule::RingLl => {
                let one_of_two_rows = ROW_WORDS as u32 / 2 * 8;
                (Kernel::RingLl, slice, 4 * KIB, Room::Each((layout.ring_lines.slot / 2).min(one_of_two_rows)))
            }
        };
        let blocks = self.blocks(work, worth_a_block);
        let (blocks, largest_tile) = match room {
            Room::Each(bytes) => (blocks, bytes.into()),
            Room::Shared(bytes) => {
                let blocks = blocks.min(bytes / 16);
                (blocks, bytes / blocks / 16 * 16)
            }
        };
        let tile = work.div_ceil(blocks).next_multiple_of(128).clamp(16, largest_tile);
        let threads = self.cpu_threads.unwrap_or(kernel.max_threads());
        Plan { schedule, kernel, blocks: blocks as u32, threads, slice, tile }
    }

    fn schedule(&self, bytes: u64) -> Schedule {
        let bulk = if self.direct { Schedule::Direct } else { Schedule::Staged };
        match self.algorithm {
            Algorithm::OneShot => Schedule::OneShot,
            Algorithm::TwoShot => Schedule::TwoShot,
            Algorithm::Direct => bulk,
            Algorithm::Staged => Schedule::Staged,
            Algorithm::Ring => Schedule::RingSimple,
            Algorithm::RingLl => Schedule::RingLl,
            Algorithm::Auto => self.fastest(bytes, bulk),
        }
    }

    fn fastest(&self, bytes: u64, bulk: Schedule) -> Schedule {
        // Lines double the bytes, so they pay only while a fence costs more than that.
        let (one_shot, two_shot) = match self.link {
            Link::HostMemory => (4 * KIB, 0),
            Link::SameGpu | Link::Nvlink => (384 * KIB, 2048 * KIB),
            Link::Pcie => (32 * KIB, 256 * KIB),
        };
        let ranks = u64::from(self.ranks.max(2));
        let (few_for_one, few_for_two) = (bytes <= one_shot / (ranks - 1), bytes <= two_shot / ranks);
        // Between two ranks a second shot saves no bytes.
        if (few_for_one || few_for_two && ranks == 2) && bytes <= self.mail_bytes() {
            Schedule::OneShot
        } else if few_for_two && bytes.div_ceil(ranks) <= self.mail_bytes() / 2 {
            Schedule::TwoShot
        } else if self.link != Link::Pcie || self.rank_order {
            bulk
        } else if bytes <= 512 * KIB {
            Schedule::RingLl
        } else {
            Schedule::RingSimple
        }
    }

    /// One shot with a thread for each word, if there are threads and lines enough.
    fn quick(&self, bytes: u64) -> Option<Plan> {
        let kernel = match self.ranks {
            ..=2 => Kernel::Quick2,
            3..=4 => Kernel::Quick4,
            5..=8 => Kernel::Quick8,
            _ => return None,
        };
        let blocks = self.blocks(bytes, 2 * KIB);
        let words_in_block = u32::try_from(bytes.div_ceil(8 * blocks)).ok().filter(|_| bytes <= self.mail_bytes())?;
        // One more warp checks the headers while the others wait for data.
        let roomy = (words_in_block.next_multiple_of(WARP) + WARP).min(kernel.max_threads());
        let threads = self.cpu_threads.unwrap_or(roomy);
        let plan = Plan { schedule: Schedule::OneShot, kernel, blocks: blocks as u32, threads, slice: 0, tile: 0 };
        (words_in_block <= threads).then_some(plan)
    }

    fn blocks(&self, work: u64, worth_a_block: u64) -> u64 {
        // Only tests give the CPU's blocks several threads, and they want small calls spread too.
        let worth_a_block = if self.cpu_threads > Some(1) { 16 } else { worth_a_block };
        work.div_ceil(worth_a_block).clamp(1, self.max_blocks.into())
    }

    /// The payload of the lines from one rank to another.
    fn mail_bytes(&self) -> u64 {
        u64::from(self.layout.lines.slot) / LINE_BYTES * 8
    }
}

/// The scratch that a schedule's tiles must fit.
enum Room {
    /// Bytes for each block.
    Each(u32),
    /// Bytes for all blocks together.
    Shared(u64),
}

#[cfg(test)]
mod tests;
