// SPDX-License-Identifier: Apache-2.0
//! How a rank offers a call's buffers to the other ranks of its host.

use std::sync::Arc;

use quoit_kernels::abi::{Header, Launch, Schedule, Signature};

use super::multicast;
use crate::Check;
use crate::memory::Placement;
use crate::memory::Region;
use crate::plan::Plan;
use crate::rank::Comm;
use crate::rank::parts::Parts;
use crate::rank::request::Request;

fn is_by_address(comm: &Comm, request: &Request, plan: &Plan) -> bool {
    plan.schedule == Schedule::Direct && request.reach >= comm.registry.reach_needed && may_lend(comm, request)
}

fn may_lend(comm: &Comm, request: &Request) -> bool {
    // A peer looks for a part at the offset that it has in its own buffer.
    let is_predictable = request.parts.as_ref().is_none_or(Parts::are_end_to_end);
    is_predictable && comm.job.settings.direct && comm.job.settings.hooks.unreachable_rank() != Some(comm.rank())
}

/// It offers the buffers by their addresses, or not at all.
pub(super) fn header(comm: &Comm, request: &Request, plan: &Plan, signature: Signature) -> Header {
    let (call, by_address) = (&request.call, is_by_address(comm, request, plan));
    let mut header = Header::new(call.count, signature, call.input.address, call.output.address, by_address);
    if let Some(parts) = &request.parts {
        header.add_counts(parts.digest());
    } else if comm.job.settings.check == Check::Debug {
        let placement = Placement::of(call, &comm.registry);
        comm.monitor.note_placement(placement);
        header.add_placement(placement.digest());
    }
    header
}

/// Offers them by their windows if that is the only way or the switch needs it, and then returns those for the work to keep.
pub(super) fn offer_windows(
    comm: &Comm,
    request: &Request,
    plan: &mut Plan,
    launch: &mut Launch,
) -> Option<[Arc<Region>; 2]> {
    let suits_multicast = multicast::suits(comm, launch.signature);
    let is_wanted = match plan.schedule {
        Schedule::Direct => suits_multicast || !is_by_address(comm, request, plan),
        Schedule::Hierarchical | Schedule::Swap => comm.job.settings.hybrid && launch.ranks > 1,
        _ => false,
    };
    if !is_wanted || !may_lend(comm, request) {
        return None;
    }
    let buffers = [request.call.input, request.call.output];
    let [input, output] = [0, 1].map(|side| comm.registry.window_around(request.given[side], buffers[side].bytes));
    // A rank must name the root's window for a buffer that only the root uses. If it gave none, it guesses.
    let [(input, from), (output, to)] = match (input, output) {
        (Some(input), Some(output)) => [input, output],
        (Some(input), None) if buffers[1].bytes == 0 => [input.clone(), input],
        (None, Some(output)) if buffers[0].bytes == 0 => [output.clone(), output],
        _ => return None,
    };
    launch.header.offer_windows([(input.key, from), (output.key, to)]);
    launch.windows = [input.table.address(), output.table.address()];
    if suits_multicast {
        multicast::adopt(plan, launch, [(&input, from), (&output, to)]);
    }
    Some([input, output])
}
