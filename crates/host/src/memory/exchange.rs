// SPDX-License-Identifier: Apache-2.0
//! Hands memory to the other ranks of a host: as it is within a process, and by descriptor between processes.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use quoit_transport::control::Mesh;
use quoit_transport::fork::PerProcess;
use quoit_transport::{FdSocket, Region as SharedMemory, descriptors};

use crate::base::job::Job;
use crate::base::name::random_name;
use crate::device::{Backend, Memory};
use crate::{Error, Result, lock};

/// What this process's exchanges offer, by their names.
static OFFERS: PerProcess<Mutex<BTreeMap<u128, Offer>>> = PerProcess::new();

/// Memory for the ranks of the same process to take.
#[derive(Clone)]
pub(crate) struct Offer {
    pub(crate) memory: Arc<dyn Memory>,
    pub(crate) backend: Arc<dyn Backend>,
    /// For a rank with another backend to map it by.
    pub(crate) descriptor: Option<Arc<OwnedFd>>,
}

/// One rank's end of one exchange. The others must learn its name.
pub(crate) struct MemoryExchange {
    pub(crate) name: u128,
    socket: Option<FdSocket>,
}

impl MemoryExchange {
    pub(crate) fn new(carries_descriptors: bool) -> Result<MemoryExchange> {
        let name = random_name()?;
        let socket = carries_descriptors.then(|| FdSocket::open(name)).transpose();
        let socket = socket.map_err(|error| Error::system(format_args!("cannot open a Unix socket: {error}")))?;
        Ok(MemoryExchange { name, socket })
    }

    /// The offer stands until this is dropped.
    pub(crate) fn offer(&self, offer: Offer) {
        lock(&OFFERS).insert(self.name, offer);
    }

    pub(crate) fn offered_by(name: u128) -> Option<Offer> {
        lock(&OFFERS).get(&name).cloned()
    }

    /// Gives `own` to `peers`, each a rank and its exchange's name, which do the same. Returns what came of each name.
    pub(crate) fn try_swap(
        &self,
        own: BorrowedFd,
        peers: &[(usize, u128)],
        mesh: &Mesh,
        is_in_vain: impl Fn() -> bool,
    ) -> Result<BTreeMap<u128, io::Result<OwnedFd>>> {
        let names: Vec<_> = peers.iter().map(|&(_, name)| name).collect();
        let is_any_paused = || peers.iter().any(|&(rank, _)| mesh.is_paused(rank));
        let swap = |socket: &FdSocket| socket.swap(own, &names, &mesh.secret(), is_in_vain, is_any_paused);
        let theirs = self.socket.as_ref().map(swap).unwrap_or_default();
        let is_short = theirs.values().any(|outcome| outcome.as_ref().is_err_and(descriptors::is_shortage));
        if is_short { Err(Error::out_of_descriptors()) } else { Ok(theirs) }
    }

    /// The same, but it returns their descriptors in order, if all came.
    pub(crate) fn swap(&self, job: &Job, own: BorrowedFd, peers: &[(usize, u128)]) -> Result<Vec<OwnedFd>> {
        let mut theirs = self.try_swap(own, peers, &job.mesh, || job.faults.has_any_departed())?;
        let take = |&(rank, name): &(usize, u128)| {
            let descriptor = theirs.remove(&name).unwrap_or_else(|| Err(io::ErrorKind::NotConnected.into()));
            // A departure ends the swap early, whoever has yet to send.
            descriptor.map_err(|error| match job.faults.first_departure() {
                Some((rank, reason)) => Error::system(format_args!("rank {rank} is gone: {reason}")),
                None => Error::system(format_args!("no memory came from rank {rank}: {error}")),
            })
        };
        peers.iter().map(take).collect()
    }
}

impl Drop for MemoryExchange {
    fn drop(&mut self) {
        // It is dropped after the lock is let go.
        let _offer = lock(&OFFERS).remove(&self.name);
    }
}

/// Collective. Gives each rank of the host `bytes` zeroes of host memory, and returns all of theirs in order.
pub(crate) fn share_host_memory(job: &Job, step: &str, bytes: usize) -> Result<Vec<SharedMemory>> {
    let own = SharedMemory::shareable(bytes).map_err(Error::unavailable);
    let ready = own.and_then(|own| Ok((own, MemoryExchange::new(job.local_ranks.len() > 1)?)));
    let names = job.agree(step, ready.as_ref().map(|(_, exchange)| exchange.name).map_err(Error::clone))?;
    let ((own, descriptor), exchange) = ready?;
    let peers: Vec<_> = job.local_peers().map(|peer| (peer, names[peer])).collect();
    let map = |theirs: &OwnedFd| SharedMemory::of_peer(theirs.as_fd(), bytes).map_err(Error::unavailable);
    let mapped = exchange.swap(job, descriptor.as_fd(), &peers).and_then(|all| all.iter().map(map).collect());
    let mut all: Vec<_> = job.agree_on_success(step, mapped)?;
    all.insert(job.local_rank, own);
    Ok(all)
}
