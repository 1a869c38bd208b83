// SPDX-License-Identifier: Apache-2.0
//! What a rank needs in order to reach other hosts.

use std::sync::Arc;

use quoit_kernels::abi::{Network, NetworkState, RankTable, Scratch};

use super::counters::preset_counters;
use crate::Result;
use crate::base::job::Job;
use crate::base::topology::Topology;
use crate::device::Backend;
use crate::memory::Node;
use crate::plan::{self, Planner};
use crate::proxy::{BuiltInDelivery, Engine, RegionMemory, TransportFactory};
use crate::trace::Recorder;

pub(super) struct Site<'a> {
    pub(super) topology: &'a Topology,
    pub(super) planner: &'a Planner,
    pub(super) backend: &'a Arc<dyn Backend>,
    /// Its state has room for the network's, the rank table and the programs, after its layout or, if it is apart, after
    /// its flags.
    pub(super) node: &'a Node,
}

impl Site<'_> {
    /// Reserves all that any connection will need, which the caller keeps. On one host that is nothing.
    pub(super) fn connect(
        self,
        job: &Job,
        transports: Option<&TransportFactory>,
        recorder: &Arc<Recorder>,
    ) -> Result<(Network, Option<RegionMemory>, Option<Engine<BuiltInDelivery>>)> {
        let Site { topology, planner, backend, node } = self;
        let Job { rank, settings, .. } = job;
        let rank = *rank;
        let (Some(hosts), Some(transports)) = (planner.hosts, transports) else {
            return Ok((Network::default(), None, None));
        };
        backend.load_kernels(quoit_kernels::Family::Network, node.is_through_host())?;
        let (ranks, pairs, blocks) = (planner.ranks, hosts.region.pairs(), hosts.region.blocks);
        let state = node.state.address()
            + if node.is_through_host() { Scratch::FLAG_BYTES } else { planner.layout.bytes.into() };
        let table = state + NetworkState::counters(pairs, blocks).end;
        let entries = topology.directory(rank, &topology.rings(hosts.rings as usize));
        let programs = plan::programs(&Vec::from_iter(topology.host_sizes()), topology.find(rank).0);
        // SAFETY: the planner left room for all three, and no kernel knows of them yet.
        unsafe {
            backend.write(table, bytemuck::cast_slice(&entries))?;
            let programs_at = table + u64::from(RankTable::bytes(ranks, hosts.count, hosts.rings));
            backend.write(programs_at, bytemuck::cast_slice(&programs))?;
        }
        preset_counters(&**backend, state, NetworkState::counters(pairs, blocks), settings, |start, _| start)?;

        let prepare = |pinned| preset_counters(&**backend, pinned, hosts.region.counters(), settings, |start, _| start);
        let (region, peers) = RegionMemory::open(hosts.region, transports, (job, backend), prepare)?;
        // SAFETY: the memory is as these ask, and the job keeps it.
        let network = unsafe {
            Network {
                rank: rank as u32,
                host: topology.find(rank).0 as u32,
                rails: hosts.rails,
                owners_per_rail: hosts.owners_per_rail as u8,
                is_written_directly: region.is_written_directly,
                lends_buffers: backend.gpu().is_none() && transports.sends_any_memory(),
                reduces_in_order: planner.keeps_rank_order(),
                table: RankTable::at(table, ranks, hosts.count, hosts.rings),
                region: region.placed(),
                state: NetworkState::at(state, pairs, blocks),
            }
        };
        let engine = Engine::for_built_in_calls(job, Arc::clone(recorder), &network, region.clone(), peers);
        Ok((network, Some(region), Some(engine)))
    }
}
