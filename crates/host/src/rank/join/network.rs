// SPDX-License-Identifier: Apache-2.0
//! What a rank needs in order to reach other hosts.

use std::net::IpAddr;
use std::sync::Arc;

use quoit_kernels::abi::{Network, NetworkState, RankTable};
use quoit_transport::control;

use super::counters::preset_counters;
use crate::base::config::Settings;
use crate::base::job::Job;
use crate::base::topology::{Topology, nearest_nic};
use crate::device::{Backend, KeepAlive};
use crate::plan::Planner;
use crate::proxy::{Engine, TransportFactory};
use crate::trace::Recorder;
use crate::transport::Segment;
use crate::{Error, Result};

/// The NIC on which the rank at `index` of its machine is to receive, and an address there.
pub(super) fn choose_nic(backend: &dyn Backend, index: usize, settings: &Settings) -> Result<Option<(usize, IpAddr)>> {
    let mut nics = control::interfaces(&settings.interfaces()?).map_err(Error::bootstrap)?;
    nics.retain(|nic| nic.preferred);
    let devices: Vec<_> = nics.iter().map(|nic| nic.device.as_deref()).collect();
    let nearest = nearest_nic(backend.pci_path().as_deref(), &devices, index);
    Ok(nearest.and_then(|nic| Some((nic, *nics[nic].addresses.first()?))))
}

pub(super) struct Site<'a> {
    pub(super) topology: &'a Topology,
    pub(super) planner: &'a Planner,
    pub(super) backend: &'a dyn Backend,
    /// The rank's own, which has room for a ledger and a directory after its layout.
    pub(super) scratch: u64,
}

impl Site<'_> {
    /// Reserves all that any connection will need, and adds it to `memory`. On one host that is nothing.
    pub(super) fn connect(
        self,
        job: &Job,
        transports: Option<&TransportFactory>,
        recorder: &Arc<Recorder>,
        memory: &mut Vec<KeepAlive>,
    ) -> Result<(Network, Option<Engine>)> {
        let Site { topology, planner, backend, scratch } = self;
        let Job { rank, settings, mesh, faults, .. } = job;
        let rank = *rank;
        let (Some(hosts), Some(transports)) = (planner.hosts, transports) else {
            return Ok((Network::default(), None));
        };
        backend.load_kernels(quoit_kernels::Family::Network)?;
        let (ranks, blocks) = (planner.ranks, hosts.region.blocks);
        let ledger = scratch + u64::from(planner.layout.bytes);
        let directory = ledger + NetworkState::counters(ranks, blocks).end;
        let tables = topology.directory(rank, &topology.rings(hosts.rings as usize));
        // SAFETY: the planner left room for both, and no kernel knows of them yet.
        unsafe { backend.write(directory, bytemuck::cast_slice(&tables)) }?;
        preset_counters(backend, ledger, NetworkState::counters(ranks, blocks), settings, |start, _| start)?;

        let port_memory = backend.host_mapped(hosts.region.bytes() as usize)?;
        preset_counters(backend, port_memory.address(), hosts.region.counters(), settings, |start, _| start)?;
        memory.push(port_memory.clone());
        // SAFETY: the memory is as these ask, and the job and the engine keep it.
        let (network, home) = unsafe {
            let network = Network {
                rank: rank as u32,
                host: topology.find(rank).0 as u32,
                rails: hosts.rails,
                owners_per_rail: (topology.host_sizes().max().unwrap_or(1) as u32).div_ceil(hosts.rails),
                lends_buffers: backend.gpu().is_none() && transports.sends_any_memory(),
                table: RankTable::at(directory, ranks, hosts.count, hosts.rings),
                region: hosts.region.at(port_memory.address()),
                state: NetworkState::at(ledger, ranks, blocks),
            };
            (network, Segment::new(port_memory.address(), hosts.region.bytes()).writable_within(hosts.region.landing()))
        };
        let transport = transports.open(0, home, mesh, settings.join_timeout())?;
        let engine = Engine::new(
            rank,
            (network.region, port_memory),
            transport,
            Arc::clone(faults),
            Arc::clone(recorder),
            settings.hooks.cut_links_after(),
        );
        Ok((network, Some(engine)))
    }
}
