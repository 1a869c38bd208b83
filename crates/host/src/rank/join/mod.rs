// SPDX-License-Identifier: Apache-2.0
//! What a communicator's kernels need, and how it is set up.

pub(crate) mod credentials;
mod joined;
mod key_file;
mod local;
mod multicast;
mod network;
pub(crate) mod rendezvous;
mod scratch;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::base::control_plane::ControlPlane;
pub(crate) use joined::{ParentInfo, descend, join};
pub(crate) use local::local;
use quoit_kernels::abi::{MAX_RANKS, Network, Ring, Scratch};
use quoit_transport::control::Mesh;

use crate::base::abort::AbortToken;
use crate::base::config::Settings;
use crate::device::{Backend, Memory, Reach};
use crate::monitor::{Health, Watchdog};
use crate::plan::Planner;
use crate::proxy::{Fabric, Proxy};
use crate::trace::TraceBuffer;
use crate::{Communicator, Result};

/// What ranks that were made together share, or what one that joined has. Every kernel writes to
/// every scratch of its host, so each keeps the whole job alive.
pub(crate) struct Job {
    /// Counts the process's jobs, in the order in which they were begun.
    pub(crate) serial: u64,
    pub(crate) settings: Settings,
    pub(crate) planner: Planner,
    pub(crate) scratches: [Scratch; MAX_RANKS as usize],
    pub(crate) health: Arc<Health>,
    /// What a buffer needs for every rank to address it.
    pub(crate) reach_needed: Reach,
    /// The ranks of each host.
    pub(crate) hosts: Vec<Vec<usize>>,
    pub(crate) network: Network,
    /// Both are None on one host.
    pub(crate) proxy: Option<Arc<Proxy>>,
    pub(crate) fabric: Option<Fabric>,
    /// The scratch regions of its host, in order, and then whatever else its kernels touch.
    pub(crate) memory: Vec<Arc<dyn Memory>>,
    /// If it is traced, one for each of its ranks that is here.
    pub(crate) notebooks: Vec<TraceBuffer>,
    _watchdog: Watchdog,
}

/// One rank's own part.
pub(crate) struct Seat {
    /// Its place among the ranks of its host.
    pub(crate) index: usize,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) ring: Ring,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) switch: Arc<AbortToken>,
}

fn next_serial() -> u64 {
    static JOBS: AtomicU64 = AtomicU64::new(0);
    // Relaxed: it only has to be unique.
    JOBS.fetch_add(1, Ordering::Relaxed)
}

/// Logs what has been chosen for a rank that is ready.
fn announce(comm: &Communicator) {
    let (Job { planner, hosts, health, fabric, .. }, rank) = (&**comm.job, comm.rank());
    let transport = match comm.network_stats().transport() {
        Some(kind) => kind.to_string(),
        None => if fabric.is_some() { "custom" } else { "none" }.into(),
    };
    tracing::info!(
        rank,
        size = comm.size(),
        communicator = health.short_name(),
        device = %comm.device(),
        hosts = hosts.len(),
        link = ?planner.link,
        %transport,
        algorithm = %planner.algorithm,
        blocks = planner.max_blocks,
        "a communicator is ready"
    );
    if rank == 0 {
        tracing::debug!(communicator = health.short_name(), schedules = ?planner.choices, "`auto` chooses by size");
    }
}

/// Makes handles of a host's scratch regions, which the job must keep, and tells the control blocks of them.
fn introduce(memory: &[Arc<dyn Memory>], health: &Health, settings: &Settings) -> [Scratch; MAX_RANKS as usize] {
    for control in health.ranks().map(|rank| health.control(rank)) {
        (0..).zip(memory).for_each(|(peer, scratch)| control.set_scratch(peer, scratch.address()));
        // Relaxed: written before any launch.
        control.finished().store(settings.hooks.counters_start << 16, Ordering::Relaxed);
    }
    // SAFETY: each was zeroed or aged, and is as large as the job's layout.
    std::array::from_fn(|index| unsafe { Scratch::at(memory[index % memory.len()].address()) })
}

/// Sets the words at `offsets` in new memory as they would be if all counters had come to the test rig's start.
pub(crate) fn age(
    backend: &dyn Backend,
    address: u64,
    offsets: Range<u64>,
    settings: &Settings,
    word: fn(u64, u64) -> u64,
) -> Result<()> {
    let start = settings.hooks.counters_start;
    if start == 0 {
        return Ok(());
    }
    let words: Vec<_> = offsets.clone().step_by(8).map(|offset| word(start, offset)).collect();
    // SAFETY: the callers' offsets are in their memory, and no kernel knows of it yet.
    unsafe { backend.write(address + offsets.start, bytemuck::cast_slice(&words)) }
}
