// SPDX-License-Identifier: Apache-2.0
//! Ranks that are made together, in one process.

use std::sync::Arc;
use std::thread;

use quoit_kernels::abi::{Control, MAX_RANKS, Network, Scratch};
use quoit_transport::Thread;
use quoit_transport::control::Mesh;

use super::multicast;
use super::{Job, Seat, age, announce, introduce, join, next_serial};
use crate::base::abort::AbortToken;
use crate::base::config::Settings;
use crate::base::name::random_name;
use crate::base::topology::Topology;
use crate::device::{self, Backend, Reach};
use crate::monitor::{Evidence, Health, Watchdog};
use crate::plan::{Capacity, Planner};
use crate::trace::Clock;
use crate::{Communicator, Device, Error, Result, UniqueId};

pub(crate) fn local(devices: &[Device], settings: Settings) -> Result<Vec<Communicator>> {
    if !(1..=MAX_RANKS as usize).contains(&devices.len()) {
        return Err(Error::invalid(format_args!("{} ranks is not from 1 to {MAX_RANKS}", devices.len())));
    }
    if devices.iter().any(|device| device.is_cuda() != devices[0].is_cuda()) {
        return Err(Error::invalid("a communicator's ranks must be all on the CPU or all on GPUs"));
    }
    let _span = tracing::info_span!("local", size = devices.len()).entered();
    let backends = devices.iter().map(|&device| device::open(device)).collect::<Result<Vec<_>>>()?;
    let links = |own: &Arc<dyn Backend>| backends.iter().map(|peer| own.connect(&**peer)).collect();
    let links: Vec<Vec<_>> = backends.iter().map(links).collect::<Result<_>>()?;
    let topology = Topology::new(&[(0..devices.len()).collect()], |rank, peer| links[rank][peer], |_| 0);
    if topology.hosts.len() > 1 || settings.hooks.unshared {
        return over_loopback(devices, settings);
    }

    let job = Arc::new(share(&backends, &topology, settings, devices[0].is_cuda())?);
    let switches: Vec<_> = devices.iter().map(|_| AbortToken::new(job.settings.abort_handle.as_ref())).collect();
    let meshes = Mesh::local(switches.iter().map(|switch| switch.flag.clone()).collect());
    let parts = backends.into_iter().zip(switches).zip(meshes).enumerate();
    let seats = parts.map(|(index, ((backend, switch), mesh))| Seat {
        index,
        backend,
        ring: topology.hosts[0].ring(index),
        mesh: Arc::new(mesh),
        switch,
    });
    let comms = seats.zip(devices).map(|(seat, &device)| Communicator::new(Arc::clone(&job), seat, device));
    let mut comms = comms.collect::<Result<Vec<_>>>()?;
    multicast::prove_together(&mut comms)?;
    comms.iter().for_each(announce);
    Ok(comms)
}

fn share(backends: &[Arc<dyn Backend>], topology: &Topology, settings: Settings, gpu: bool) -> Result<Job> {
    let mut room = Capacity::ANY;
    for backend in backends {
        let sharers = backends.iter().filter(|other| Arc::ptr_eq(other, backend)).count();
        room = room.least(backend.room_for(sharers, sharers)?);
    }
    let planner = Planner::agree(topology, &settings, gpu, room)?;
    let new_scratch = |backend: &Arc<dyn Backend>| {
        let memory = Arc::clone(backend).allocate_releasable(planner.layout.bytes as usize)?;
        age(&**backend, memory.address(), 0..Scratch::FLAG_BYTES, &settings, Scratch::aged).map(|()| memory)
    };
    let memory = backends.iter().map(new_scratch).collect::<Result<Vec<_>>>()?;
    let controls = backends.iter().map(|backend| backend.host_mapped(Control::BYTES)).collect::<Result<_>>()?;
    let health = Arc::new(Health::shared(random_name()?, controls, &settings));
    let is_one_backend = backends.iter().all(|backend| Arc::ptr_eq(backend, &backends[0]));
    let scratches = introduce(&memory, &health, &settings);
    let notebooks = health.start_timeline(&settings, backends, || Ok(Clock::of_process()))?;
    let evidence = Evidence::new(backends.to_vec(), &memory, Default::default());
    Ok(Job {
        serial: next_serial(),
        planner,
        scratches,
        reach_needed: if is_one_backend { Reach::Local } else { Reach::Peers },
        hosts: vec![health.near.clone()],
        network: Network::default(),
        proxy: None,
        fabric: None,
        memory,
        notebooks,
        _watchdog: Watchdog::start(Arc::clone(&health), evidence, &settings)?,
        health,
        settings,
    })
}

/// For GPUs that lack peer access: the ranks join as if they were on several hosts.
fn over_loopback(devices: &[Device], mut settings: Settings) -> Result<Vec<Communicator>> {
    settings.interface = Some("=lo".into());
    let (id, settings) = (UniqueId::with(&settings)?, &settings);
    let switches: Vec<_> = devices.iter().map(|_| AbortToken::new(settings.abort_handle.as_ref())).collect();
    // A rank that fails before it has checked in would leave the others waiting for it.
    let abandon = |_: &Error| switches.iter().for_each(|switch| switch.throw());
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |(rank, &device)| {
            let switch = Arc::clone(&switches[rank]);
            let work = move || {
                let place = (rank, devices.len());
                let meeting = id.meeting(place, settings);
                meeting.and_then(|meeting| join(meeting, place, device, settings.clone(), switch)).inspect_err(abandon)
            };
            Thread::named("quoit-join")
                .spawn_scoped(scope, work)
                .map_err(|error| Error::no_thread(&error))
                .inspect_err(abandon)
        };
        let threads: Vec<Result<_>> = (0usize..).zip(devices).map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    let is_cause = |error: &&Error| !matches!(error, Error::Aborted { .. } | Error::Bootstrap { .. });
    match outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).find(is_cause) {
        Some(cause) => Err(cause.clone()),
        None => outcomes.into_iter().collect(),
    }
}
