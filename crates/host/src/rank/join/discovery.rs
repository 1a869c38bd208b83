// SPDX-License-Identifier: Apache-2.0
//! The ranks find out which of them share memory and how the rest are reached, and so all come to the same topology.

use std::net::IpAddr;
use std::sync::Arc;

use quoit_transport::control::Ranks;
use serde::{Deserialize, Serialize};

use super::network;
use super::scratch::{OwnScratch, PeerInfo};
use crate::Result;
use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::base::topology::{self, Link, Topology};
use crate::device::{Capacity, Memory, Reach};
use crate::plan::Planner;
use crate::proxy::{NetworkChoice, rdma};
use crate::rank::lineage::{Lineage, ParentInfo};

/// What a rank has found out about its neighbours, which are the ranks of its machine.
#[derive(Debug, Serialize, Deserialize)]
struct Survey {
    /// For each neighbour, the link to it if this rank has mapped its scratch.
    links: Vec<Option<Link>>,
    /// A bit for each neighbour whose write has been seen in this rank's scratch.
    proven: u64,
    /// Whether it can address the buffers of all whose scratch it has mapped.
    is_direct: bool,
    /// The most blocks that it can have running.
    room: Capacity,
    /// The NIC that it receives on, and an address there.
    nic: Option<(usize, IpAddr)>,
    rdma: rdma::Report,
}

pub(super) struct Discovery {
    pub(super) topology: Topology,
    pub(super) planner: Planner,
    /// Those of this rank's host, in order.
    pub(super) scratches: Vec<Arc<dyn Memory>>,
    pub(super) reach_needed: Reach,
    pub(super) network_choice: NetworkChoice,
    pub(super) lineage: Option<Lineage>,
}

/// Collective.
pub(super) fn discover(
    control_plane: &ControlPlane,
    own: &OwnScratch,
    parent: Option<ParentInfo>,
    settings: &Settings,
) -> Result<Discovery> {
    let (mesh, backend) = (control_plane.mesh, &*own.backend);
    let rank = mesh.rank();
    let (infos, parents): (Vec<PeerInfo>, Vec<_>) = control_plane.all_gather(&(own.info, parent))?.into_iter().unzip();
    let machines = topology::neighbourhoods(&infos.iter().map(|info| info.machine).collect::<Vec<_>>());
    // Each rank's machine, and its place there.
    let mut places = vec![(0, 0); infos.len()];
    for (machine, ranks) in machines.iter().enumerate() {
        ranks.iter().enumerate().for_each(|(index, &member)| places[member] = (machine, index));
    }
    let (neighbours, own_index) = (&machines[places[rank].0], places[rank].1);

    let mappings = own.map_all(mesh, neighbours, &infos)?;
    control_plane.barrier()?;
    let (mut ports, mut rdma, mut nic) = (None, Err(String::new()), None);
    if !own.is_connected {
        (ports, rdma) = rdma::discover(backend, own_index, settings)?;
        nic = network::choose_nic(backend, own_index, settings)?;
    }
    let surveys = control_plane.all_gather(&Survey {
        links: mappings.iter().map(|mapping| mapping.as_ref().map(|mapping| mapping.link)).collect(),
        proven: own.proven(neighbours, &infos)?,
        is_direct: mappings.iter().flatten().all(|mapping| mapping.is_direct),
        room: own.capacity(&infos)?,
        nic,
        rdma,
    })?;

    let link = |from: usize, index: usize| {
        let (machine, from_index) = places[from];
        let is_proven = surveys[machines[machine][index]].proven >> from_index & 1 != 0;
        surveys[from].links.get(index).copied().flatten().filter(|_| is_proven)
    };
    let obstacle = rdma::obstacle(surveys.iter().map(|survey| &survey.rdma));
    let mut topology = Topology::new(&machines, link, |rank| match &surveys[rank] {
        Survey { rdma: Ok(offer), .. } if obstacle.is_none() => offer.nic,
        survey => survey.nic.map_or(0, |(nic, _)| nic),
    });
    topology.is_apart = !surveys.iter().all(|survey| survey.is_direct);
    if let Some(obstacle) = obstacle.as_ref().filter(|_| topology.hosts.len() > 1) {
        rdma::do_without(obstacle, rank, settings)?;
    }
    let capacity = surveys.iter().map(|survey| survey.room).fold(Capacity::ANY, Capacity::least);
    let planner = Planner::agree(&topology, settings, backend.gpu().is_some(), capacity)?;

    let local_ranks = &topology.hosts[topology.find(rank).0].ranks;
    tracing::debug!(rank, hosts = topology.hosts.len(), "found the topology; {} share memory", Ranks(local_ranks));
    let reach_needed = match local_ranks.len() == 1 || local_ranks.iter().all(|&peer| surveys[peer].is_direct) {
        true if local_ranks.iter().all(|&peer| infos[peer].context == own.info.context) => Reach::Local,
        true => Reach::Peers,
        false => Reach::Processes,
    };
    let scratch_of = |&peer: &usize| mappings[places[peer].1].as_ref().map(|mapping| Arc::clone(&mapping.memory));
    let tcp = || NetworkChoice::Tcp(surveys.iter().map(|survey| survey.nic.map(|(_, address)| address)).collect());
    Ok(Discovery {
        scratches: local_ranks.iter().filter_map(scratch_of).collect(),
        reach_needed,
        network_choice: ports.filter(|_| obstacle.is_none()).map_or_else(tcp, NetworkChoice::Rdma),
        topology,
        planner,
        lineage: parent.map(|_| Lineage::of(parents.into_iter().flatten().collect())),
    })
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<(PeerInfo, Option<ParentInfo>)>("arrival");
    crate::samples::check_message::<Survey>("survey");
}
