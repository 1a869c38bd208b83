// SPDX-License-Identifier: Apache-2.0
//! One rank that joins a job: it meets the others, shares memory with those that it can, and agrees
//! with all on the topology.

use std::net::IpAddr;
use std::sync::Arc;

use quoit_kernels::abi::{Control, Layout, Scratch};
use quoit_transport::control::{self, Joining, Mesh, Ranks, Rendezvous};
use serde::{Deserialize, Serialize};

use super::multicast;
use super::scratch::{Card, Home};
use super::{ControlPlane, Job, Seat, age, announce, introduce, network, next_serial};
use crate::base::abort::AbortToken;
use crate::base::config::Settings;
use crate::base::name::name_from;
use crate::base::topology::{self, Link, Topology};
use crate::device::{self, Memory, Reach};
use crate::monitor::{Evidence, Health, Watchdog, say_goodbye_at_exit};
use crate::plan::{Capacity, Planner};
use crate::proxy::{Fabric, Medium, Proxy, rdma};
use crate::trace::Clock;
use crate::{Communicator, Device, Error, Lineage, Result};

/// What a rank has found out about its neighbourhood.
#[derive(Debug, Serialize, Deserialize)]
struct Survey {
    /// For each neighbour, the link to it if this rank has mapped its scratch.
    links: Vec<Option<Link>>,
    /// A bit for each neighbour whose write has been seen in this rank's scratch.
    proven: u64,
    /// Whether it can address the buffers of all whose scratch regions it has mapped.
    is_direct: bool,
    /// The most blocks that it can have running.
    room: Capacity,
    /// The NIC that it receives on, and an address there.
    nic: Option<(usize, IpAddr)>,
    rdma: rdma::Report,
}

pub(crate) fn join(
    meeting: Rendezvous,
    (rank, size): (usize, usize),
    device: Device,
    settings: Settings,
    switch: Arc<AbortToken>,
) -> Result<Communicator> {
    if !(1..=control::MAX_RANKS).contains(&size) {
        return Err(Error::invalid(format_args!("{size} ranks is not from 1 to {}", control::MAX_RANKS)));
    } else if rank >= size {
        return Err(Error::invalid(format_args!("rank {rank} is not one of {size} ranks")));
    }
    let (_span, serial) = (tracing::info_span!("join", rank, size).entered(), next_serial());
    // All that can fail on this rank alone comes first, so that it fails at once.
    let home = new_home(device, &settings)?;
    let mesh =
        Mesh::join(Joining { rendezvous: meeting, rank, size, options: settings.mesh_options(device, &switch.flag)? });
    let mesh = Arc::new(mesh.map_err(|error| Error::from_control(rank, error))?);
    let joiner = Joiner { mesh: Arc::clone(&mesh), home, settings, switch, heritage: None, names: &[] };
    joiner.set_up(serial, device).inspect_err(|error| mesh.close(&error.to_string()))
}

/// What a rank brings from the communicator that a new one is made out of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ParentInfo {
    pub(crate) rank: usize,
    pub(crate) last_completed_call: u64,
}

/// The same for a rank of such a parent, which has linked up first, so that the others hear of its failure.
pub(crate) fn descend(
    mesh: Mesh,
    device: Device,
    settings: Settings,
    switch: Arc<AbortToken>,
    heritage: ParentInfo,
    names: &[usize],
) -> Result<Communicator> {
    let (mesh, serial) = (Arc::new(mesh), next_serial());
    let joiner = new_home(device, &settings).map(|home| Joiner {
        mesh: Arc::clone(&mesh),
        home,
        settings,
        switch,
        heritage: Some(heritage),
        names,
    });
    joiner.and_then(|joiner| joiner.set_up(serial, device)).inspect_err(|error| mesh.close(&error.to_string()))
}

fn new_home(device: Device, settings: &Settings) -> Result<Home> {
    Home::new(device::open(device)?, Layout::most_bytes(settings.scratch as u32) as usize, settings)
}

/// What the surveys come to.
struct Findings {
    topology: Topology,
    planner: Planner,
    /// Those of this rank's host, in order.
    scratches: Vec<Arc<dyn Memory>>,
    reach_needed: Reach,
    medium: Medium,
    lineage: Option<Lineage>,
}

struct Joiner<'a> {
    mesh: Arc<Mesh>,
    home: Home,
    settings: Settings,
    switch: Arc<AbortToken>,
    heritage: Option<ParentInfo>,
    names: &'a [usize],
}

impl Joiner<'_> {
    fn roll(&self) -> ControlPlane<'_> {
        ControlPlane { mesh: &self.mesh, timeout: self.settings.join_timeout(), names: self.names }
    }

    fn explore(&self, device: Device) -> Result<Findings> {
        let (rank, home, backend) = (self.mesh.rank(), &self.home, &self.home.backend);
        let arrivals = self.roll().all_gather(&(home.card, self.heritage))?;
        let (cards, heritages): (Vec<Card>, Vec<_>) = arrivals.into_iter().unzip();
        let neighbourhoods = topology::neighbourhoods(&cards.iter().map(|card| card.machine).collect::<Vec<_>>());
        let mut places = vec![(0, 0); cards.len()];
        for (number, ranks) in neighbourhoods.iter().enumerate() {
            ranks.iter().enumerate().for_each(|(index, &member)| places[member] = (number, index));
        }
        let (neighbours, own_index) = (&neighbourhoods[places[rank].0], places[rank].1);

        // The only news that can come before the barrier is of a loss.
        let is_in_vain = || self.switch.flag.is_raised() || !self.mesh.news().is_empty();
        let paths = home.reach_out(rank, neighbours, &cards, &self.mesh.secret(), is_in_vain);
        self.roll().barrier()?;
        let (ports, rdma) = rdma::discover(&**backend, own_index, &self.settings)?;
        let surveys = self.roll().all_gather(&Survey {
            links: paths.iter().map(|path| path.as_ref().map(|path| path.link)).collect(),
            proven: home.proven(neighbours, &cards)?,
            is_direct: paths.iter().flatten().all(|path| path.is_direct),
            room: home.room(&cards)?,
            nic: network::choose_nic(&**backend, own_index, &self.settings)?,
            rdma,
        })?;
        let link = |from: usize, index: usize| {
            let is_proven = surveys[neighbourhoods[places[from].0][index]].proven >> places[from].1 & 1 != 0;
            surveys[from].links.get(index).copied().flatten().filter(|_| is_proven)
        };
        let obstacle = rdma::obstacle(surveys.iter().map(|survey| &survey.rdma));
        let mut topology = Topology::new(&neighbourhoods, link, |rank| match &surveys[rank] {
            Survey { rdma: Ok(offer), .. } if obstacle.is_none() => offer.nic,
            survey => survey.nic.map_or(0, |(nic, _)| nic),
        });
        if let Some(obstacle) = obstacle.as_ref().filter(|_| topology.hosts.len() > 1) {
            rdma::do_without(obstacle, rank, &self.settings)?;
        }
        let tcp = || Medium::Tcp(surveys.iter().map(|survey| survey.nic.map(|(_, address)| address)).collect());
        let room = surveys.iter().map(|survey| survey.room).fold(Capacity::ANY, Capacity::least);
        topology.is_apart = !surveys.iter().all(|survey| survey.is_direct);
        let planner = Planner::agree(&topology, &self.settings, device.is_cuda(), room)?;

        let near = &topology.hosts[topology.find(rank).0].ranks;
        tracing::debug!(rank, hosts = topology.hosts.len(), "found the topology; {} share memory", Ranks(near));
        let scratch_of = |&peer: &usize| paths[places[peer].1].as_ref().map(|path| Arc::clone(&path.scratch));
        let reach_needed = match near.len() == 1 || near.iter().all(|&peer| surveys[peer].is_direct) {
            true if near.iter().all(|&peer| cards[peer].context == home.card.context) => Reach::Local,
            true => Reach::Peers,
            false => Reach::Processes,
        };
        Ok(Findings {
            scratches: near.iter().filter_map(scratch_of).collect(),
            reach_needed,
            medium: ports.filter(|_| obstacle.is_none()).map_or_else(tcp, Medium::Rdma),
            topology,
            planner,
            lineage: self.heritage.map(|_| Lineage::of(heritages.into_iter().flatten().collect())),
        })
    }

    fn set_up(self, serial: u64, device: Device) -> Result<Communicator> {
        let Findings { topology, planner, scratches: mut memory, reach_needed, medium, lineage } =
            self.explore(device)?;
        let (rank, backend, own_scratch) = (self.mesh.rank(), &self.home.backend, self.home.scratch.address());
        let (host, index) = topology.find(rank);
        let host = &topology.hosts[host];
        age(&**backend, own_scratch, 0..Scratch::FLAG_BYTES, &self.settings, Scratch::aged)?;
        let (name, control) = (name_from(&self.mesh.secret()), backend.host_mapped(Control::BYTES)?);
        let health =
            Arc::new(Health::joined(name, control, &self.settings, host.ranks.clone(), Arc::clone(&self.mesh)));
        say_goodbye_at_exit(&health);
        let scratches = introduce(&memory, &health, &self.settings);
        let clock = || Clock::agree(&self.roll(), self.settings.hooks.clock_skew);
        let notebooks = health.start_timeline(&self.settings, std::slice::from_ref(backend), clock)?;

        let site = network::Site { topology: &topology, planner: &planner, backend: &**backend, scratch: own_scratch };
        let fabric = planner.hosts.map(|_| Fabric::new(&self.mesh, medium, backend, &self.settings)).transpose()?;
        fabric.iter().for_each(|fabric| health.recorder(rank).set_gauge(fabric.gauge()));
        let (network, engine) = site.connect(&self.mesh, fabric.as_ref(), &health, &self.settings, &mut memory)?;
        let evidence = Evidence::new(vec![Arc::clone(backend)], &memory, network.ledger);
        let job = Job {
            serial,
            planner,
            scratches,
            reach_needed,
            hosts: topology.hosts.iter().map(|host| host.ranks.clone()).collect(),
            network,
            memory,
            notebooks,
            _watchdog: Watchdog::start(Arc::clone(&health), evidence, &self.settings)?,
            health,
            settings: self.settings.clone(),
            proxy: engine.map(Proxy::start).transpose()?,
            fabric,
        };
        let (backend, mesh, switch) = (Arc::clone(backend), Arc::clone(&self.mesh), Arc::clone(&self.switch));
        let mut comm =
            Communicator::new(Arc::new(job), Seat { index, backend, ring: host.ring(index), mesh, switch }, device)?;
        comm.lineage = lineage;
        multicast::prove(&mut comm).inspect_err(|error| self.mesh.close(&error.to_string()))?;
        // No rank may launch sooner: a driver call of set-up can wait for a kernel that is waiting for its caller.
        self.roll().barrier().inspect_err(|error| self.mesh.close(&error.to_string()))?;
        announce(&comm);
        Ok(comm)
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<(super::scratch::Card, Option<ParentInfo>)>("arrival");
    crate::samples::check_message::<Survey>("survey");
}
