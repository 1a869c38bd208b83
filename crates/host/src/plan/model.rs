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

/// What one block of a GPU copies, in GB/s, measured on an H100. It matters across hosts, where there are few.
pub(super) const BLOCK_GBS: f64 = 49.0;

/// All that times depend on in a job, besides the figures of its links.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    pub(super) ranks: u32,
    pub(super) link: Link,
    pub(super) hosts: Option<Hosts>,
    /// The payload of the lines from one rank to another.
    pub(super) ll_bytes: u64,
    pub(super) ll128: Option<Ll128>,
    /// Whether ordinary buffers go through the scratch of a GPU.
    pub(super) stages: bool,
    /// The most ranks that share a GPU, and so its link to host memory.
    pub(super) ranks_on_gpu: u32,
}

pub(super) fn microseconds(bytes: f64, gbs: f64) -> f64 {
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
        let fits_mailboxes = self.hosts.is_some_and(|hosts| hosts.doubling_blocks(shape).is_some());
        // A ring has an order of its own, which depends on the size of the call, so it reduces only on request.
        let reduces = matches!(collective, AllReduce | ReduceScatter | Reduce);
        let suits_rings = local && has_ring && self.link == Link::Pcie && !reduces;
        let all = [
            (OneShot, local && (in_one || bytes <= self.ll_bytes)),
            (TwoShot, local && flows::can_be_sliced(collective) && fits_two),
            (RingLl, suits_rings),
            (Direct, local),
            (Doubling, fits_mailboxes),
            (Hierarchical, !local),
            (RingSimple, suits_rings),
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

    /// Enough to choose by. The [forecast](super::forecast) follows a program step by step.
    fn across_hosts(&self, hosts: Hosts, local: &Figures, remote: &Figures, schedule: Schedule, shape: Shape) -> f64 {
        let (collective, places) = (shape.collective, f64::from(hosts.count.next_power_of_two()));
        let (levels, rails) = (f64::from(hosts.count.next_power_of_two().ilog2()), f64::from(hosts.rails));
        let cells = if flows::has_pieces(collective) { places * f64::from(hosts.owners_per_rail) } else { 1.0 };
        let on_rail = hosts.share(shape) as f64 * cells;
        let (hops, passes) = match (schedule, collective) {
            (Doubling, AllGather) => (levels, 1.0 - 1.0 / places),
            (Doubling, _) => (levels, levels),
            (_, ReduceScatter) => (levels + 1.0, 1.0 - 1.0 / places),
            (_, AllGather) => (2.0 * levels, 1.0 - 1.0 / places),
            _ => (2.0 * levels - 1.0, 2.0 - 2.0 / places),
        };
        let nic_gbs = remote.bandwidth_gbs * f64::from(hosts.rings.min(hosts.rails)) / rails;
        let local_gbs = (local.bandwidth_gbs * local.all_to_all_share).min(BLOCK_GBS * f64::from(hosts.blocks) / 2.0);
        let phases = if flows::has_pieces(collective) { 1.0 } else { 2.0 };
        let barrier = if rails > 1.0 { local.fenced_latency_us + local.per_peer_us * (rails - 2.0) } else { 0.0 };
        let (on_network, staged) =
            (microseconds(passes * on_rail, nic_gbs), microseconds(phases * on_rail * (rails - 1.0), local_gbs));
        // Hosts work while tiles are on their way only if there are several, and unless one link carries both.
        let is_pipelined = on_rail > f64::from(hosts.blocks * hosts.tile) && !self.link.crosses_pcie();
        let transfer = if is_pipelined { on_network.max(staged) } else { on_network + staged };
        hops * remote.latency_us + phases * barrier + transfer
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
