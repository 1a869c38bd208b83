// SPDX-License-Identifier: Apache-2.0
//! Plans for a group's small collectives that share a launch.
//!
//! A *chain* runs them one after another in one block. A *fused group* is a chain of all-reduces that run at once. Peers
//! cannot tell either from separate launches, so ranks need not group their calls alike.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, FusedGroup, Schedule};

use super::fusion_room::FusionRoom;
use super::ll128::Ll128;
use super::types::WARP;
use super::{CollectiveCall, Plan, Planner, Shape, one_host};
use crate::base::call::Extent;

/// For a launch of the first two or more of `calls`, if those can share one. A chain ends where a fused group can begin.
pub(super) fn plan(planner: &Planner, calls: &[CollectiveCall]) -> Option<Plan> {
    let first = if calls.len() > 1 { chained(planner, calls[0].shape)? } else { return None };
    if let Some(fit) = fusion(planner, calls) {
        let largest = calls[..fit.calls].iter().map(|call| call.shape.bytes).max()?;
        // Each call gets an equal crew, of at least a warp.
        let work = fit.calls.next_power_of_two() as u64 * largest.next_power_of_two().max(8 * u64::from(WARP));
        let kernel = Kernel::FusedGroup;
        let blocks = planner.blocks(kernel, work, planner.knobs.fused_block_bytes) as u32;
        let Fit { calls, second_phase } = fit;
        return Some(Plan { kernel, blocks, threads: planner.threads(kernel), calls, second_phase, ..first });
    }
    let joins = |&at: &usize| chained(planner, calls[at].shape).is_some() && fusion(planner, &calls[at..]).is_none();
    let later = (1..calls.len()).take_while(joins).count();
    (later > 0).then_some(Plan { calls: 1 + later, ..first })
}

/// For a call as one of a chain, if it is small enough. Peers cannot tell this from the call's own plan: in one round, a
/// word has the same line whichever block sends it.
pub(super) fn chained(planner: &Planner, shape: Shape) -> Option<Plan> {
    // The launches of a chain cannot carry lists of their own.
    if planner.hosts.is_some() || shape.collective.has_counts() {
        return None;
    }
    let own = one_host::plan(planner, shape);
    let kernel = Kernel::LowLatency;
    let is_ll = own.schedule == Schedule::OneShot && Some(own.kernel) != Ll128::kernel_for(planner.ranks);
    let is_one_round = own.kernel != kernel || own.flow.piece <= u64::from(own.blocks) * own.tile;
    let tile = own.flow.piece.max(1).next_multiple_of(16);
    let is_small = tile * u64::from(planner.ranks) <= planner.knobs.chain_bytes;
    (is_ll && is_one_round && is_small).then(|| Plan {
        kernel,
        blocks: 1,
        threads: planner.threads(kernel),
        tile,
        ..own
    })
}

/// The size of a fused group.
#[derive(Clone, Copy)]
struct Fit {
    calls: usize,
    second_phase: u32,
}

/// The fused group with which `calls` begin, if they do with one.
fn fusion(planner: &Planner, calls: &[CollectiveCall]) -> Option<Fit> {
    let room = planner.has_few_ranks().then(|| FusionRoom {
        ranks: planner.ranks.into(),
        lines: planner.model.ll_bytes / 8,
        warp: if planner.cpu_threads.is_some() { 1 } else { WARP.into() },
        worthwhile_bytes: planner.knobs.fused_saving_bytes,
    })?;
    let suits = |call: &&CollectiveCall| {
        call.shape.collective == Collective::AllReduce
            && !call.needs_own_launch
            && chained(planner, call.shape).is_some()
    };
    how_many_fit(room, calls.iter().take_while(suits).map(|call| [call.input, call.output]))
}

/// Takes each call's input and output.
fn how_many_fit(room: FusionRoom, calls: impl Iterator<Item = [Extent; 2]>) -> Option<Fit> {
    let mut taken = Vec::<[Extent; 2]>::new();
    let mut words = 0;
    let mut longest = None;
    for [input, output] in calls.take(FusedGroup::MAX_CALLS) {
        let depends = |[read, written]: &[Extent; 2]| {
            written.overlaps(input) || written.overlaps(output) || read.overlaps(output)
        };
        if input.bytes > u16::MAX.into() || taken.iter().any(depends) {
            break;
        }
        taken.push([input, output]);
        words += input.bytes.div_ceil(8);
        let Some(second_phase) = room.second_phase(taken[0][0].bytes.div_ceil(8), words) else { break };
        // Two would end with a barrier, which costs as much as the second call.
        if taken.len() >= 3 {
            longest = Some(Fit { calls: taken.len(), second_phase });
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls of 12 bytes, each of which has an input and an output in these places.
    fn fit(lines: u64, places: impl IntoIterator<Item = [u64; 2]>) -> Option<usize> {
        let room = FusionRoom { ranks: 2, lines, warp: 32, worthwhile_bytes: 0 };
        how_many_fit(room, places.into_iter().map(|call| call.map(|place| Extent { address: 12 * place, bytes: 12 })))
            .map(|fit| fit.calls)
    }

    #[test]
    fn a_fused_group_has_at_least_three_calls_and_all_that_fit() {
        let in_place = |calls| (0..calls).map(|place| [place; 2]);
        assert_eq!(
            [2, 3, 4, 100, 200].map(|calls| fit(1000, in_place(calls))),
            [None, Some(3), Some(4), Some(100), Some(127)]
        );
        assert_eq!([5, 9, 10].map(|lines| fit(lines, in_place(9))), [None, Some(4), Some(5)]);
    }

    #[test]
    fn a_fused_group_ends_before_a_call_that_depends_on_one_in_it() {
        let with_fifth = |fifth| fit(1000, [[0, 1], [2, 3], [4, 5], [6, 7], fifth]);
        assert_eq!([[0, 8], [1, 8], [8, 1], [8, 0]].map(with_fifth), [Some(5), Some(4), Some(4), Some(4)]);
    }
}
