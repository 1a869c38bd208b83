// SPDX-License-Identifier: Apache-2.0
//! From a job's topology and settings to its planner.

use quoit_kernels::abi::{LINE_BYTES, Layout, Ledger, MAX_RANKS, Port, Shares};

use super::{Choices, Hosts, Ll128, Model, Planner, shares};
use crate::base::config::{self, Settings};
use crate::base::topology::{Link, Topology};
use crate::device::Capacity;
use crate::{Algorithm, Result};

impl Planner {
    /// `capacity` is what every rank has.
    pub(crate) fn agree(topology: &Topology, settings: &Settings, gpu: bool, capacity: Capacity) -> Result<Planner> {
        let wanted = settings.max_blocks.or((!gpu).then_some(1));
        let limits = capacity.most_blocks(topology.worst_link(), wanted);
        let max_blocks = limits.usual;
        let (ranks, scratch, knobs) = (topology.size() as u32, settings.scratch as u32, settings.tuned.knobs);
        let blocks = max_blocks.min(knobs.network_blocks as u32);
        let hosts = (topology.hosts.len() > 1).then(|| Hosts {
            count: topology.hosts.len() as u32,
            rails: topology.host_sizes().min().unwrap_or(1) as u32,
            rings: topology.rings(blocks as usize).len() as u32,
            port: Port::new(ranks, blocks, scratch, knobs.network_tile_bytes as u32),
        });
        let (link, cpu_threads) = (topology.worst_link(), (!gpu).then_some(settings.hooks.cpu_threads().unwrap_or(1)));
        let keeps_lines_whole = cpu_threads.map_or(matches!(link, Link::SameGpu | Link::Nvlink), |threads| threads > 1);
        let has_ll128 =
            settings.ll128 && settings.trace.is_none() && keeps_lines_whole && Ll128::kernel_for(ranks).is_some();
        let plain = Shares::WITHOUT_LL128;
        let best = if has_ll128 { shares::with_ll128(ranks, settings.algorithm) } else { plain };
        let layout = match hosts {
            // One thread of the CPU cannot work while it waits, so it has no use for more sides.
            None => [(best, if cpu_threads == Some(1) { 2 } else { 4 }), (best, 2), (plain, 2)]
                .into_iter()
                .find_map(|(shares, sides)| Layout::new(ranks, max_blocks, scratch, shares, sides)),
            Some(hosts) => {
                // All hosts use the largest one's layout, so that their tiles match. The ledger and the
                // directory come after it.
                let tables = 4 * (hosts.count + (2 + hosts.rings) * (ranks + 1));
                let rest = scratch.saturating_sub(2 * (Ledger::counters(ranks, blocks).end as u32 + tables));
                Layout::among_hosts(topology.host_sizes().max().unwrap_or(1) as u32, max_blocks, blocks, rest)
            }
        };
        let too_little = format!("{scratch} bytes is too little for {ranks} ranks of {max_blocks} blocks");
        let layout = layout.ok_or_else(|| config::invalid("QUOIT_SCRATCH", too_little))?;
        let near_ranks = topology.host_sizes().max().unwrap_or(1) as u32;
        let layout = knobs.message_lines_bytes.map_or(layout, |it| layout.with_short_messages(near_ranks, it as u32));
        let (ll_bytes, stages) =
            (u64::from(layout.lines.slot) / LINE_BYTES * 8, gpu && (topology.is_apart || !settings.direct));
        let can_keep_order = hosts.is_none() || ranks <= MAX_RANKS && settings.algorithm != Algorithm::Hierarchical;
        let rank_order = settings.rank_order || settings.batch_invariant && can_keep_order;
        let model = Model { ranks, link, hosts, ll_bytes, ll128: None, rank_order, stages };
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
            batch_invariant: settings.batch_invariant,
            direct: settings.direct,
            is_traced: settings.trace.is_some(),
            chains_launches: capacity.chains_launches,
            apart: topology.is_apart,
            hosts,
            knobs,
            model,
            choices: Choices::NONE,
        };
        planner.model.ll128 = Ll128::of(&planner);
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
}
