// SPDX-License-Identifier: Apache-2.0
//! Plans for the kernels that are specialised for a few ranks.

use quoit_kernels::Family;
use quoit_kernels::Kernel::{self, *};
use quoit_kernels::abi::{Collective, Flow, Launch, Schedule};

use super::{FusionRoom, Plan, Planner, Shape, WARP, flows};

/// The one of a kernel's three widths that serves so many ranks.
fn of_width(ranks: u32, kernels: [Kernel; 3]) -> Option<Kernel> {
    kernels.get(ranks.max(2).next_power_of_two().ilog2() as usize - 1).copied()
}

/// Whether its calls last only microseconds once all ranks have come, and it divides no scratch by block.
pub(super) fn is_for_short_calls(kernel: Kernel) -> bool {
    !matches!(kernel, LowLatency | StagedAligned | Bulk | Messages | MulticastAllReduce)
        && kernel.family() != Family::Network
}

/// What a job has for 128-byte lines.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ll128 {
    /// For even calls and for uneven ones, the kernel and how many LL128 tiles its largest grid takes.
    kernels: [(Kernel, u64); 2],
    /// The threads that share an LL128 tile, and its payload.
    warp: u32,
    payload: u64,
    /// How many LL128 tiles fit a slot.
    in_slot: u64,
    /// The largest piece that one shot sends in lines: if a buffer is one piece, and if it has one for each rank.
    most_in_lines: [u64; 2],
}

impl Ll128 {
    pub(super) fn kernel_for(ranks: u32) -> Option<Kernel> {
        of_width(ranks, [Ll128x2, Ll128x4, Ll128x8]).filter(|_| ranks > 1)
    }

    pub(super) fn of(planner: &Planner) -> Option<Ll128> {
        let kernel = Ll128::kernel_for(planner.ranks).filter(|_| planner.layout.ll128.slot > 0)?;
        let (knobs, ranks) = (&planner.knobs, u64::from(planner.ranks));
        let (warp, payload, most_in_lines) = match planner.cpu_threads {
            None if ranks > knobs.wide_ranks => (WARP, 960, [knobs.wide_lines_bytes; 2]),
            None => (WARP, 960, [knobs.lines_bytes, knobs.lines_bytes / ranks]),
            // On the CPU they are for tests, where they take over from the small kernels.
            Some(threads) => (1, 16, [u64::from(8 * threads * planner.max_blocks); 2]),
        };
        let uneven = of_width(planner.ranks, [UnevenLl128x2, UnevenLl128x4, UnevenLl128x8])?;
        let in_grid = |kernel| planner.most_blocks(kernel) * u64::from(planner.threads(kernel) / warp);
        Some(Ll128 {
            kernels: [kernel, uneven].map(|kernel| (kernel, in_grid(kernel))),
            warp,
            payload,
            in_slot: (planner.layout.ll128.slot / (32 * warp)).into(),
            most_in_lines,
        })
    }

    /// Whether a call of one shot or two, with such pieces, goes in LL128 tiles.
    pub(super) fn carry(self, shape: Shape, schedule: Schedule, piece: u64) -> bool {
        let legs = if schedule == Schedule::TwoShot { 2 } else { 1 };
        let is_worth_it = legs == 2 || piece > self.most_in_lines[usize::from(!flows::can_be_sliced(shape.collective))];
        // No small kernel takes an uneven call.
        let is_worth_it = is_worth_it || shape.collective.has_counts();
        is_worth_it && piece.div_ceil(self.payload) <= self.kernel_of(shape).1.min(self.in_slot / legs)
    }

    fn kernel_of(self, shape: Shape) -> (Kernel, u64) {
        self.kernels[usize::from(shape.collective.has_counts())]
    }
}

impl Planner {
    fn specialises(&self) -> bool {
        self.ranks <= 8 && !self.is_traced
    }

    /// One shot with a thread for each word of a piece, if there are threads and lines enough.
    pub(super) fn small(&self, shape: Shape, flow: Flow) -> Option<Plan> {
        let kernel = match shape.collective {
            Collective::AllReduce => of_width(self.ranks, [SmallAllReduce2, SmallAllReduce4, SmallAllReduce8])?,
            Collective::AllGatherV | Collective::ReduceScatterV => return None,
            _ => of_width(self.ranks, [Small2, Small4, Small8])?,
        };
        // A second block costs as much as many more threads, and each peer adds to a thread's work.
        let knobs = &self.knobs;
        let is_wide = u64::from(self.ranks) > knobs.wide_ranks && flow.piece > knobs.wide_bytes;
        let blocks =
            self.blocks(kernel, flow.piece, if is_wide { knobs.wide_block_bytes } else { knobs.small_block_bytes });
        let words_in_block = u16::try_from(flow.piece.div_ceil(8 * blocks)).ok().map(u32::from)?;
        let threads = self.with_spare_warps(kernel, words_in_block);
        let fits = self.specialises() && words_in_block <= threads && flow.piece <= self.ll_bytes();
        fits.then_some(Plan { schedule: Schedule::OneShot, kernel, blocks: blocks as u32, threads, flow, tile: 0 })
    }

    /// One shot or two with a warp for each LL128 tile of a piece, if the call suits those.
    pub(super) fn in_ll128(&self, shape: Shape, schedule: Schedule, flow: Flow) -> Option<Plan> {
        let ll128 = self.model.ll128.filter(|ll128| ll128.carry(shape, schedule, flow.piece))?;
        let ((kernel, _), count) = (ll128.kernel_of(shape), flow.piece.div_ceil(ll128.payload));
        let most_in_block = u64::from(self.threads(kernel) / ll128.warp);
        let blocks = count.div_ceil(self.knobs.ll128_block_tiles.min(most_in_block)).clamp(1, self.most_blocks(kernel));
        let threads = self.with_spare_warps(kernel, count.div_ceil(blocks) as u32 * ll128.warp);
        Some(Plan { schedule, kernel, blocks: blocks as u32, threads, flow, tile: 0 })
    }

    /// How to run so many `messages` if no end has two, and the `largest` is short.
    pub(crate) fn small_messages(&self, largest: Shape, messages: usize) -> Option<Plan> {
        let plan = self.plan(largest);
        let suits = plan.kernel == Messages && self.ranks <= 32 && largest.bytes <= self.layout.short_message();
        (suits && !self.is_traced).then(|| self.in_lines(plan, SmallMessages, largest.bytes, messages))
    }

    /// How to run an uneven all-to-all if the `largest` part that this rank sends or receives is short.
    pub(crate) fn small_all_to_all_v(&self, shape: Shape, largest: u64) -> Option<Plan> {
        let plan = self.plan(shape);
        let suits = plan.kernel == Messages && self.specialises() && self.layout.is_short_route(largest, self.ranks);
        suits.then(|| self.in_lines(plan, SmallAllToAllV, largest, 2 * self.ranks as usize))
    }

    /// A thread for each word that goes one way, as far as the blocks have them.
    fn in_lines(&self, plan: Plan, kernel: Kernel, largest: u64, messages: usize) -> Plan {
        let crews = (messages / 2).next_power_of_two() as u32;
        let blocks = self.line_blocks(u64::from(crews) * largest);
        let words = largest.div_ceil(8 * u64::from(blocks)) as u32;
        let busy_threads = if crews == 1 { words } else { crews * words.next_power_of_two().max(WARP) };
        Plan { kernel, blocks, threads: self.with_spare_warps(kernel, busy_threads), ..plan }
    }

    fn with_spare_warps(&self, kernel: Kernel, busy_threads: u32) -> u32 {
        let roomy = (busy_threads.next_multiple_of(WARP) + self.knobs.spare_warps as u32 * WARP).max(WARP);
        self.cpu_threads.unwrap_or(roomy.min(self.threads(kernel)))
    }

    /// How to run so many calls of a chain at once, of which the largest has so many bytes.
    pub(crate) fn fused(&self, chained: Plan, calls: usize, largest: u64) -> Plan {
        // Each call gets an equal crew, of at least a warp.
        let work = calls.next_power_of_two() as u64 * largest.next_power_of_two().max(8 * u64::from(WARP));
        let blocks = self.blocks(Kernel::FusedGroup, work, self.knobs.fused_block_bytes) as u32;
        Plan { kernel: Kernel::FusedGroup, blocks, threads: self.threads(Kernel::FusedGroup), ..chained }
    }

    /// What the job has for fused groups, if it has them.
    pub(crate) fn fusion_room(&self) -> Option<FusionRoom> {
        self.specialises().then(|| FusionRoom {
            ranks: self.ranks.into(),
            lines: self.ll_bytes() / 8,
            warp: if self.cpu_threads.is_some() { 1 } else { WARP.into() },
            worthwhile_bytes: self.knobs.fused_saving_bytes,
        })
    }

    /// The kernel for this rank's `launch`. Unlike a plan it may depend on the rank's own buffers, as peers cannot tell.
    /// `offsets` has the bits of all the offsets in an uneven flow's list.
    pub(crate) fn kernel_for(&self, plan: &Plan, launch: &Launch, offsets: u64) -> Kernel {
        let is_staged = plan.kernel == Bulk && plan.schedule != Schedule::RingSimple && !launch.header.is_reachable();
        let offsets = offsets | plan.flow.input_stride | plan.flow.output_stride;
        let is_aligned = (launch.input | launch.output | offsets).is_multiple_of(16);
        // One thread of the CPU does best with the general kernel's long runs.
        let suits = is_staged && is_aligned && self.specialises() && self.cpu_threads != Some(1);
        if suits && plan.flow.piece <= self.knobs.staged_aligned_bytes { StagedAligned } else { plan.kernel }
    }
}
