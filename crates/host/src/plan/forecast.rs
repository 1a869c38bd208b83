// SPDX-License-Identifier: Apache-2.0
//! What a call across hosts is expected to take, from a replay of the very steps that its kernels would follow.
//!
//! One block stands for all. It has an equal share of its rank's links, and never the part that the others leave idle.

use quoit_kernels::abi::Collective::*;
use quoit_kernels::abi::{Operands, Schedule, Step};

use super::across::with_program;
use super::flows::has_pieces;
use super::model::{BLOCK_GBS, microseconds};
use super::programs::{Call, Costs, Recipe, Transcript, Work, replay};
use super::types::Hosts;
use super::{Plan, Planner, Shape};
use crate::base::tuning::{Figures, Links, Path};

/// What a kernel writes to pinned host memory, measured on an H100. If FIFOs are there, each byte that a rank sends or
/// receives crosses the PCIe link of its GPU and NIC once in each direction.
const UPLINK_GBS: f64 = 45.0;
/// How much of a plain hop's time one in lines takes. NCCL reckons 5 µs for a hop of its tree in LL, and 14 in Simple.
const LINES_HOP_SHARE: f64 = 5.0 / 14.0;

struct Cluster {
    recipe: Recipe,
    plan: Plan,
    hosts: Hosts,
    local: Figures,
    remote: Figures,
    is_pcie: bool,
    has_gpu_fifos: bool,
    /// The bytes of a piece, or of a rail's share of the buffer.
    share: u64,
    tiles: u32,
}

/// The microseconds that `shape` takes under `schedule`, if that has programs, as if all hosts were as small as the smallest,
/// and had RDMA NICs.
pub(crate) fn forecast(planner: &Planner, links: &Links, schedule: Schedule, shape: Shape) -> Option<f64> {
    let (cluster, sizes, start_us) = imagine(planner, links, schedule, shape)?;
    Some(start_us + replay(&sizes, &Call::on_every_host(&sizes, cluster.recipe, cluster.tiles), &cluster).ok()?)
}

/// The same call at the same costs, for another simulator to time.
pub(crate) fn transcribe(planner: &Planner, links: &Links, schedule: Schedule, shape: Shape) -> Option<Transcript> {
    let (cluster, sizes, start_us) = imagine(planner, links, schedule, shape)?;
    let calls = Call::on_every_host(&sizes, cluster.recipe, cluster.tiles);
    Some(Transcript::new(start_us, &calls, cluster.plan.blocks, &cluster))
}

/// Also returns the hosts' sizes, and the microseconds before their programs start.
fn imagine(planner: &Planner, links: &Links, schedule: Schedule, shape: Shape) -> Option<(Cluster, Vec<usize>, f64)> {
    let hosts = Hosts { owners_per_rail: 1, ..planner.hosts? };
    let (plan, recipe) = with_program(planner, hosts, shape, schedule);
    let (sizes, share) = (vec![hosts.rails as usize; hosts.count as usize], hosts.share(shape));
    let turns = u32::try_from(share.div_ceil(u64::from(plan.blocks) * plan.tile)).ok()?;
    let tiles = if has_pieces(recipe.collective) { turns << recipe.tree_levels } else { turns };
    let (local, remote) = (links[Path::Within(planner.link)], links[Path::Network]);
    let (is_pcie, has_gpu_fifos) = (planner.link.crosses_pcie(), planner.knobs.network_gpu_fifos != 0);
    let cluster = Cluster { recipe, plan, hosts, local, remote, is_pcie, has_gpu_fifos, share, tiles };
    // Local ranks compare their headers first.
    Some((cluster, sizes, local.launch_us + if hosts.rails > 1 { local.latency_us } else { 0.0 }))
}

impl Costs for Cluster {
    fn hop(&self) -> f64 {
        self.remote.latency_us * if self.plan.lines_tile > 0 { LINES_HOP_SHARE } else { 1.0 }
    }

    fn work(&self, step: &Step, operands: Operands, tile: u32) -> Work {
        let Cluster { recipe, plan, hosts, local, .. } = *self;
        let (blocks, ranks) = (f64::from(plan.blocks), f64::from(hosts.rails));
        let turn = if has_pieces(recipe.collective) { tile >> recipe.tree_levels } else { tile };
        let cell = self.share.saturating_sub(u64::from(turn * plan.blocks) * plan.tile).min(plan.tile);
        let bytes = cell as f64 * f64::from(step.parts);

        // How many of a host's ranks give a tile, or get it. Where that is one, the busiest is the root, or else none has to copy.
        let (givers, getters) = match recipe.collective {
            AllGather | Broadcast => (1.0, ranks),
            ReduceScatter | Reduce => (ranks, 1.0),
            _ => (ranks, ranks),
        };
        let stays = |is_input| recipe.collective == if is_input { AllGather } else { ReduceScatter };
        let (reads_input, writes_output) = (step.reads_input && operands.own, step.writes_output && operands.keeps);
        let (accesses, to_peers) = if step.stages {
            let copies = if stays(step.reads_input) { 0.0 } else { ranks - 1.0 };
            (2.0 * copies, if step.reads_input { copies } else { 0.0 })
        } else {
            let own = if reads_input { givers } else { operands.own.into() };
            let kept = if writes_output { getters } else { operands.keeps.into() };
            let on_links = f64::from(u8::from(operands.receives) + u8::from(operands.sends));
            let only_holds = on_links == 0.0 && !reads_input && !writes_output && step.from_hold == step.to_hold;
            (if only_holds { 0.0 } else { own + kept + on_links }, if writes_output { getters - 1.0 } else { 0.0 })
        };
        let peers_gbs = local.bandwidth_gbs * local.all_to_all_share / blocks;
        let copying = microseconds(accesses * bytes, 2.0 * BLOCK_GBS).max(microseconds(to_peers * bytes, peers_gbs));
        // Inputs and outputs share a round's barrier, except in the first and last rounds.
        let meets = if step.stages { step.reads_input && !stays(true) } else { writes_output && !stays(false) };
        let shares_barrier = !step.stages && !stays(true) && tile + u32::from(step.lag) < self.tiles;
        let crowd = local.per_peer_us * (ranks - 2.0);
        let meeting = match f64::from(plan.lines_tile) {
            0.0 => local.fenced_latency_us,
            tile => local.latency_us + microseconds(tile * (ranks - 1.0), local.flagged_gbs * local.all_to_all_share),
        };
        let barrier = if meets && !shares_barrier && ranks > 1.0 { meeting + crowd } else { 0.0 };

        let nic_gbs = self.remote.bandwidth_gbs * f64::from(hosts.rings.min(hosts.rails)) / ranks;
        // With GPUDirect a byte takes the GPU's own link in one direction only, which is no slower than the NIC unless the GPU's
        // peers use it too.
        let is_direct = self.has_gpu_fifos && plan.lines_tile == 0;
        let uplink_gbs = match (self.is_pcie, is_direct) {
            (true, true) => 2.0 * local.bandwidth_gbs,
            (true, false) => local.bandwidth_gbs,
            (false, true) => f64::INFINITY,
            (false, false) => UPLINK_GBS,
        };
        let on_wire = bytes * if plan.lines_tile > 0 { 2.0 } else { 1.0 };
        let [nic, uplink] = [nic_gbs, uplink_gbs].map(|gbs| microseconds(on_wire * blocks, gbs));
        Work { block: copying + barrier, nic, uplink }
    }
}
