// SPDX-License-Identifier: Apache-2.0
//! The schedule, the program, the flow and the grid of a call across hosts. All ranks get the same.

use quoit_kernels::Kernel;
use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::{Collective, HostTree, Schedule};

use super::flows::has_pieces;
use super::programs::Recipe;
use super::types::Hosts;
use super::{Plan, Planner, Shape, messages};
use crate::Algorithm;

const KERNEL: Kernel = Kernel::AcrossHosts;

pub(super) fn plan(planner: &Planner, hosts: Hosts, shape: Shape) -> Plan {
    let (schedule, layout, region) = (schedule(planner, shape), planner.layout, hosts.region);
    let (most_blocks, room) = match schedule {
        Schedule::Messages => return messages::across_hosts(planner, hosts, shape),
        Schedule::InOrder => (1, region.pool_tile.min(layout.ring_lines.slot)),
        Schedule::RingSimple => (region.blocks, region.tile.min(layout.ring.slot)),
        _ => return with_program(planner, hosts, shape, schedule).0,
    };
    let flow = planner.flow(shape, schedule, planner.ranks.into());
    let blocks = planner.blocks(KERNEL, flow.piece, planner.knobs.network_block_bytes).min(most_blocks.into());
    let tile = planner.tile(flow, blocks, room.into());
    Plan::new(schedule, KERNEL, blocks as u32, planner.threads(KERNEL), flow, tile)
}

fn schedule(planner: &Planner, shape: Shape) -> Schedule {
    match (shape.collective.evened(), planner.algorithm) {
        (AllToAll | AllToAllV | Gather | Scatter | Messages, _) => Schedule::Messages,
        (Barrier, _) => Schedule::Doubling,
        (AllReduce | ReduceScatter | Reduce, _) if planner.keeps_rank_order() => Schedule::InOrder,
        (_, Algorithm::Ring | Algorithm::RingLl) => Schedule::RingSimple,
        (_, Algorithm::Hierarchical) => Schedule::Hierarchical,
        _ => planner.choices.get(shape),
    }
}

/// `schedule` is the hierarchical one, or doubling if the call fits that.
pub(super) fn with_program(planner: &Planner, hosts: Hosts, shape: Shape, schedule: Schedule) -> (Plan, Recipe) {
    let collective = if shape.collective == Barrier { AllReduce } else { shape.collective.evened() };
    let (tree, worth_a_block) = (HostTree::new(hosts.count), planner.knobs.network_block_bytes);
    let (share, cells_in_part) = (hosts.share(shape), u64::from(hosts.cells_in_part(collective)));
    let work = share.saturating_mul(if has_pieces(collective) { cells_in_part * u64::from(hosts.count) } else { 1 });
    let least_blocks = if schedule == Schedule::Doubling { hosts.doubling_blocks(shape).unwrap_or(1) } else { 1 };
    let blocks =
        planner.blocks(KERNEL, work, worth_a_block).min(share.div_ceil(16)).clamp(least_blocks, hosts.blocks.into());

    let whole = share.div_ceil(blocks).max(1).next_multiple_of(16);
    let (recipe, tile) = if schedule == Schedule::Doubling {
        (Recipe::doubling(collective), whole)
    } else {
        let room = u64::from(hosts.tile) / cells_in_part / 16 * 16;
        (
            pipeline(collective, tree, room.min(worth_a_block / cells_in_part) / whole),
            whole.next_multiple_of(128).min(room),
        )
    };
    let (parts, flow) = (recipe.parts(tree), planner.flow(shape, schedule, planner.ranks.into()));
    // Packed cells have no room to be aligned to cache lines.
    let tile = if parts > 1 { whole } else { tile };
    let plan = Plan::new(schedule, KERNEL, blocks as u32, planner.threads(KERNEL), flow, tile);
    let whole_tile = tile * u64::from(parts) * cells_in_part;
    let is_in_lines = recipe.is_doubling && blocks == 1 && whole_tile <= hosts.lines_tile.into();
    let lines_tile = if is_in_lines { whole_tile as u16 } else { 0 };
    (Plan { program: recipe.index(tree) as u8, parts, lines_tile, ..plan }, recipe)
}

/// A round takes a hop's time however small its tiles are, so a tile takes as many places' pieces as `fit`. Sides keep
/// tiles of their own.
fn pipeline(collective: Collective, tree: HostTree, fit: u64) -> Recipe {
    Recipe::pipeline(collective, tree, fit.max(1).ilog2().min(tree.levels() - 1))
}
