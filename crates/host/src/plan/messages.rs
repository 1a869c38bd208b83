// SPDX-License-Identifier: Apache-2.0
//! Plans for the kernels that move messages.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Launch, MAX_REMOTE_BLOCKS, Schedule, Stripes};

use super::types::{Hosts, WARP};
use super::{Plan, Planner, RemoteTraffic, Shape};

/// For the kernel that takes any. A tile's block depends only on its message's size and its place there, so the two ends'
/// grids may differ.
pub(super) fn general(planner: &Planner, largest: Shape) -> Plan {
    let kernel = if planner.hosts.is_some() { Kernel::MessagesAcrossHosts } else { Kernel::Messages };
    let blocks = match largest.collective {
        Collective::AllToAllV => planner.layout.message_blocks(),
        // Further blocks may find nothing to do here, so each must be worth more than in the small kernel.
        _ if largest.bytes <= planner.layout.short_message() => line_blocks(planner, largest.bytes / 4),
        _ => planner.layout.tile_blocks(largest.bytes),
    };
    let flow = planner.flow(largest, Schedule::Messages, planner.ranks.into());
    Plan::new(Schedule::Messages, kernel, blocks, planner.threads(kernel), flow, planner.layout.largest_tile())
}

/// The `general` plan with the stripes, and any more blocks, that its `traffic` with other hosts is worth. All the stripes that go one
/// way fill a NIC, so the peers that have long messages divide them.
pub(super) fn with_remote(planner: &Planner, general: Plan, traffic: RemoteTraffic) -> Plan {
    let Some(hosts) = planner.hosts else { return general };
    let all = u32::from(hosts.region.pool.stripes);
    let wanted = 1 << (all / traffic.long_ends.max(1)).max(1).ilog2();
    let stripes = Stripes { most: Stripes::taking_part(traffic.largest, all) as u8, wanted };
    let most_blocks = (traffic.ends * u32::from(stripes.most)).min(hosts.region.blocks).min(MAX_REMOTE_BLOCKS);
    let blocks = planner.blocks(general.kernel, traffic.bytes, planner.knobs.network_block_bytes) as u32;
    Plan { stripes, blocks: blocks.min(most_blocks).max(general.blocks), ..general }
}

/// For a collective across hosts that is made of messages. All ranks plan as one of the smallest host would, so that they agree.
pub(super) fn across_hosts(planner: &Planner, hosts: Hosts, shape: Shape) -> Plan {
    let peers = planner.ranks - hosts.rails;
    let largest = if shape.collective == Collective::AllToAllV { u64::MAX } else { shape.bytes };
    let traffic = RemoteTraffic {
        ends: 2 * peers,
        long_ends: peers,
        largest,
        bytes: largest.saturating_mul(2 * u64::from(peers)),
    };
    let plan = with_remote(planner, general(planner, shape), traffic);
    let most = plan.stripes.most.min(plan.stripes.wanted);
    Plan { stripes: Stripes { most, wanted: most }, ..plan }
}

/// In place of the `general` plan, for so many `messages` of which no two share an end, if the `largest` is short.
pub(super) fn small(planner: &Planner, general: Plan, largest: u64, messages: usize) -> Option<Plan> {
    let is_short = largest <= planner.layout.short_message();
    let suits = general.kernel == Kernel::Messages && planner.ranks <= 32 && is_short;
    let fits = Launch::can_carry(planner.ranks as usize, 3 * messages);
    (suits && fits).then(|| in_lines(planner, general, Kernel::SmallMessages, largest, messages))
}

/// The same for an uneven all-to-all, if the `largest` part that this rank sends or receives is short.
pub(super) fn small_all_to_all_v(planner: &Planner, general: Plan, largest: u64) -> Option<Plan> {
    let is_short = planner.layout.is_short_route(largest, planner.ranks);
    let suits = general.kernel == Kernel::Messages && planner.has_few_ranks() && is_short;
    suits.then(|| in_lines(planner, general, Kernel::SmallAllToAllV, largest, 2 * planner.ranks as usize))
}

/// A thread for each word that goes one way, as far as the blocks have them.
fn in_lines(planner: &Planner, general: Plan, kernel: Kernel, largest: u64, messages: usize) -> Plan {
    let crews = (messages / 2).next_power_of_two() as u32;
    let blocks = line_blocks(planner, u64::from(crews) * largest);
    let words = largest.div_ceil(8 * u64::from(blocks)) as u32;
    let busy_threads = if crews == 1 { words } else { crews * words.next_power_of_two().max(WARP) };
    Plan { kernel, blocks, threads: planner.with_spare_warps(kernel, busy_threads), ..general }
}

/// How many blocks share so many bytes of short messages.
fn line_blocks(planner: &Planner, bytes: u64) -> u32 {
    (planner.blocks(Kernel::Messages, bytes, planner.knobs.message_block_bytes) as u32)
        .min(planner.layout.line_blocks())
}
