// SPDX-License-Identifier: Apache-2.0
//! Sharing scratch in host memory, among the ranks of a machine whose GPUs lack peer access.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use quoit_kernels::abi::Scratch;
use quoit_transport::Region as SharedMemory;

use super::scratch::{OwnScratch, PeerInfo};
use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::device::Memory;
use crate::memory::{MemoryExchange, Offer};
use crate::plan::Planner;
use crate::{Error, Result};

/// What came of it.
pub(super) struct HostScratches {
    /// That of each neighbour, if this rank has mapped it.
    pub(super) mapped: Vec<Option<Arc<dyn Memory>>>,
    /// For each rank of the job, a bit for each neighbour whose write it has seen in its own.
    pub(super) proven: Vec<u64>,
}

struct OwnPart {
    memory: Arc<dyn Memory>,
    descriptor: OwnedFd,
    exchange: MemoryExchange,
}

/// Collective. Ranks for which it `is_wanted` make a scratch in host memory, map those of their `neighbours`, and prove each
/// path by a write.
pub(super) fn share(
    control_plane: &ControlPlane,
    own: &OwnScratch,
    (neighbours, infos): (&[usize], &[PeerInfo]),
    is_wanted: bool,
    settings: &Settings,
) -> Result<HostScratches> {
    let (mesh, rank) = (control_plane.mesh, control_plane.mesh.rank());
    let is_elsewhere = |peer: usize| infos[peer].process != own.info.process;
    let make = || OwnPart::new(own, neighbours.iter().any(|&peer| is_elsewhere(peer)), settings);
    let warn = |why: &Error| tracing::warn!(rank, "cannot share host memory: {why}");
    let part = is_wanted.then(make).and_then(|part| part.inspect_err(warn).ok());
    let names = control_plane.all_gather(&part.as_ref().map(|part| part.exchange.name))?;

    let mut mapped = vec![None; neighbours.len()];
    if let Some(OwnPart { descriptor, exchange, .. }) = &part {
        let others = neighbours.iter().filter(|&&peer| is_elsewhere(peer));
        let others: Vec<_> = others.filter_map(|&peer| Some((peer, names[peer]?))).collect();
        let mut theirs = exchange.try_swap(descriptor.as_fd(), &others, mesh, || !mesh.is_whole())?;
        for (&peer, mapped) in neighbours.iter().zip(&mut mapped) {
            let Some(name) = names[peer] else { continue };
            let memory = match is_elsewhere(peer) {
                true => map(own, theirs.remove(&name).unwrap_or_else(|| Err(io::ErrorKind::NotConnected.into()))),
                false => MemoryExchange::offered_by(name).map(|it| it.memory).ok_or_else(|| Error::system("it left")),
            };
            let warn = |why: &Error| tracing::warn!(rank, peer, "cannot share host memory: {why}");
            let prove = |memory: Arc<dyn Memory>| own.prove(&*memory, (rank, neighbours)).map(|()| memory);
            *mapped = memory.and_then(prove).inspect_err(warn).ok();
        }
    }
    control_plane.barrier()?;
    let proven = part.as_ref().map_or(Ok(0), |part| own.proven(&*part.memory, neighbours, infos))?;
    Ok(HostScratches { mapped, proven: control_plane.all_gather(&proven)? })
}

/// The device memory for the state of a rank whose scratch is in host memory.
pub(super) fn new_state(own: &OwnScratch, planner: &Planner) -> Result<Arc<dyn Memory>> {
    // The planner has left room for the network's state after the layout, and the same room follows the flags here.
    let for_network = planner.hosts.map_or(0, |_| own.bytes - planner.layout.bytes as usize);
    Arc::clone(&own.backend).allocate_releasable(Scratch::FLAG_BYTES as usize + for_network)
}

impl OwnPart {
    fn new(own: &OwnScratch, needs_socket: bool, settings: &Settings) -> Result<OwnPart> {
        if settings.hooks.unshared() {
            return Err(Error::unavailable("its memory is private"));
        }
        let (memory, descriptor) = SharedMemory::shareable(in_whole_pages(own)).map_err(Error::unavailable)?;
        // Pinning touches the pages, so they are on the NUMA node of their owner's GPU.
        let (memory, exchange) = (Arc::clone(&own.backend).pin(memory)?, MemoryExchange::new(needs_socket)?);
        exchange.offer(Offer { memory: Arc::clone(&memory), backend: Arc::clone(&own.backend), descriptor: None });
        Ok(OwnPart { memory, descriptor, exchange })
    }
}

fn map(own: &OwnScratch, descriptor: io::Result<OwnedFd>) -> Result<Arc<dyn Memory>> {
    let memory = descriptor.and_then(|descriptor| SharedMemory::of_peer(descriptor.as_fd(), in_whole_pages(own)));
    Arc::clone(&own.backend).pin(memory.map_err(Error::system)?)
}

fn in_whole_pages(own: &OwnScratch) -> usize {
    own.bytes.next_multiple_of(rustix::param::page_size())
}
