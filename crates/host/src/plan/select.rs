// SPDX-License-Identifier: Apache-2.0
//! The one function that picks a launch's kernel.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Launch, Schedule};

use super::one_host::{self, LARGE_CALL};
use super::{
    CollectiveCall, Lending, Local, MessageGroup, Plan, Planner, Shape, Task, Windows, across, group, messages,
};

/// A message may wait for its peer with so many blocks.
const FEW_BLOCKS: u32 = 4;
/// A gateway takes the parts of a tile from windows one at a time, so more are quicker staged.
const FEW_PARTS: u32 = 8;
/// Through the switch each link carries 1 + 1/n times the buffer, and otherwise 2 - 2/n times.
const FEWEST_MULTICAST_RANKS: u32 = 4;

/// How to run `task`. It is a pure function of its arguments.
pub(crate) fn select(task: Task, planner: &Planner, local: Local) -> Plan {
    match task {
        Task::Collectives(calls) => {
            group::plan(planner, calls).unwrap_or_else(|| collective(planner, &calls[0], local))
        }
        Task::Chained(shape) => group::chained(planner, shape).unwrap_or_else(|| shared(planner, shape)),
        Task::Messages(group) => sends_and_receives(planner, group),
        Task::Empty => {
            let kernel = Kernel::CheckHostStep;
            let empty = messages::general(planner, Shape { collective: Collective::Messages, bytes: 0 });
            Plan { kernel, blocks: 1, threads: planner.threads(kernel), ..empty }
        }
    }
}

/// The plan that every rank would make of a call, if it knew nothing else.
pub(super) fn shared(planner: &Planner, shape: Shape) -> Plan {
    match planner.hosts {
        None => one_host::plan(planner, shape),
        Some(hosts) => across::plan(planner, hosts, shape),
    }
}

fn collective(planner: &Planner, call: &CollectiveCall, local: Local) -> Plan {
    let plan = shared(planner, call.shape);
    if let Some(small) = call.largest_part.and_then(|largest| messages::small_all_to_all_v(planner, plan, largest)) {
        return small;
    }
    // All ranks agree on this, so those whose buffers are at the same places in windows all take the multicast kernel.
    let suits_switch = local.multicasts
        && planner.ranks >= FEWEST_MULTICAST_RANKS
        && (call.shape.collective, plan.schedule) == (Collective::AllReduce, Schedule::Direct)
        && call.is_float_sum;
    let by_address = plan.schedule == Schedule::Direct && call.may_lend == Lending::Addresses;
    let wants_windows = match plan.schedule {
        Schedule::Direct => suits_switch || !by_address,
        Schedule::Hierarchical | Schedule::Doubling => {
            planner.hybrid && local.ranks > 1 && plan.parts <= FEW_PARTS && plan.lines_tile == 0
        }
        _ => false,
    };
    let windows = if wants_windows && call.may_lend != Lending::None { (local.windows)() } else { Windows::None };
    let lending = match windows {
        Windows::None if by_address => Lending::Addresses,
        Windows::None => Lending::None,
        _ => Lending::Windows,
    };
    // Its list is the two multicast addresses.
    let kernel = if suits_switch && windows == Windows::Multicast && Launch::can_carry(local.ranks, 2) {
        Kernel::MulticastAllReduce
    } else if lending == Lending::None && stages_aligned(planner, &plan, call) {
        Kernel::StagedAligned
    } else {
        plan.kernel
    };
    // The kernel that waits sees only its own host.
    let size = call.input.bytes.max(call.output.bytes);
    let awaits_peers = planner.hosts.is_none() && awaits_peers(planner, &plan, size, size >= LARGE_CALL);
    Plan { kernel, threads: plan.threads.min(kernel.max_threads()), lending, awaits_peers, ..plan }
}

/// Whether a call that lends nothing suits the kernel that stages aligned buffers among a few ranks.
fn stages_aligned(planner: &Planner, plan: &Plan, call: &CollectiveCall) -> bool {
    let places = call.input.address | call.output.address | plan.flow.input_stride | plan.flow.output_stride;
    matches!(plan.schedule, Schedule::Direct | Schedule::Staged)
        && places.is_multiple_of(16)
        && call.has_aligned_parts
        && planner.has_few_ranks()
        // One thread of the CPU does best with the general kernel's long runs.
        && planner.cpu_threads != Some(1)
        && plan.flow.piece <= planner.knobs.staged_aligned_bytes
}

fn sends_and_receives(planner: &Planner, group: MessageGroup) -> Plan {
    let general = messages::general(planner, Shape { collective: Collective::Messages, bytes: group.largest });
    let general = messages::with_remote(planner, general, group.remote);
    let is_plain = !group.shares_an_end && !group.has_upstream;
    let plan = messages::small(planner, general, group.largest, group.count).filter(|_| is_plain).unwrap_or(general);
    // Short sends mostly end at once, whether their peers have come or not.
    let needs_peer = group.has_receives || group.largest > planner.layout.short_message();
    let can_wait = needs_peer && group.remote.ends == 0 && !group.has_upstream;
    Plan { awaits_peers: can_wait && awaits_peers(planner, &plan, group.largest, plan.blocks > FEW_BLOCKS), ..plan }
}

/// Whether a launch that moves so many `bytes` waits for its peers in one warp first, which costs it a few microseconds. By
/// default a GPU does that if the launch `is_large`.
fn awaits_peers(planner: &Planner, plan: &Plan, bytes: u64, is_large: bool) -> bool {
    let is_worth_it = match (planner.knobs.await_bytes, planner.cpu_threads) {
        (Some(least), _) => bytes >= least,
        // Only tests give the CPU's blocks several threads.
        (None, Some(threads)) => plan.blocks > 1 && threads > 1,
        (None, None) => plan.blocks > 1 && is_large,
    };
    // A launch behind it that held up other streams could cause a deadlock.
    is_worth_it && planner.ranks > 1 && planner.chains_launches
}
