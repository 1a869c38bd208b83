// SPDX-License-Identifier: Apache-2.0
//! From a rank's links with the others to its communicator.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use quoit_kernels::abi::{Control, Scratch};
use quoit_transport::control::{self, Joining, Mesh, MeshOptions, Rendezvous, StallWarning};
use quoit_transport::descriptors;
use quoit_transport::fork::Origin;

use super::counters::preset_counters;
use super::discovery::{Discovery, discover};
use super::scratch::OwnScratch;
use super::{decline, multicast, network};
use crate::base::abort::AbortToken;
use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::base::error::COULD_NOT_JOIN;
use crate::base::error::WaitingFor;
use crate::base::job::{Job, short_name};
use crate::base::name::name_from;
use crate::base::stderr;
use crate::base::threads::network_thread;
use crate::device::{self, KeepAlive};
use crate::memory::Registry;
use crate::monitor::Event;
use crate::proxy::TransportFactory;
use crate::rank::Comm;
use crate::rank::call_queue::CallQueue;
use crate::rank::copy_pool::CopyPool;
use crate::rank::lineage::ParentInfo;
use crate::rank::reclaim::Reclaimer;
use crate::rank::resources::Resources;
use crate::runtime::{ChannelProxies, Inspector, MonitorHandle, Proxy, watch_device};
use crate::trace::{Clock, Recorder, Timeline, TraceBuffer};
use crate::{Device, Error, Result};

/// Several steps do without what they cannot open, and would take a shortage for a host that shares nothing.
pub(crate) fn make_room_to_join() -> Result<()> {
    const DESCRIPTORS: usize = 8;
    if descriptors::make_room(DESCRIPTORS) { Ok(()) } else { Err(Error::out_of_descriptors()) }
}

/// A rank that is about to join.
pub(crate) struct Joiner<'a> {
    pub(super) serial: u64,
    pub(super) device: Device,
    pub(crate) settings: Settings,
    pub(crate) abort: Arc<AbortToken>,
    /// What it brings from the communicator that this one is made out of, and the ranks that the members have there.
    /// Errors call them by those until this one is made.
    parent: Option<(ParentInfo, &'a [usize])>,
}

impl<'a> Joiner<'a> {
    pub(crate) fn new(device: Device, settings: Settings) -> Joiner<'a> {
        static JOBS: AtomicU64 = AtomicU64::new(0);
        let abort = AbortToken::new(settings.abort_handle.as_ref());
        // Relaxed: it only has to be unique.
        Joiner { serial: JOBS.fetch_add(1, Ordering::Relaxed), device, settings, abort, parent: None }
    }

    pub(crate) fn join(self, rendezvous: Rendezvous, rank: usize, size: usize) -> Result<Comm> {
        if !(1..=control::MAX_RANKS).contains(&size) {
            return Err(Error::invalid(format_args!("{size} ranks is not from 1 to {}", control::MAX_RANKS)));
        } else if rank >= size {
            return Err(Error::invalid(format_args!("rank {rank} is not one of {size} ranks")));
        }
        let _span = tracing::info_span!("join", rank, size).entered();
        let options = self.settings.mesh_options(self.device, &self.abort.flag)?;
        let stall_warning = Some(StallWarning { after: self.settings.stall_warning, say: warn_of_stall });
        let joining = Joining { rendezvous, rank, size, options: MeshOptions { stall_warning, ..options } };
        decline::cancel(rank);
        // All that can fail on this rank alone comes first, so that it fails at once.
        let scratch = self.new_scratch(false).inspect_err(|error| decline::later(joining.clone(), error))?;
        let mesh = Mesh::join(joining);
        self.set_up(mesh.map_err(|error| Error::from_control(rank, error))?, Ok(scratch))
    }

    /// For a rank of a parent. It has linked up first, so that the others hear if it fails.
    pub(crate) fn join_as_child(self, mesh: Mesh, parent: ParentInfo, members: &'a [usize]) -> Result<Comm> {
        let scratch = self.new_scratch(false);
        Joiner { parent: Some((parent, members)), ..self }.set_up(mesh, scratch)
    }

    pub(super) fn new_scratch(&self, is_connected: bool) -> Result<OwnScratch> {
        make_room_to_join()?;
        OwnScratch::new(device::open(self.device)?, &self.settings, is_connected)
    }

    pub(super) fn set_up(self, mesh: Mesh, scratch: Result<OwnScratch>) -> Result<Comm> {
        let mesh = Arc::new(mesh);
        let names = self.parent.map_or(&[][..], |(_, members)| members);
        let control_plane = ControlPlane { mesh: &mesh, timeout: self.settings.join_timeout(), names };
        // Before a communicator is dropped, which would give the peers another reason.
        let leave = |error: &Error| match error {
            Error::System { .. } | Error::OutOfMemory { .. } => mesh.close(&format!("{COULD_NOT_JOIN}{error}")),
            _ => mesh.close(&error.to_string()),
        };

        let comm = scratch.and_then(|scratch| self.assemble(&mesh, &control_plane, scratch)).inspect_err(leave)?;
        multicast::prove(&comm).inspect_err(leave)?;
        // No rank may launch sooner: a driver call of set-up can wait for a kernel that is waiting for its caller.
        control_plane.barrier().inspect_err(leave)?;
        log_ready(&comm);
        Ok(comm)
    }

    fn assemble(mut self, mesh: &Arc<Mesh>, control_plane: &ControlPlane, mut own: OwnScratch) -> Result<Comm> {
        let (allowances, own_size) = (control_plane.all_gather(&self.settings.allowance())?, self.settings.scratch);
        self.settings.narrow(&allowances, |rank| control_plane.name(rank))?;
        if self.settings.scratch < own_size {
            // A GPU's shared memory can be mapped only whole, so all must have the same size.
            own = self.new_scratch(own.is_connected)?;
        }
        let Joiner { serial, device, settings, abort, parent } = self;
        let Discovery { hosts, topology, planner, node, reach_needed, network_choice, lineage } =
            discover(control_plane, &own, parent.map(|(info, _)| info), &settings)?;
        let backend = &own.backend;
        for flags in [node.own(), &node.state] {
            preset_counters(&**backend, flags.address(), 0..Scratch::FLAG_BYTES, &settings, Scratch::aged)?;
        }

        let (id, rank, size) = (name_from(&mesh.secret()), mesh.rank(), mesh.size());
        let place_in = |host: &Vec<usize>| Some((host.binary_search(&rank).ok()?, host.clone()));
        let (local_rank, local_ranks) = hosts.iter().find_map(place_in).unwrap_or_default();
        let status = backend.host_mapped(Control::BYTES)?;
        let recorder = Arc::new(Recorder::new(rank, size, node.ranks.clone(), status, settings.hooks.counters_start()));
        (0..).zip(&node.scratches).for_each(|(peer, scratch)| recorder.control.set_scratch(peer, scratch.address()));
        let monitor =
            MonitorHandle::new(short_name(id), Arc::clone(&recorder), Arc::clone(mesh), &settings, device.is_cuda());
        let faults = Arc::clone(&monitor);
        let job = Arc::new(Job {
            id,
            rank,
            size,
            local_ranks,
            local_rank,
            settings,
            mesh: Arc::clone(mesh),
            faults,
            stepping: Mutex::default(),
        });
        let registry = Arc::new(Registry::new(Arc::clone(&job), Arc::clone(backend), reach_needed));

        let mut others: Vec<KeepAlive> = Vec::new();
        let mut trace_ring = 0;
        let agree_on_clock = || Clock::agree(control_plane, job.settings.hooks.clock_skew());
        let clock = allowances.iter().any(|it| it.is_traced).then(agree_on_clock).transpose()?;
        if let (Some(path), Some(clock)) = (&job.settings.trace, clock) {
            let buffer = TraceBuffer::new(backend)?;
            monitor.set_timeline(Timeline::start(path, &job, &recorder, &buffer, clock)?);
            trace_ring = buffer.address();
            others.push(Arc::new(buffer));
        }

        let new_factory = |choice| TransportFactory::new(mesh, choice, backend, &job.settings);
        let transports = network_choice.map(new_factory).transpose()?;
        if let Some(reader) = transports.as_ref().map(TransportFactory::stats_reader) {
            recorder.set_network(move || reader.read());
        }
        let site = network::Site { topology: &topology, planner: &planner, backend, node: &node };
        let (network, region, engine) = site.connect(&job, transports.as_ref(), &recorder)?;

        let task = monitor.start(Inspector::new(&registry, recorder, &node.states(), network.state))?;
        let resources = Arc::new(Resources { node, region, _others: others, _monitor: task });
        watch_device(backend, &monitor)?;
        let start = |engine| {
            let node = backend.numa_node();
            Proxy::start(engine, network_thread(node), node)
        };
        let proxy = engine.map(start).transpose()?;
        let queue =
            Arc::clone(backend).queue(monitor.clone(), proxy.clone().map(|it| it as _), job.settings.order_graphs)?;
        monitor.set_queue(&queue);
        if let Some(proxy) = &proxy {
            proxy.set_queue(&queue);
        }
        let aborted = Arc::clone(&monitor);
        abort.on_abort(move || aborted.handle(Event::Abort));

        let node = &resources.node;
        Ok(Comm {
            serial,
            origin: Origin::here(),
            device,
            hosts,
            lineage,
            planner,
            scratches: std::array::from_fn(|index| node.scratches[index % node.scratches.len()].address()),
            state: node.state.address(),
            ring: topology.hosts[topology.find(rank).0].ring(node.index),
            network,
            trace_ring,
            calls: Arc::new(CallQueue::new(queue, Arc::clone(&job), Arc::clone(&monitor))),
            abort,
            proxy,
            transports,
            channel_proxies: ChannelProxies::default(),
            reclaimer: Arc::new(Reclaimer::new(&registry, &monitor, &resources)),
            copy_pool: CopyPool::default(),
            suspension: Mutex::default(),
            job,
            monitor,
            resources,
            registry,
        })
    }
}

fn warn_of_stall(rank: usize, error: control::Error) {
    let control::Error::TimedOut { timeout, missing, detail } = error else { return };
    let (waited, colon) = (humantime::format_duration(timeout), if detail.is_empty() { "" } else { ": " });
    stderr::print_error(
        rank,
        &format_args!("the call to join has stalled for {waited}{}{colon}{detail}", WaitingFor(&missing)),
    );
}

fn log_ready(comm: &Comm) {
    let (rank, communicator, planner) = (comm.rank(), short_name(comm.job.id), &comm.planner);
    let transport = match comm.monitor.recorder.network().transport() {
        Some(kind) => kind.to_string(),
        None => if comm.transports.is_some() { "custom" } else { "none" }.into(),
    };
    tracing::info!(
        rank,
        size = comm.size(),
        communicator,
        device = %comm.device(),
        hosts = comm.hosts.len(),
        link = ?planner.link,
        %transport,
        algorithm = %planner.algorithm,
        blocks = planner.max_blocks,
        "a communicator is ready"
    );
    if rank == 0 {
        tracing::debug!(communicator, schedules = ?planner.choices, "`auto` chooses by size");
    }
}
