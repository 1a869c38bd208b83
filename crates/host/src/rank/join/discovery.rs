// SPDX-License-Identifier: Apache-2.0
//! The ranks find out which of them share memory and how the rest are reached, and so all come to the same topology.

use std::net::IpAddr;
use std::sync::Arc;

use quoit_kernels::Family;
use quoit_transport::control::Ranks;
use serde::{Deserialize, Serialize};

use super::scratch::{OwnScratch, PeerInfo};
use super::{network, through_host};
use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::base::topology::{self, Host, Link, Topology};
use crate::device::{Capacity, Reach};
use crate::memory::Node;
use crate::plan::Planner;
use crate::proxy::{NetworkChoice, rdma};
use crate::rank::lineage::{Lineage, ParentInfo};
use crate::{Error, Result};

/// What a rank has found out about its neighbours, which are the ranks of its machine.
#[derive(Debug, Serialize, Deserialize)]
struct Survey {
    /// For each neighbour, the link to it if this rank has mapped its scratch.
    links: Vec<Option<Link>>,
    /// A bit for each neighbour whose write has been seen in this rank's scratch.
    proven: u64,
    /// Whether it can address the buffers of all whose scratch it has mapped.
    is_direct: bool,
    /// Whether the built-in calls would do better through host memory than by one of those mappings.
    is_slow: bool,
    /// The most blocks that it can have running.
    room: Capacity,
    /// The NIC that it receives on, and an address there.
    nic: Option<(usize, IpAddr)>,
    rdma: rdma::Report,
}

pub(super) struct Discovery {
    /// The ranks of each host, which have peer access.
    pub(super) hosts: Vec<Vec<usize>>,
    /// For the built-in calls, so its hosts are [nodes](Node).
    pub(super) topology: Topology,
    pub(super) planner: Planner,
    pub(super) node: Node,
    pub(super) reach_needed: Reach,
    pub(super) network_choice: NetworkChoice,
    pub(super) lineage: Option<Lineage>,
}

/// What ranks fail with that were connected in advance, if a write between two of them is lost. They have no sockets, which
/// their channels would then need.
pub(super) fn lost_write() -> Error {
    Error::unavailable("a write to a peer's memory did not arrive")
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

    let mappings = own.map_all(mesh, neighbours, &infos, settings)?;
    control_plane.barrier()?;
    let (mut ports, mut rdma, mut nic) = (None, Err(String::new()), None);
    if !own.is_connected {
        (ports, rdma) = rdma::discover(backend, own_index, settings)?;
        nic = network::choose_nic(backend, own_index, settings)?;
    }
    let surveys = control_plane.all_gather(&Survey {
        links: mappings.iter().map(|mapping| mapping.as_ref().map(|mapping| mapping.link)).collect(),
        proven: own.proven(&*own.memory, neighbours, &infos)?,
        is_direct: mappings.iter().flatten().all(|mapping| mapping.is_direct),
        is_slow: mappings.iter().flatten().any(|mapping| mapping.is_slow),
        room: own.capacity(&infos, settings)?,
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
    let hosts: Vec<_> = topology.hosts.iter().map(|host| host.ranks.clone()).collect();
    if own.is_connected && hosts.len() > 1 {
        return Err(lost_write());
    }
    let host = topology.find(rank).0;

    let is_slow = |host: &Host| host.ranks.iter().any(|&member| surveys[member].is_slow);
    let lacks_access = |host: &Host| is_slow(host) || host.ranks.len() < machines[places[host.ranks[0]].0].len();
    let mut in_host_memory = Vec::new();
    if settings.through_host && topology.hosts.iter().any(lacks_access) {
        let is_wanted = lacks_access(&topology.hosts[host]);
        let shared = through_host::share(control_plane, own, (neighbours, &infos), is_wanted, settings)?;
        let can_write =
            |from: usize, to: usize| places[from].0 == places[to].0 && shared.proven[to] >> places[from].1 & 1 != 0;
        (topology, in_host_memory) = (topology.through_host(can_write, is_slow), shared.mapped);
    }
    if let Some(obstacle) = obstacle.as_ref().filter(|_| topology.hosts.len() > 1) {
        rdma::do_without(obstacle, rank, settings)?;
    }
    let capacity = surveys.iter().map(|survey| survey.room).fold(Capacity::ANY, Capacity::least);
    let planner = Planner::agree(&topology, settings, backend.gpu().is_some(), capacity)?;

    let local_ranks = &hosts[host];
    tracing::debug!(rank, hosts = topology.hosts.len(), "found the topology; {} have peer access", Ranks(local_ranks));
    let reach_needed = match local_ranks.len() == 1 || local_ranks.iter().all(|&peer| surveys[peer].is_direct) {
        true if local_ranks.iter().all(|&peer| infos[peer].context == own.info.context) => Reach::Local,
        true => Reach::Peers,
        false => Reach::Processes,
    };
    let (node, index) = topology.find(rank);
    let node = &topology.hosts[node];
    if settings.through_host && neighbours[0] == rank && node.ranks.len() < neighbours.len() {
        tracing::warn!(rank, "of its machine only {} share memory, so the rest use the network", Ranks(&node.ranks));
    }
    let (mapped, state) = if node.is_through_host() {
        tracing::debug!(rank, "{} go through host memory", Ranks(&node.ranks));
        backend.load_kernels(Family::OneHost, true)?;
        (in_host_memory, through_host::new_state(own, &planner)?)
    } else {
        (mappings.into_iter().map(|mapping| Some(mapping?.memory)).collect(), Arc::clone(&own.memory))
    };
    let scratches = node.ranks.iter().map(|&peer| mapped[places[peer].1].clone()).collect::<Option<_>>();
    // A peer has seen a write that this rank's driver reported as failed.
    let scratches = scratches.ok_or_else(|| Error::system("the scratch of a peer could not be mapped"))?;
    let tcp = || NetworkChoice::Tcp(surveys.iter().map(|survey| survey.nic.map(|(_, address)| address)).collect());
    Ok(Discovery {
        node: Node { ranks: node.ranks.clone(), index, scratches, state },
        hosts,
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
