// SPDX-License-Identifier: Apache-2.0
//! What a call is expected to take: a latency for each hop, and its bytes over a bandwidth.
//!
//! It uses only arithmetic that IEEE 754 defines to the last bit, so that all ranks come to the same choices.

use quoit_kernels::abi::Collective::{self, *};
use quoit_kernels::abi::Schedule::{self, *};

use super::ll128::Ll128;
use super::types::Hosts;
use super::{Shape, flows};
use crate::base::topology::Link;
use crate::base::tuning::{Figures, Links, Path};

/// What one block of a GPU can send, in GB/s. It matters across hosts, where there are few.
const BLOCK_GBS: f64 = 20.0;

/// All that times depend on in a job, besides the figures of its links.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    pub(super) ranks: u32,
    pub(super) link: Link,
    pub(super) hosts: Option<Hosts>,
    /// The payload of the lines from one rank to another.
    pub(super) ll_bytes: u64,
    pub(super) ll128: Option<Ll128>,
    pub(super) rank_order: bool,
    /// Whether ordinary buffers go through the scratch of a GPU.
    pub(super) stages: bool,
    /// The most ranks that share a GPU, and so its link to host memory.
    pub(super) ranks_on_gpu: u32,
}

fn microseconds(bytes: f64, gbs: f64) -> f64 {
    bytes / gbs / 1e3
}

fn has_root(collective: Collective) -> bool {
    matches!(collective, Broadcast | Reduce | Gather | Scatter)
}

/// How often a ring passes its data round, and how much that is.
fn passes(collective: Collective, ranks: f64, bytes: f64) -> (f64, f64) {
    match collective {
        AllReduce => (2.0, bytes),
        AllGather | ReduceScatter => (1.0, bytes * ranks),
        _ => (1.0, bytes),
    }
}

/// What each position of a ring sends. With a root the ring is a chain, and every position sends everything.
fn ring_bytes(collective: Collective, positions: f64, (passes, bytes): (f64, f64)) -> f64 {
    if has_root(collective) { bytes } else { passes * bytes * (positions - 1.0) / positions }
}

impl Model {
    /// The link whose figures decide among the schedules.
    pub(crate) fn path(&self) -> Path {
        if self.hosts.is_some() { Path::Network } else { Path::Within(self.link) }
    }

    /// The schedules that may be planned, of which the first wins a tie. `Direct` stands for `Staged` too.
    pub(crate) fn candidates(&self, shape: Shape) -> impl Iterator<Item = Schedule> + use<> {
        let Shape { collective, bytes, .. } = shape;
        let (local, has_ring) = (self.hosts.is_none(), flows::has_ring(collective));
        // Between two ranks a second shot saves no bytes, but it lets twice as many go in LL128 tiles.
        let (in_one, in_two) = (self.is_ll128(OneShot, shape), self.is_ll128(TwoShot, shape));
        let fits_two = in_two || self.ranks > 2 && bytes.div_ceil(self.ranks.into()) <= self.ll_bytes / 2;
        let swaps = collective == AllReduce && self.hosts.is_some_and(|hosts| hosts.count == 2);
        // A ring gives up rank order, so it runs only where the others are badly placed: over PCIe, where a root's
        // host would have one gateway at work, or where some NICs would have none.
        let suits_rings = match self.hosts {
            None => self.link == Link::Pcie && !self.rank_order,
            Some(hosts) => self.link == Link::Pcie || has_root(collective) || hosts.rings > hosts.rails,
        };
        let all = [
            (OneShot, local && (in_one || bytes <= self.ll_bytes)),
            (TwoShot, local && flows::can_be_sliced(collective) && fits_two),
            (RingLl, local && has_ring && suits_rings),
            (Direct, local),
            (Swap, swaps),
            (Hierarchical, !local && !swaps),
            (RingSimple, has_ring && suits_rings),
        ];
        all.into_iter().filter_map(|(schedule, suits)| suits.then_some(schedule))
    }

    fn is_ll128(&self, schedule: Schedule, shape: Shape) -> bool {
        let slice = || shape.bytes.div_ceil(self.ranks.into()).next_multiple_of(128);
        let piece = if schedule == TwoShot { slice() } else { shape.bytes };
        self.ll128.is_some_and(|ll128| ll128.takes(shape, schedule, piece))
    }

    /// In microseconds, for one of the candidates.
    pub(crate) fn time(&self, links: &Links, schedule: Schedule, shape: Shape) -> f64 {
        let local = &links[Path::Within(self.link)];
        local.launch_us
            + match self.hosts {
                None if self.link == Link::ThroughHost => self.through_host(local, schedule, shape),
                None => self.within_host(local, schedule, shape),
                Some(hosts) => self.across_hosts(hosts, local, &links[Path::Network], schedule, shape),
            }
    }

    fn within_host(&self, link: &Figures, schedule: Schedule, shape: Shape) -> f64 {
        let (collective, ranks, bytes) = (shape.collective, f64::from(self.ranks.max(2)), shape.bytes as f64);
        let (peers, crowd, is_shared) = (ranks - 1.0, link.per_peer_us * (ranks - 2.0), self.link == Link::SameGpu);
        // LL128 tiles are 15 parts in 16 payload, where lines are half.
        let density = if self.is_ll128(schedule, shape) { 15.0 / 8.0 } else { 1.0 };
        let lines_gbs = density * link.flagged_gbs * link.all_to_all_share / if is_shared { ranks } else { 1.0 };
        let ring = passes(collective, ranks, bytes);
        // What the busiest rank sends in plain data, or in two shots.
        let sent = if flows::can_be_sliced(collective) { 2.0 * bytes * peers / ranks } else { bytes * peers };
        match schedule {
            OneShot => link.latency_us + crowd + microseconds(bytes * peers, lines_gbs),
            // In one of the shots only the root sends, or receives, and it has the GPU to itself.
            TwoShot if is_shared && has_root(collective) => {
                2.0 * (link.latency_us + crowd) + microseconds(sent / 2.0, lines_gbs)
            }
            TwoShot => 2.0 * (link.latency_us + crowd) + microseconds(sent, lines_gbs),
            RingLl => {
                ring.0 * peers * link.latency_us + microseconds(ring_bytes(collective, ranks, ring), link.flagged_gbs)
            }
            RingSimple => {
                let hops = ring.0 * peers * link.fenced_latency_us;
                hops + microseconds(ring_bytes(collective, ranks, ring), link.bandwidth_gbs)
            }
            _ => {
                // Two CPU ranks stage small calls in one step.
                let barriers = if (self.link, self.ranks.max(2)) == (Link::HostMemory, 2) { 1.0 } else { 2.0 };
                let barriers = if self.stages && flows::can_be_sliced(collective) { 3.0 } else { barriers };
                // On one GPU what is staged is written and read once more.
                let staged =
                    if self.stages { 2.0 * sent * if has_root(collective) { 1.0 } else { ranks } } else { 0.0 };
                let moved = match collective {
                    _ if is_shared => bytes * parts_touched(collective, ranks) + staged,
                    // The root owns no slice, so each link carries the data once.
                    Broadcast | Reduce if self.link != Link::HostMemory => bytes,
                    _ => sent,
                };
                let transfer = microseconds(moved, link.bandwidth_gbs * link.all_to_all_share);
                barriers * (link.fenced_latency_us + crowd) + transfer
            }
        }
    }

    fn across_hosts(&self, hosts: Hosts, local: &Figures, remote: &Figures, schedule: Schedule, shape: Shape) -> f64 {
        let (collective, ranks, count) = (shape.collective, f64::from(self.ranks), f64::from(hosts.count));
        let (neighbours, ring) = (ranks / count - 1.0, passes(collective, ranks, shape.bytes as f64));
        let local_gbs = |share: f64| match self.link {
            Link::HostMemory => local.bandwidth_gbs * share,
            _ => (local.bandwidth_gbs * share).min(BLOCK_GBS * f64::from(hosts.region.blocks)),
        };
        // Headers are compared in rounds of doubling, of which the first travels beside the data.
        let header_check = f64::from((hosts.count - 1).ilog2()) * remote.latency_us;
        if schedule == RingSimple {
            let remote_hops = ring.0 * if has_root(collective) { count - 1.0 } else { count.min(ranks - 1.0) };
            let hops =
                remote_hops * remote.latency_us + (ring.0 * (ranks - 1.0) - remote_hops) * local.fenced_latency_us;
            let remote_gbs = f64::from(hosts.rings) * remote.bandwidth_gbs;
            let gbs = if neighbours > 0.0 { remote_gbs.min(local_gbs(1.0)) } else { remote_gbs };
            return header_check + hops + microseconds(ring_bytes(collective, ranks, ring), gbs);
        }
        let rails = if has_root(collective) { 1 } else { hosts.rails };
        let remote_gbs = f64::from(rails.min(hosts.rings)) * remote.bandwidth_gbs;
        let on_rails = microseconds(ring_bytes(collective, count, ring), remote_gbs);
        let staged = microseconds(ring.0 * ring.1 * neighbours / f64::from(rails), local_gbs(local.all_to_all_share));
        // Over PCIe a gateway's one link carries both.
        let transfer = if self.link == Link::Pcie { on_rails + staged } else { on_rails.max(staged) };
        // A host stages a step while its tile is on the wire, so only the first and the last show.
        let staging =
            if neighbours > 0.0 { local.fenced_latency_us + local.per_peer_us * (neighbours - 1.0) } else { 0.0 };
        let hops = if schedule == Swap { 1.0 } else { ring.0 * (count - 1.0) };
        header_check + hops * remote.latency_us.max(staging) + ring.0 * staging + transfer
    }
}

/// How many times its count all ranks read and write together.
fn parts_touched(collective: Collective, ranks: f64) -> f64 {
    match collective {
        AllGather | ReduceScatter => ranks * (ranks + 1.0),
        Broadcast | Reduce => ranks + 1.0,
        AllToAll => 2.0 * ranks * ranks,
        _ => 2.0 * ranks,
    }
}
