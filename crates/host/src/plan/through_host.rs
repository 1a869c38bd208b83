// SPDX-License-Identifier: Apache-2.0
//! What a call is expected to take where the scratch is in host memory.
//!
//! All that a rank sends or receives crosses its GPU's link, which carries both directions at once. Ranks read at least as
//! much as they write, so the reads set the pace.

use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::Schedule::{self, *};

use super::{Model, Shape, flows};
use crate::base::tuning::Figures;

impl Model {
    pub(super) fn through_host(&self, link: &Figures, schedule: Schedule, shape: Shape) -> f64 {
        let (ranks, bytes) = (f64::from(self.ranks.max(2)), shape.bytes as f64);
        let (peers, is_sliced) = (ranks - 1.0, flows::can_be_sliced(shape.collective));
        // What the busiest rank moves one way, and what all ranks do together.
        let (busiest, all) = match (schedule, shape.collective) {
            (OneShot, Broadcast | Reduce) | (_, Gather | Scatter) => (peers * bytes, peers * bytes),
            (TwoShot, Broadcast | Reduce) => (2.0 * bytes * peers / ranks, (peers + peers / ranks) * bytes),
            (_, Broadcast) => (bytes, peers * bytes),
            (_, Reduce) => (bytes, ranks * bytes),
            (TwoShot | Direct, AllReduce) => (2.0 * bytes * peers / ranks, 2.0 * bytes * peers),
            _ => (peers * bytes, ranks * peers * bytes),
        };
        let on_link = busiest.max(all * f64::from(self.ranks_on_gpu) / ranks);
        let (hops, latency_us, gbs) = match schedule {
            OneShot => (1.0, link.latency_us, link.flagged_gbs),
            TwoShot => (2.0, link.latency_us, link.flagged_gbs),
            _ if is_sliced && shape.collective != Broadcast => (3.0, link.fenced_latency_us, link.bandwidth_gbs),
            _ => (2.0, link.fenced_latency_us, link.bandwidth_gbs),
        };
        hops * (latency_us + link.per_peer_us * (ranks - 2.0)) + on_link / gbs / 1e3
    }
}
