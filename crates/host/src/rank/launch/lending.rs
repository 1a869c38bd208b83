// SPDX-License-Identifier: Apache-2.0
//! How a rank offers a call's buffers to the other ranks of its host.

use std::sync::Arc;

use quoit_kernels::abi::{Header, Launch, Offer, Signature};

use crate::Check;
use crate::memory::{Placement, Region};
use crate::plan::{Lending, Plan, Windows};
use crate::rank::Comm;
use crate::rank::parts::Parts;
use crate::rank::request::Request;

/// The most that the rank may offer.
pub(super) fn allowed(comm: &Comm, request: &Request) -> Lending {
    let settings = &comm.job.settings;
    // A peer looks for a part at the offset that it has in its own buffer.
    let is_predictable = request.parts.as_ref().is_none_or(Parts::are_end_to_end);
    // Peers must not read what the call overwrites, and its copy is in no window.
    let is_fit = is_predictable && !request.call.needs_snapshot;
    if !is_fit || !comm.planner.direct || settings.hooks.unreachable_rank() == Some(comm.rank()) {
        Lending::None
    } else if request.reach >= comm.registry.reach_needed {
        Lending::Addresses
    } else {
        Lending::Windows
    }
}

/// It offers the buffers by their addresses, or not at all.
pub(super) fn header(comm: &Comm, request: &Request, plan: &Plan, signature: Signature) -> Header {
    let call = &request.call;
    let offer = if plan.lending == Lending::Addresses { Offer::address } else { Offer::private };
    let only_moves = signature.collective.only_moves();
    let count = if only_moves { call.bytes() } else { call.count };
    let mut header = Header::new(count, signature, [call.input.address, call.output.address].map(offer));
    if only_moves && comm.job.settings.is_untyped(call.data_type) {
        header.untype();
    }
    if let Some(parts) = &request.parts {
        header.add_counts(parts.digest());
    } else if comm.job.settings.check == Check::Debug {
        let placement = Placement::of(call, &comm.registry);
        comm.monitor.note_placement(placement);
        header.add_placement(placement.digest());
    }
    header
}

/// Where a call's input and output are in windows.
pub(super) struct InWindows {
    pub(super) windows: [Arc<Region>; 2],
    offers: [Offer; 2],
    /// The addresses at which the switch has both, if it does, and they are aligned alike.
    pub(super) multicast: Option<[u64; 2]>,
}

impl InWindows {
    pub(super) fn find(comm: &Comm, request: &Request) -> Option<InWindows> {
        let buffers = [request.call.input, request.call.output];
        let [input, output] = [0, 1].map(|side| comm.registry.window_around(request.given[side], buffers[side].bytes));
        // A rank must name the root's window for a buffer that only the root uses. If it gave none, it guesses.
        let [(input, from), (output, to)] = match (input, output) {
            (Some(input), Some(output)) => [input, output],
            (Some(input), None) if buffers[1].bytes == 0 => [input.clone(), input],
            (None, Some(output)) if buffers[0].bytes == 0 => [output.clone(), output],
            _ => return None,
        };
        let offers = [Offer::window(input.key, from)?, Offer::window(output.key, to)?];
        let multicast = match (&input.multicast, &output.multicast) {
            (Some(input), Some(output)) => Some([input.address() + from, output.address() + to]),
            _ => None,
        };
        Some(InWindows {
            windows: [input, output],
            offers,
            multicast: multicast.filter(|[from, to]| from % 16 == to % 16),
        })
    }

    pub(super) fn kind(&self) -> Windows {
        if self.multicast.is_some() { Windows::Multicast } else { Windows::Plain }
    }

    pub(super) fn offer(&self, launch: &mut Launch) {
        launch.header.offer(self.offers);
        launch.windows = self.windows.each_ref().map(|window| window.table.address());
    }
}
