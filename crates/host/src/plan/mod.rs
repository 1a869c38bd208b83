// SPDX-License-Identifier: Apache-2.0
//! The planner: a pure function of what all ranks share, so that all of them get the same plan.

mod across;
mod agreement;
mod capacity;
mod choices;
mod few;
mod flows;
mod fusion_room;
mod model;
mod shares;

pub(crate) use across::Hosts;

use choices::Choices;
use few::Ll128;
pub(crate) use fusion_room::FusionRoom;
pub(crate) use model::Model;
use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Flow, Layout, RankSet, Schedule};
use quoit_kernels::arch::ROW_WORDS;

use crate::Algorithm;
use crate::base::topology::Link;
use crate::base::tuning::Knobs;

/// How to run one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) kernel: Kernel,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) flow: Flow,
    pub(crate) tile: u64,
}

/// All that a plan depends on in a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) collective: Collective,
    /// The size of its count, or of the largest of its counts.
    pub(crate) bytes: u64,
}

/// What is agreed when a communicator is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planner {
    pub(crate) ranks: u32,
    pub(crate) link: Link,
    pub(crate) layout: Layout,
    /// The most blocks in a launch.
    pub(crate) max_blocks: u32,
    /// The same for a kernel that is specialised for short calls.
    pub(crate) max_short_blocks: u32,
    /// The same for any other collective that holds its blocks while it waits for late peers.
    pub(crate) max_waiting_blocks: u32,
    /// The size of every block on the CPU device. A GPU's blocks vary.
    pub(crate) cpu_threads: Option<u32>,
    pub(crate) algorithm: Algorithm,
    pub(crate) rank_order: bool,
    /// Whether an element's order must not depend on the call's size. If `rank_order` is set, that sees to it.
    pub(crate) batch_invariant: bool,
    pub(crate) direct: bool,
    /// Whether it must keep to the general kernels, which alone keep a trace ring.
    pub(crate) is_traced: bool,
    /// As in [`Capacity`](crate::device::Capacity).
    pub(crate) chains_launches: bool,
    /// Whether some ranks are in different processes, and so can address only each other's windows.
    pub(crate) apart: bool,
    /// None if there is one host.
    pub(crate) hosts: Option<Hosts>,
    pub(crate) knobs: Knobs,
    pub(crate) model: Model,
    pub(crate) choices: Choices,
}

const WARP: u32 = 32;
/// A message may wait with so many blocks.
const FEW_BLOCKS: u32 = 4;
/// From this size on, another kernel's few microseconds add little to a call.
const LARGE_CALL: u64 = 2 << 20;

impl Planner {
    pub(crate) fn plan(&self, shape: Shape) -> Plan {
        if let Some(hosts) = self.hosts {
            return self.plan_across(hosts, shape);
        }
        let (layout, ranks, schedule) = (self.layout, u64::from(self.ranks), self.schedule(shape));
        let flow_of = match schedule {
            _ if self.stages_in_one_step(schedule, shape) => Schedule::OneShot,
            Schedule::Staged if self.is_rooted_pair(shape) => Schedule::RingSimple,
            _ => schedule,
        };
        let hands_back = self.cpu_threads == Some(1) && shape.collective == Collective::AllReduce;
        let spares_root = self.spares_root(schedule, shape);
        let flow = Flow { hands_back, spares_root, ..self.flow(shape, flow_of, ranks - u64::from(spares_root)) };
        let knobs = &self.knobs;
        // The kernel, the share of a piece that is worth a block, and the room for tiles.
        let (kernel, worth_a_block, room) = match schedule {
            Schedule::OneShot => match self.in_ll128(shape, schedule, flow).or_else(|| self.small(shape, flow)) {
                Some(plan) => return plan,
                None => (Kernel::LowLatency, knobs.lines_block_bytes / ranks, Room::Shared(self.ll_bytes())),
            },
            Schedule::TwoShot => match self.in_ll128(shape, schedule, flow) {
                Some(plan) => return plan,
                None => (Kernel::LowLatency, knobs.lines_block_bytes / ranks, Room::Shared(self.ll_bytes() / 2)),
            },
            Schedule::Direct | Schedule::Staged => {
                (Kernel::Bulk, knobs.bulk_block_bytes, Room::Each(self.staged_tile(flow)))
            }
            Schedule::RingSimple => (Kernel::Bulk, knobs.ring_block_bytes, Room::Each(layout.ring.slot)),
            Schedule::RingLl => {
                let one_of_two_rows = ROW_WORDS as u32 / 2 * 8;
                (
                    Kernel::LowLatency,
                    knobs.ring_ll_block_bytes,
                    Room::Each((layout.ring_lines.slot / 2).min(one_of_two_rows)),
                )
            }
            _ => return self.messages(Kernel::Messages, shape, flow),
        };
        let blocks = self.blocks(kernel, flow.piece, worth_a_block);
        let blocks = if self.is_large(shape) { blocks } else { blocks.min(self.max_waiting_blocks.into()) };
        let (blocks, largest_tile) = match room {
            Room::Each(bytes) => (blocks, bytes.into()),
            Room::Shared(bytes) => {
                let blocks = blocks.min(bytes / 16);
                (blocks, bytes / blocks / 16 * 16)
            }
        };
        let tile = self.tile(flow, blocks, largest_tile);
        let flow = Flow { lag: self.lag(schedule, flow.piece.div_ceil(blocks * tile)), ..flow };
        Plan { schedule, kernel, blocks: blocks as u32, threads: self.threads(kernel), flow, tile }
    }

    /// How to run a small call as one of several in a launch. Peers cannot tell it from the call's
    /// own plan: in one round, a word has the same line whichever block sends it.
    pub(crate) fn plan_for_chain(&self, shape: Shape) -> Option<Plan> {
        let (plan, kernel) = (self.plan(shape), Kernel::LowLatency);
        let is_one_round = plan.kernel != kernel || plan.flow.piece <= u64::from(plan.blocks) * plan.tile;
        let tile = plan.flow.piece.max(1).next_multiple_of(16);
        let is_small = tile * u64::from(self.ranks) <= self.knobs.chain_bytes;
        let chained = Plan { kernel, blocks: 1, threads: self.threads(kernel), tile, ..plan };
        let is_in_lines = plan.schedule == Schedule::OneShot && Some(plan.kernel) != Ll128::kernel_for(self.ranks);
        // The launches of a chain cannot carry lists of their own.
        (is_in_lines && is_one_round && is_small && !shape.collective.has_counts()).then_some(chained)
    }

    fn schedule(&self, shape: Shape) -> Schedule {
        let is_likely_staged =
            self.apart && (self.stages_in_one_step(Schedule::Staged, shape) || self.is_rooted_pair(shape));
        // The direct schedule counts its chunks in 32 bits, and the CPU's have 64 bytes.
        let can_be_direct = self.direct && shape.bytes < 1 << 37;
        let bulk = if can_be_direct && !is_likely_staged { Schedule::Direct } else { Schedule::Staged };
        let has_ring = flows::has_ring(shape.collective);
        match (shape.collective, self.algorithm) {
            (Collective::AllToAllV | Collective::Messages, _) => Schedule::Messages,
            (_, Algorithm::TwoShot) if flows::can_be_sliced(shape.collective) => Schedule::TwoShot,
            (_, Algorithm::OneShot | Algorithm::TwoShot) => Schedule::OneShot,
            (_, Algorithm::Direct) => bulk,
            (_, Algorithm::Staged) => Schedule::Staged,
            (_, Algorithm::Ring) if has_ring => Schedule::RingSimple,
            (_, Algorithm::RingLl) if has_ring => Schedule::RingLl,
            _ => match self.choices.get(shape) {
                Schedule::Direct if self.stages_with_one_barrier(shape) => Schedule::Staged,
                Schedule::Direct => bulk,
                schedule => schedule,
            },
        }
    }

    /// A tile's block depends only on its message's size and its place there, so the two ends' grids may differ.
    fn messages(&self, kernel: Kernel, largest: Shape, flow: Flow) -> Plan {
        let tile = self.layout.largest_tile();
        let blocks = match largest.collective {
            Collective::AllToAllV => self.max_blocks,
            // Further blocks may find nothing to do here, so each must be worth more than in the small kernel.
            _ if largest.bytes <= self.layout.short_message() => self.line_blocks(largest.bytes / 4),
            _ => self.layout.tile_blocks(largest.bytes),
        };
        Plan { schedule: Schedule::Messages, kernel, blocks, threads: self.threads(kernel), flow, tile }
    }

    /// How many blocks share so many bytes of short messages.
    fn line_blocks(&self, bytes: u64) -> u32 {
        (self.blocks(Kernel::Messages, bytes, self.knobs.message_block_bytes) as u32).min(self.layout.line_blocks())
    }

    /// Where no result goes on to another rank, staging takes one fence to the direct schedule's two.
    fn stages_with_one_barrier(&self, shape: Shape) -> bool {
        matches!(shape.collective.evened(), Collective::ReduceScatter | Collective::Scatter | Collective::AllToAll)
            && self.cpu_threads.is_none()
            && shape.bytes.saturating_mul(self.ranks.into()) <= self.knobs.one_barrier_bytes
    }

    /// Between two ranks a broadcast or a reduce is best staged as a ring would have it, in one leg. Slices would send
    /// half of the data there and back.
    fn is_rooted_pair(&self, shape: Shape) -> bool {
        self.ranks == 2 && matches!(shape.collective, Collective::Broadcast | Collective::Reduce)
    }

    /// All of a broadcast or a reduce crosses the root's link once. If the root owned a slice too, the link would carry
    /// nearly twice that. Cores have no links, so on the CPU the root takes its share.
    fn spares_root(&self, schedule: Schedule, shape: Shape) -> bool {
        matches!(schedule, Schedule::Direct | Schedule::Staged)
            && matches!(shape.collective, Collective::Broadcast | Collective::Reduce)
            && self.ranks > 2
            && self.cpu_threads != Some(1)
    }

    /// Between two CPU ranks slices save no bytes, and cost a barrier.
    fn stages_in_one_step(&self, schedule: Schedule, shape: Shape) -> bool {
        (schedule, shape.collective, self.link, self.ranks)
            == (Schedule::Staged, Collective::AllReduce, Link::HostMemory, 2)
            && shape.bytes <= self.knobs.one_step_bytes
    }

    /// A step ends in a barrier, which must be worth its time; but what it sends should stay in cache until it is read.
    fn staged_tile(&self, flow: Flow) -> u32 {
        let room = self.layout.staging.slot * if flow.has_one_phase() { 2 } else { 1 };
        // In an all-reduce every rank fills both legs.
        let is_doubled =
            flow.sources == RankSet::All && flow.destinations == RankSet::All && self.cpu_threads.is_none();
        let wanted = self.knobs.step_bytes / u64::from((self.ranks.max(2) - 1) << u32::from(is_doubled));
        let tile = wanted.max(self.knobs.least_step_bytes).min(room.into()) as u32;
        // A warp copies 4 KiB at a time.
        if tile < 4096 { tile } else { tile & !4095 }
    }

    /// A longer lag adds steps at both ends of a call, so a block must have some `tiles` for it to pay.
    fn lag(&self, schedule: Schedule, tiles: u64) -> u8 {
        let is_staged = matches!(schedule, Schedule::Direct | Schedule::Staged);
        if is_staged && self.layout.staging_depth == 4 && tiles >= self.knobs.pipelined_tiles { 2 } else { 1 }
    }

    /// Whether the call is large enough on every rank to wait for its peers in one warp.
    fn is_large(&self, Shape { collective, bytes }: Shape) -> bool {
        let parts = match collective {
            Collective::AllGather | Collective::ReduceScatter | Collective::AllToAll => self.ranks,
            _ => 1,
        };
        bytes.saturating_mul(parts.into()) >= LARGE_CALL
    }

    /// Whether a launch that moves so many `bytes` waits for its peers in one warp first. That costs it a few
    /// microseconds. It is each rank's own choice, as peers cannot tell.
    pub(crate) fn awaits_peers(&self, blocks: u32, is_call: bool, bytes: u64) -> bool {
        let least = match (self.knobs.await_bytes, self.cpu_threads) {
            (Some(least), _) => least,
            _ if blocks == 1 => return false,
            // Only tests give the CPU's blocks several threads.
            (None, Some(threads)) => return threads > 1 && self.can_await_peers(is_call),
            (None, None) if is_call => LARGE_CALL,
            (None, None) => return blocks > FEW_BLOCKS && self.can_await_peers(is_call),
        };
        bytes >= least && self.can_await_peers(is_call)
    }

    /// That kernel keeps no trace ring, and sees only its own host. A launch behind it that held up other streams could
    /// cause a deadlock.
    fn can_await_peers(&self, is_call: bool) -> bool {
        self.ranks > 1 && !self.is_traced && self.chains_launches && (self.hosts.is_none() || !is_call)
    }

    fn flow(&self, shape: Shape, schedule: Schedule, pieces: u64) -> Flow {
        flows::flow(shape.collective, schedule, shape.bytes, pieces, self.knobs.aligned_slice_bytes)
    }

    /// A block's share of a piece, or as much of it as there is `room` for.
    fn tile(&self, flow: Flow, blocks: u64, room: u64) -> u64 {
        flow.piece.div_ceil(blocks).next_multiple_of(128).min(room).min(self.knobs.tile_bytes).max(16) / 16 * 16
    }

    fn threads(&self, kernel: Kernel) -> u32 {
        self.cpu_threads.unwrap_or(kernel.max_threads().min(self.knobs.threads as u32 / WARP * WARP))
    }

    fn blocks(&self, kernel: Kernel, work: u64, worth_a_block: u64) -> u64 {
        // Only tests give the CPU's blocks several threads, and they want small calls spread too.
        let worth_a_block = if self.cpu_threads > Some(1) { 16 } else { worth_a_block };
        work.div_ceil(worth_a_block).clamp(1, self.most_blocks(kernel))
    }

    fn most_blocks(&self, kernel: Kernel) -> u64 {
        self.knobs
            .blocks
            .min(if few::is_for_short_calls(kernel) { self.max_short_blocks } else { self.max_blocks }.into())
    }

    fn ll_bytes(&self) -> u64 {
        self.model.ll_bytes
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
