// SPDX-License-Identifier: Apache-2.0
//! Plans for the kernels that move messages.

use quoit_kernels::Kernel;
use quoit_kernels::abi::{Collective, Launch, Schedule};

use super::types::WARP;
use super::{Plan, Planner, Shape};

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
