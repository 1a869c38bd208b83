// SPDX-License-Identifier: Apache-2.0
//! What all ranks of a job share, as far as plans depend on it.

use quoit_kernels::abi::{
    Flow, HostTree, LINE_BYTES, Layout, MAX_RANKS, NetworkState, ProxyRegion, RankTable, Schedule, Shares,
};
use quoit_kernels::{Family, Kernel};

use super::capacity::most_blocks;
use super::choices::Choices;
use super::ll128::Ll128;
use super::programs::{most_holds, programs};
use super::types::{Hosts, Shape, WARP};
use super::{Model, flows, pool, shares};
use crate::base::config::{self, Settings};
use crate::base::topology::{Link, Topology};
use crate::base::tuning::Knobs;
use crate::device::Capacity;
use crate::{Algorithm, Result};

/// What is agreed when a communicator is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planner {
    pub(crate) ranks: u32,
    pub(crate) link: Link,
    pub(crate) layout: Layout,
    /// The most blocks in a launch.
    pub(crate) max_blocks: u32,
    /// The same for a kernel that is specialised for short calls.
    pub(crate) max_short_blocks: u32,
    /// The same for any other collective that holds its blocks while it waits for late peers.
    pub(crate) max_waiting_blocks: u32,
    /// The size of every block on the CPU device. A GPU's blocks vary.
    pub(crate) cpu_threads: Option<u32>,
    pub(crate) algorithm: Algorithm,
    pub(crate) rank_order: bool,
    pub(crate) direct: bool,
    /// Whether ranks may lend their windows within a host, in a job that has several.
    pub(crate) hybrid: bool,
    /// As in [`Capacity`].
    pub(crate) chains_launches: bool,
    /// Whether some ranks are in different processes, and so can address only each other's windows.
    pub(crate) apart: bool,
    /// None if there is one host.
    pub(crate) hosts: Option<Hosts>,
    pub(crate) knobs: Knobs,
    pub(crate) model: Model,
    pub(crate) choices: Choices,
}

fn promises_rank_order(algorithm: Algorithm) -> bool {
    matches!(algorithm, Algorithm::OneShot | Algorithm::TwoShot | Algorithm::Direct | Algorithm::Staged)
}

impl Planner {
    /// `capacity` is what every rank has.
    pub(crate) fn agree(topology: &Topology, settings: &Settings, gpu: bool, capacity: Capacity) -> Result<Planner> {
        let wanted = settings.max_blocks.or((!gpu).then_some(1));
        let limits = most_blocks(capacity, topology.worst_link(), wanted);
        let max_blocks = limits.usual;
        let (ranks, scratch, knobs) = (topology.size() as u32, settings.scratch as u32, settings.tuned.knobs);
        let sizes = Vec::from_iter(topology.host_sizes());
        let [rails, local_ranks] = [sizes.iter().min(), sizes.iter().max()].map(|size| size.map_or(1, |&it| it as u32));
        // Across hosts the default order already is the same in any batch.
        let rank_order = settings.rank_order || settings.batch_invariant && sizes.len() == 1;
        let keeps_rank_order = rank_order || promises_rank_order(settings.algorithm);
        let owners_per_rail = local_ranks.div_ceil(rails);
        // A tile has a cell for each owner.
        let least_tile = 16 * owners_per_rail;
        let hosts = (sizes.len() > 1).then(|| {
            let (count, blocks) = (sizes.len() as u32, max_blocks.min(knobs.network_blocks as u32));
            let largest_tile = (knobs.network_tile_bytes as u32).max(least_tile.next_multiple_of(128));
            let pool = pool::of_job((ranks, rails), blocks, knobs.network_fifos as u32, keeps_rank_order);
            let region = ProxyRegion::new(ranks, count, blocks, pool, scratch, largest_tile);
            let (rings, blocks) =
                (topology.rings(region.blocks as usize).len() as u32, region.blocks.min(knobs.blocks as u32));
            Hosts {
                count,
                rails,
                owners_per_rail,
                rings,
                region,
                blocks,
                tile: region.tile,
                lines_tile: region.lines_tile(),
            }
        });
        let (link, cpu_threads) = (topology.worst_link(), (!gpu).then_some(settings.hooks.cpu_threads().unwrap_or(1)));
        let keeps_lines_whole = cpu_threads.map_or(matches!(link, Link::SameGpu | Link::Nvlink), |threads| threads > 1);
        let is_through_host = link == Link::ThroughHost;
        let direct = settings.direct && !is_through_host;
        let has_ll128 = settings.ll128 && keeps_lines_whole && !is_through_host && Ll128::kernel_for(ranks).is_some();
        let plain = Shares::WITHOUT_LL128;
        let best = match has_ll128 {
            true => shares::with_ll128(ranks, settings.algorithm),
            false => shares::without_ll128(ranks, scratch, gpu),
        };
        let layout = match hosts {
            // One thread of the CPU cannot work while it waits, so it has no use for deeper staging.
            None => [(best, if cpu_threads == Some(1) { 2 } else { 4 }), (best, 2), (plain, 2)]
                .into_iter()
                .find_map(|(shares, depth)| Layout::new(ranks, max_blocks, scratch, shares, depth)),
            Some(hosts) => {
                // All hosts use the largest one's layout, so that their tiles match. The network's state, the rank table and
                // the programs come after it. The last host's are the longest.
                let tables = RankTable::bytes(ranks, hosts.count, hosts.rings)
                    + 8 * programs(&sizes, sizes.len() - 1).len() as u32;
                let blocks = hosts.region.blocks;
                let taken = NetworkState::counters(hosts.region.pairs(), blocks).end as u32 + tables;
                // A layout takes 59/64 of the scratch that it is given.
                let rest = scratch.saturating_sub(taken.div_ceil(59) * 64);
                Layout::among_hosts(
                    local_ranks,
                    max_blocks,
                    blocks,
                    most_holds(HostTree::new(hosts.count)),
                    hosts.region.tile,
                    rest,
                )
            }
        };
        let too_little = format!("{scratch} bytes is too little for {ranks} ranks of {max_blocks} blocks");
        let tile_in = |layout: &Layout, hosts: Hosts| hosts.tile.min(layout.staging.slot).min(layout.ring.slot);
        let layout = layout.filter(|layout| hosts.is_none_or(|hosts| tile_in(layout, hosts) >= least_tile));
        let layout = layout.ok_or_else(|| config::invalid("QUOIT_SCRATCH", too_little))?;
        let layout = knobs.message_lines_bytes.map_or(layout, |it| layout.with_short_messages(local_ranks, it as u32));
        let largest_tile = knobs.tile_bytes.clamp(least_tile.into(), u32::MAX.into()) as u32;
        let (ll_bytes, stages) = (u64::from(layout.lines.slot) / LINE_BYTES * 8, gpu && (topology.is_apart || !direct));
        // A peer's lines serve two phases, and one hold has a tile for each local rank.
        let lines_tile = ((ll_bytes / 2).min(knobs.network_lines_bytes) as u32).min(layout.ring.slot / local_ranks);
        let hosts = hosts.map(|hosts| Hosts {
            tile: tile_in(&layout, hosts).min(largest_tile),
            lines_tile: hosts.lines_tile.min(lines_tile),
            ..hosts
        });
        let ranks_on_gpu = (capacity.all / capacity.each.max(1)) as u32;
        let model = Model { ranks, link, hosts, ll_bytes, ll128: None, stages, ranks_on_gpu };
        let mut planner = Planner {
            ranks,
            link,
            layout,
            max_blocks,
            max_short_blocks: limits.short,
            max_waiting_blocks: limits.waiting,
            cpu_threads,
            algorithm: settings.algorithm,
            rank_order,
            direct,
            hybrid: settings.hybrid,
            chains_launches: capacity.chains_launches,
            apart: topology.is_apart,
            hosts,
            knobs,
            model,
            choices: Choices::NONE,
        };
        planner.model.ll128 = planner.ll128();
        planner.choices = Choices::new(planner.model, &settings.tuned);
        if ranks > MAX_RANKS && planner.keeps_rank_order() {
            let variable = if settings.rank_order { "QUOIT_RANK_ORDER" } else { "QUOIT_ALGORITHM" };
            return Err(config::invalid(
                variable,
                format!("at most {MAX_RANKS} ranks can reduce in rank order, not {ranks}"),
            ));
        }
        Ok(planner)
    }

    /// Whether reductions must be in rank order, as asked outright or by naming a schedule that promises it.
    pub(crate) fn keeps_rank_order(&self) -> bool {
        self.rank_order || promises_rank_order(self.algorithm)
    }

    /// What the job has for LL128, if it uses that.
    pub(super) fn ll128(&self) -> Option<Ll128> {
        let threads_in_grid = |kernel| self.most_blocks(kernel) * u64::from(self.threads(kernel));
        Ll128::new(
            self.ranks,
            self.layout.ll128.slot,
            &self.knobs,
            self.cpu_threads.map(|it| it * self.max_blocks),
            threads_in_grid,
        )
    }

    pub(super) fn flow(&self, shape: Shape, schedule: Schedule, pieces: u64) -> Flow {
        flows::flow(shape.collective, schedule, shape.bytes, pieces, self.knobs.aligned_slice_bytes)
    }

    /// A block's share of a piece, or as much of it as there is `room` for.
    pub(super) fn tile(&self, flow: Flow, blocks: u64, room: u64) -> u64 {
        flow.piece.div_ceil(blocks).next_multiple_of(128).min(room).min(self.knobs.tile_bytes).max(16) / 16 * 16
    }

    pub(super) fn threads(&self, kernel: Kernel) -> u32 {
        self.cpu_threads.unwrap_or(kernel.max_threads().min(self.knobs.threads as u32 / WARP * WARP))
    }

    pub(super) fn blocks(&self, kernel: Kernel, work: u64, worth_a_block: u64) -> u64 {
        // Only tests give the CPU's blocks several threads, and they want small calls spread too.
        let worth_a_block = if self.cpu_threads > Some(1) { 16 } else { worth_a_block };
        work.div_ceil(worth_a_block).clamp(1, self.most_blocks(kernel))
    }

    pub(super) fn most_blocks(&self, kernel: Kernel) -> u64 {
        use Kernel::*;
        // The others' calls last only microseconds once all ranks have come, and they divide no scratch by block.
        let is_general = matches!(kernel, LowLatency | StagedAligned | Bulk | Ring | Messages | MulticastAllReduce)
            || kernel.family() == Family::Network;
        self.knobs.blocks.min(if is_general { self.max_blocks } else { self.max_short_blocks }.into())
    }

    /// A block with so many `busy_threads`, and with warps to spare that check the headers meanwhile.
    pub(super) fn with_spare_warps(&self, kernel: Kernel, busy_threads: u32) -> u32 {
        let roomy = (busy_threads.next_multiple_of(WARP) + self.knobs.spare_warps as u32 * WARP).max(WARP);
        self.cpu_threads.unwrap_or(roomy.min(self.threads(kernel)))
    }

    /// Whether there are few enough ranks for the kernels that keep a word of each in registers.
    pub(super) fn has_few_ranks(&self) -> bool {
        self.ranks <= 8
    }
}
