// SPDX-License-Identifier: Apache-2.0
//! The schedule, the flow and the grid of a call across hosts. All ranks get the same.

use quoit_kernels::Kernel;
use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::Schedule;

use super::types::Hosts;
use super::{Plan, Planner, Shape, messages};
use crate::Algorithm;

pub(super) fn plan(planner: &Planner, hosts: Hosts, shape: Shape) -> Plan {
    let (schedule, layout, region) = (schedule(planner, shape), planner.layout, hosts.region);
    let pieces = match (schedule, shape.collective) {
        (Schedule::Swap, _) => hosts.rails,
        // The order of hosts follows from the owner, so every element gets the same one.
        (Schedule::Hierarchical, AllReduce) if planner.batch_invariant => 1,
        _ => planner.ranks,
    };
    let flow = planner.flow(shape, schedule, pieces.into());
    let (most_blocks, room) = match schedule {
        Schedule::Messages => return messages::general(planner, shape),
        Schedule::InOrder => (1, region.pool_tile.min(layout.ring_lines.slot)),
        Schedule::RingSimple => (region.blocks, region.tile.min(layout.ring.slot)),
        _ => (region.blocks, region.tile.min(layout.staging.slot)),
    };
    let kernel = Kernel::AcrossHosts;
    let blocks = planner.blocks(kernel, flow.piece, planner.knobs.network_block_bytes).min(most_blocks.into());
    let tile = planner.tile(flow, blocks, room.into());
    Plan::new(schedule, kernel, blocks as u32, planner.threads(kernel), flow, tile)
}

fn schedule(planner: &Planner, shape: Shape) -> Schedule {
    match (shape.collective.evened(), planner.algorithm) {
        (AllToAll | AllToAllV | Gather | Scatter | Messages, _) => Schedule::Messages,
        (Barrier, _) => Schedule::Hierarchical,
        (AllReduce | ReduceScatter | Reduce, _) if planner.keeps_rank_order() => Schedule::InOrder,
        (AllReduce | ReduceScatter | Reduce, _) if planner.batch_invariant => Schedule::Hierarchical,
        (_, Algorithm::Ring | Algorithm::RingLl) => Schedule::RingSimple,
        (_, Algorithm::Hierarchical) => Schedule::Hierarchical,
        _ => planner.choices.get(shape),
    }
}
