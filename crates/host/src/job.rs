// SPDX-License-Identifier: Apache-2.0
//! What the ranks of one communicator share, and how it is set up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quoit_kernels::abi::{Control, Inbox, Layout, MAX_RANKS, Ring};

use crate::backend::{self, Backend, Memory, Reach};
use crate::config::{self, Settings};
use crate::health::{Health, Watchdog};
use crate::plan::Planner;
use crate::topology::Topology;
use crate::{Device, Error, Result};

static JOBS: AtomicU64 = AtomicU64::new(0);

/// Every kernel writes to every inbox, so each keeps the whole job alive.
pub(crate) struct Job {
    /// Counts the process's jobs, in the order in which they were made.
    pub(crate) serial: u64,
    pub(crate) settings: Settings,
    pub(crate) planner: Planner,
    pub(crate) backends: Vec<Arc<dyn Backend>>,
    pub(crate) ring: Vec<Ring>,
    pub(crate) inboxes: [Inbox; MAX_RANKS as usize],
    pub(crate) health: Arc<Health>,
    /// What a buffer needs for every rank to address it.
    pub(crate) reach_needed: Reach,
    _memory: Vec<Arc<dyn Memory>>,
    _watchdog: Watchdog,
}

impl Job {
    pub(crate) fn new(devices: &[Device], settings: Settings) -> Result<Job> {
        if !(1..=MAX_RANKS as usize).contains(&devices.len()) {
            return Err(Error::invalid(format_args!("{} ranks is not from 1 to {MAX_RANKS}", devices.len())));
        }
        if devices.iter().any(|device| device.is_cuda() != devices[0].is_cuda()) {
            return Err(Error::invalid("a communicator's ranks must be all on the CPU or all on GPUs"));
        }
        let backends = devices.iter().map(|&device| backend::open(device)).collect::<Result<Vec<_>>>()?;
        let links = |own: &Arc<dyn Backend>| backends.iter().map(|peer| own.connect(&**peer)).collect();
        let topology = Topology(backends.iter().map(links).collect::<Result<_>>()?);
        let planner = agree_on_plans(&backends, &topology, &settings, devices[0].is_cuda())?;

        let memory = backends.iter().map(|backend| new_inbox(backend, planner.layout, &settings));
        let memory = memory.collect::<Result<Vec<_>>>()?;
        let controls = backends.iter().map(|backend| backend.host_mapped(Control::BYTES)).collect::<Result<_>>()?;
        let health = Arc::new(Health::new(controls, settings.timeout));
        let _watchdog = Watchdog::start(Arc::clone(&health), &settings)?;
        for rank in 0..devices.len() {
            for (peer, inbox) in (0..).zip(&memory) {
                health.control(rank).set_inbox(peer, inbox.address());
            }
        }
        // SAFETY: `new_inbox` made each of them, and the job keeps them.
        let inboxes = std::array::from_fn(|rank| unsafe { Inbox::at(memory[rank % memory.len()].address()) });

        let shared = backends.iter().all(|backend| Arc::ptr_eq(backend, &backends[0]));
        let reach_needed = if shared { Reach::Local } else { Reach::Peers };
        tracing::debug!(ranks = devices.len(), link = ?planner.link, blocks = planner.max_blocks, "communicator made");
        // Relaxed: it only has to be unique.
        let serial = JOBS.fetch_add(1, Ordering::Relaxed);
        Ok(Job {
            serial,
            settings,
            planner,
            backends,
            ring: topology.ring(),
            inboxes,
            health,
            reach_needed,
            _memory: memory,
            _watchdog,
        })
    }
}

fn agree_on_plans(
    backends: &[Arc<dyn Backend>],
    topology: &Topology,
    settings: &Settings,
    gpu: bool,
) -> Result<Planner> {
    let mut max_blocks = settings.max_blocks.unwrap_or(if gpu { 32 } else { 1 });
    for backend in backends {
        let sharers = backends.iter().filter(|other| Arc::ptr_eq(other, backend)).count();
        max_blocks = max_blocks.min(backend.room_for(sharers)?);
    }
    let (ranks, max_blocks, scratch) = (backends.len() as u32, max_blocks as u32, settings.scratch);
    let layout = Layout::new(ranks, max_blocks, scratch as u32).ok_or_else(|| {
        config::invalid(
            "QUOIT_SCRATCH",
            format!("{scratch} bytes is too little for {ranks} ranks of {max_blocks} blocks"),
        )
    })?;
    Ok(Planner {
        ranks,
        link: topology.worst_link(),
        layout,
        max_blocks,
        cpu_threads: (!gpu).then_some(settings.rig.cpu_threads.unwrap_or(1)),
        algorithm: settings.algorithm,
        rank_order: settings.rank_order,
        direct: settings.direct,
    })
}

fn new_inbox(backend: &Arc<dyn Backend>, layout: Layout, settings: &Settings) -> Result<Arc<dyn Memory>> {
    let memory = Arc::clone(backend).allocate(layout.bytes as usize)?;
    let age = settings.rig.counters_start;
    if age != 0 {
        let words: Vec<_> = (0..Inbox::FLAG_BYTES).step_by(8).map(|offset| Inbox::aged(age, offset)).collect();
        // SAFETY: the memory is new, and begins with the flags.
        unsafe { backend.write(memory.address(), bytemuck::cast_slice(&words)) }?;
    }
    Ok(memory)
}
