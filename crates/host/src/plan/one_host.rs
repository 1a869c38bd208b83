// SPDX-License-Identifier: Apache-2.0
//! The schedule, the flow and the grid of a call on one host. All ranks get the same.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Flow, RankSet, Schedule};
use quoit_kernels::arch::ROW_WORDS;

use super::{Plan, Planner, Shape, flows, messages, small};
use crate::Algorithm;
use crate::base::topology::Link;

/// From this size on, another kernel's few microseconds add little to a call.
pub(super) const LARGE_CALL: u64 = 2 << 20;

/// The scratch that a schedule's tiles must fit.
enum Room {
    /// Bytes for each block.
    Each(u32),
    /// Bytes for all blocks together.
    Shared(u64),
}

pub(super) fn plan(planner: &Planner, shape: Shape) -> Plan {
    let schedule = schedule(planner, shape);
    let flow = flow(planner, schedule, shape);
    let small = match schedule {
        Schedule::Messages => return messages::general(planner, shape),
        Schedule::OneShot => small::ll128(planner, shape, schedule, flow).or_else(|| small::ll(planner, shape, flow)),
        Schedule::TwoShot => small::ll128(planner, shape, schedule, flow),
        _ => None,
    };
    small.unwrap_or_else(|| general(planner, shape, schedule, flow))
}

fn flow(planner: &Planner, schedule: Schedule, shape: Shape) -> Flow {
    let pattern = match schedule {
        _ if stages_in_one_step(planner, schedule, shape) => Schedule::OneShot,
        Schedule::Staged if is_staged_whole(planner, shape) => Schedule::RingSimple,
        _ => schedule,
    };
    let spares_root = pattern == schedule && spares_root(planner, schedule, shape);
    Flow { spares_root, ..planner.flow(shape, pattern, u64::from(planner.ranks) - u64::from(spares_root)) }
}

/// For the kernels that take any number of ranks.
fn general(planner: &Planner, shape: Shape, schedule: Schedule, flow: Flow) -> Plan {
    let Planner { knobs, layout, model, .. } = planner;
    let worth_an_ll_block = knobs.lines_block_bytes / u64::from(planner.ranks);
    // The kernel, the share of a piece that is worth a block, and the room for tiles.
    let (kernel, worth_a_block, room) = match schedule {
        Schedule::OneShot => (Kernel::LowLatency, worth_an_ll_block, Room::Shared(model.ll_bytes)),
        Schedule::TwoShot => (Kernel::LowLatency, worth_an_ll_block, Room::Shared(model.ll_bytes / 2)),
        Schedule::RingSimple => (Kernel::Ring, knobs.ring_block_bytes, Room::Each(layout.ring.slot)),
        Schedule::RingLl => {
            let one_of_two_rows = ROW_WORDS as u32 / 2 * 8;
            (
                Kernel::LowLatency,
                knobs.ring_ll_block_bytes,
                Room::Each((layout.ring_lines.slot / 2).min(one_of_two_rows)),
            )
        }
        _ => (Kernel::Bulk, knobs.bulk_block_bytes, Room::Each(staged_tile(planner, flow))),
    };
    let blocks = planner.blocks(kernel, flow.piece, worth_a_block);
    let blocks = if is_large(planner, shape) { blocks } else { blocks.min(planner.max_waiting_blocks.into()) };
    let (blocks, largest_tile) = match room {
        Room::Each(bytes) => (blocks, bytes.into()),
        Room::Shared(bytes) => {
            let blocks = blocks.min(bytes / 16);
            (blocks, bytes / blocks / 16 * 16)
        }
    };
    let tile = planner.tile(flow, blocks, largest_tile);
    let flow = Flow { lag: lag(planner, schedule, flow.piece.div_ceil(blocks * tile)), ..flow };
    Plan::new(schedule, kernel, blocks as u32, planner.threads(kernel), flow, tile)
}

fn schedule(planner: &Planner, shape: Shape) -> Schedule {
    let is_likely_staged =
        planner.apart && (stages_in_one_step(planner, Schedule::Staged, shape) || is_rooted_pair(planner, shape));
    // The direct schedule counts its chunks in 32 bits, and the CPU's have 64 bytes.
    let can_be_direct = planner.direct && shape.bytes < 1 << 37;
    let bulk = if can_be_direct && !is_likely_staged { Schedule::Direct } else { Schedule::Staged };
    let has_ring = flows::has_ring(shape.collective);
    match (shape.collective, planner.algorithm) {
        (Collective::AllToAllV | Collective::Messages, _) => Schedule::Messages,
        (_, Algorithm::TwoShot) if flows::can_be_sliced(shape.collective) => Schedule::TwoShot,
        (_, Algorithm::OneShot | Algorithm::TwoShot) => Schedule::OneShot,
        (_, Algorithm::Direct) => bulk,
        (_, Algorithm::Staged) => Schedule::Staged,
        (_, Algorithm::Ring) if has_ring => Schedule::RingSimple,
        (_, Algorithm::RingLl) if has_ring => Schedule::RingLl,
        _ => match planner.choices.get(shape) {
            Schedule::Direct if stages_with_one_barrier(planner, shape) => Schedule::Staged,
            Schedule::Direct => bulk,
            schedule => schedule,
        },
    }
}

/// Where no result goes on to another rank, staging takes one fence to the direct schedule's two.
fn stages_with_one_barrier(planner: &Planner, shape: Shape) -> bool {
    matches!(shape.collective.evened(), Collective::ReduceScatter | Collective::Scatter | Collective::AllToAll)
        && planner.cpu_threads.is_none()
        && shape.bytes.saturating_mul(planner.ranks.into()) <= planner.knobs.one_barrier_bytes
}

/// Between two ranks a broadcast or a reduce is best staged as a ring would have it, in one phase. Slices would send
/// half of the data there and back.
fn is_rooted_pair(planner: &Planner, shape: Shape) -> bool {
    planner.ranks == 2 && matches!(shape.collective, Collective::Broadcast | Collective::Reduce)
}

/// So is any broadcast through host memory, where the root writes it once and all others read that.
fn is_staged_whole(planner: &Planner, shape: Shape) -> bool {
    is_rooted_pair(planner, shape) || (planner.link, shape.collective) == (Link::ThroughHost, Collective::Broadcast)
}

/// All of a broadcast or a reduce crosses the root's link once. If the root owned a slice too, the link would carry
/// nearly twice that. Cores have no links, so on the CPU the root takes its share.
fn spares_root(planner: &Planner, schedule: Schedule, shape: Shape) -> bool {
    matches!(schedule, Schedule::Direct | Schedule::Staged)
        && matches!(shape.collective, Collective::Broadcast | Collective::Reduce)
        && planner.ranks > 2
        && planner.cpu_threads != Some(1)
}

/// Between two CPU ranks slices save no bytes, and cost a barrier.
fn stages_in_one_step(planner: &Planner, schedule: Schedule, shape: Shape) -> bool {
    (schedule, shape.collective, planner.link, planner.ranks)
        == (Schedule::Staged, Collective::AllReduce, Link::HostMemory, 2)
        && shape.bytes <= planner.knobs.one_step_bytes
}

/// A step ends in a barrier, which must be worth its time; but what it sends should stay in cache until it is read.
fn staged_tile(planner: &Planner, flow: Flow) -> u32 {
    let room = planner.layout.staging.slot * if flow.has_one_phase() { 2 } else { 1 };
    // In an all-reduce every rank fills both phases.
    let is_doubled = flow.sources == RankSet::All && flow.destinations == RankSet::All && planner.cpu_threads.is_none();
    let tiles_in_step = u64::from((planner.ranks.max(2) - 1) << u32::from(is_doubled));
    let wanted = match planner.link {
        // The one tile of a broadcast serves all ranks.
        Link::ThroughHost if (flow.owners, flow.destinations) == (RankSet::Root, RankSet::All) => {
            planner.knobs.through_host_step_bytes
        }
        Link::ThroughHost => planner.knobs.through_host_step_bytes / tiles_in_step,
        _ => planner.knobs.step_bytes / tiles_in_step,
    };
    let tile = wanted.max(planner.knobs.least_step_bytes).min(room.into()) as u32;
    // A warp copies 4 KiB at a time.
    if tile < 4096 { tile } else { tile & !4095 }
}

/// A longer lag adds steps at both ends of a call, so a block must have some `tiles` for it to pay.
fn lag(planner: &Planner, schedule: Schedule, tiles: u64) -> u8 {
    let is_staged = matches!(schedule, Schedule::Direct | Schedule::Staged);
    if is_staged && planner.layout.staging_depth == 4 && tiles >= planner.knobs.pipelined_tiles { 2 } else { 1 }
}

/// Whether the call is large enough on every rank to wait for its peers in one warp.
fn is_large(planner: &Planner, Shape { collective, bytes }: Shape) -> bool {
    let parts = match collective {
        Collective::AllGather | Collective::ReduceScatter | Collective::AllToAll => planner.ranks,
        _ => 1,
    };
    bytes.saturating_mul(parts.into()) >= LARGE_CALL
}
