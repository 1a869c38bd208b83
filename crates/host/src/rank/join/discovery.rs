// SPDX-License-Identifier: Apache-2.0
//! The ranks find out which of them share memory and how the rest are reached, and so all come to the same topology.

use std::sync::Arc;

use quoit_kernels::Family;
use quoit_transport::control::Ranks;
use serde::{Deserialize, Serialize};

use super::scratch::{OwnScratch, PeerInfo};
use super::{network_choice, slow_paths, through_host};
use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::base::topology::{self, Host, Link, Topology};
use crate::device::{Capacity, Reach};
use crate::memory::Node;
use crate::plan::Planner;
use crate::proxy::NetworkChoice;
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
}

pub(super) struct Discovery {
    /// The ranks of each host, which have peer access.
    pub(super) hosts: Vec<Vec<usize>>,
    /// For the built-in calls, so its hosts are [nodes](Node).
    pub(super) topology: Topology,
    pub(super) planner: Planner,
    pub(super) node: Node,
    pub(super) reach_needed: Reach,
    /// None on one host. Proxy channels between the hosts of one node need it, although the built-in calls do not.
    pub(super) network_choice: Option<NetworkChoice>,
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
    let surveys = control_plane.all_gather(&Survey {
        links: mappings.iter().map(|mapping| mapping.as_ref().ok().map(|mapping| mapping.link)).collect(),
        proven: own.proven(&*own.memory, neighbours, &infos)?,
        is_direct: mappings.iter().flatten().all(|mapping| mapping.is_direct),
        is_slow: mappings.iter().flatten().any(|mapping| mapping.is_slow),
        room: own.capacity(&infos, settings)?,
    })?;

    let link = |from: usize, index: usize| {
        let (machine, from_index) = places[from];
        let is_proven = surveys[machines[machine][index]].proven >> from_index & 1 != 0;
        surveys[from].links.get(index).copied().flatten().filter(|_| is_proven)
    };
    let mut topology = Topology::new(&machines, link, |_| 0);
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
    let groups = if machines.len() > 1 { &machines } else { &hosts };
    let choose = || network_choice::choose(control_plane, backend, &mut topology, (groups, own_index), settings);
    let network_choice = (hosts.len() > 1).then(choose).transpose()?;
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
    // One rank speaks for its machine: the first that lacks a link, or else the first that has a slow one.
    let lacks_link = |from: usize| (0..neighbours.len()).find(|&index| link(from, index).is_none());
    let speaker = neighbours.iter().find(|&&member| lacks_link(member).is_some());
    let speaker = speaker.or_else(|| neighbours.iter().find(|&&member| surveys[member].is_slow));
    if speaker == Some(&rank) && (node.is_through_host() || node.ranks.len() < neighbours.len()) {
        let missing = lacks_link(rank).map(|index| (neighbours[index], mappings[index].as_ref().err()));
        let gpus = neighbours.iter().map(|&peer| infos[peer].gpu);
        slow_paths::notice_unused_nvlink(control_plane, backend, gpus, (node.is_through_host(), missing), settings);
    }
    if local_ranks[0] == rank {
        let peers = local_ranks[1..].iter().map(|&peer| (peer, infos[peer].gpu));
        slow_paths::notice_unknown_link(control_plane, backend, peers, settings);
    }
    let (mapped, state) = if node.is_through_host() {
        tracing::debug!(rank, "{} go through host memory", Ranks(&node.ranks));
        backend.load_kernels(Family::OneHost, true)?;
        (in_host_memory, through_host::new_state(own, &planner)?)
    } else {
        (mappings.into_iter().map(|mapping| Some(mapping.ok()?.memory)).collect(), Arc::clone(&own.memory))
    };
    let scratches = node.ranks.iter().map(|&peer| mapped[places[peer].1].clone()).collect::<Option<_>>();
    // A peer has seen a write that this rank's driver reported as failed.
    let scratches = scratches.ok_or_else(|| Error::system("the scratch of a peer could not be mapped"))?;
    Ok(Discovery {
        node: Node { ranks: node.ranks.clone(), index, scratches, state },
        hosts,
        reach_needed,
        network_choice,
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
