// SPDX-License-Identifier: Apache-2.0
//! Plans for the kernels that keep a short collective's data in registers.

use quoit_kernels::Kernel::*;
use quoit_kernels::abi::{Collective, Flow, Schedule};

use super::ll128::of_width;
use super::{Plan, Planner, Shape};
use crate::base::topology::Link;

/// One shot with a thread for each word of a piece, if there are threads and lines enough.
pub(super) fn ll(planner: &Planner, shape: Shape, flow: Flow) -> Option<Plan> {
    let kernel = match shape.collective {
        Collective::AllReduce => of_width(planner.ranks, [SmallAllReduce2, SmallAllReduce4, SmallAllReduce8])?,
        Collective::AllGatherV | Collective::ReduceScatterV => return None,
        _ => of_width(planner.ranks, [Small2, Small4, Small8])?,
    };
    // A second block costs as much as many more threads, and each peer adds to a thread's work.
    let knobs = &planner.knobs;
    let is_wide = u64::from(planner.ranks) > knobs.wide_ranks && flow.piece > knobs.wide_bytes;
    let blocks =
        planner.blocks(kernel, flow.piece, if is_wide { knobs.wide_block_bytes } else { knobs.small_block_bytes });
    let words_in_block = u16::try_from(flow.piece.div_ceil(8 * blocks)).ok().map(u32::from)?;
    let threads = planner.with_spare_warps(kernel, words_in_block);
    let largest = if planner.link == Link::ThroughHost { knobs.through_host_small_bytes } else { u64::MAX };
    let fits = words_in_block <= threads && flow.piece <= planner.model.ll_bytes.min(largest);
    fits.then(|| Plan::new(Schedule::OneShot, kernel, blocks as u32, threads, flow, 0))
}

/// One shot or two with a warp for each LL128 tile of a piece, if the call suits that.
pub(super) fn ll128(planner: &Planner, shape: Shape, schedule: Schedule, flow: Flow) -> Option<Plan> {
    let ll128 = planner.model.ll128.filter(|ll128| ll128.takes(shape, schedule, flow.piece))?;
    let kernel = ll128.grid(shape).kernel;
    let tiles = flow.piece.div_ceil(ll128.payload);
    let in_block = planner.knobs.ll128_block_tiles.min((planner.threads(kernel) / ll128.warp).into());
    let blocks = tiles.div_ceil(in_block).clamp(1, planner.most_blocks(kernel));
    let threads = planner.with_spare_warps(kernel, tiles.div_ceil(blocks) as u32 * ll128.warp);
    Some(Plan::new(schedule, kernel, blocks as u32, threads, flow, 0))
}
