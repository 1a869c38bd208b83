// SPDX-License-Identifier: Apache-2.0
//! Sharing scratch among the ranks of one machine, in this process or in others.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use quoit_kernels::abi::{Layout, Scratch};
use quoit_transport::control::{Mesh, Secret};
use serde::{Deserialize, Serialize};

use super::peer_access::{self, Position, Verdict};
use crate::base::config::Settings;
use crate::base::name::{name_from, random_name};
use crate::base::topology::{Link, PciPlace};
use crate::device::{Backend, Capacity, GpuId, Memory};
use crate::memory::{MemoryExchange, Offer};
use crate::{Error, Result};

/// What a rank tells all others about where it is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct PeerInfo {
    pub(super) machine: u128,
    pub(super) process: u128,
    /// Tells the backends of one process apart.
    pub(super) context: u64,
    pub(super) gpu: Option<GpuId>,
    pci: PciPlace,
    /// That of its memory exchange, which is random.
    name: u128,
    has_socket: bool,
}

/// A joining rank's own scratch, and the means of sharing it.
pub(super) struct OwnScratch {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) memory: Arc<dyn Memory>,
    pub(super) info: PeerInfo,
    pub(super) bytes: usize,
    exchange: MemoryExchange,
    /// Or why other processes cannot have it.
    descriptor: Result<Arc<OwnedFd>>,
    /// Whether all ranks are in this process, and their devices can address each other's memory already.
    pub(super) is_connected: bool,
}

/// Another rank's scratch, as this one has mapped it.
pub(super) struct Mapping {
    pub(super) memory: Arc<dyn Memory>,
    pub(super) link: Link,
    /// Whether this rank can address its buffers too.
    pub(super) is_direct: bool,
    /// Whether the built-in calls would do better through host memory.
    pub(super) is_slow: bool,
}

/// Containers share a kernel's boot id, and may or may not share memory. Trying tells.
fn machine(settings: &Settings) -> u128 {
    let boot_id = || std::fs::read("/proc/sys/kernel/random/boot_id");
    let identity = match &settings.host_id {
        Some(id) => id.trim().as_bytes().to_vec(),
        None => boot_id().unwrap_or_else(|_| rustix::system::uname().nodename().to_bytes().to_vec()),
    };
    name_from(&Secret::derive(&[&identity]))
}

fn process() -> Result<u128> {
    static NAME: OnceLock<u128> = OnceLock::new();
    let fresh = random_name()?;
    // A forked child inherits the name.
    Ok(NAME.get_or_init(|| fresh) ^ u128::from(std::process::id()))
}

fn proof_offset(rank: usize, neighbours: &[usize]) -> u64 {
    Scratch::proof_offset(neighbours.iter().position(|&peer| peer == rank).unwrap_or(0) as u32)
}

impl PeerInfo {
    /// What the rank writes to the others' scratch, to prove that it can. It is never zero.
    fn proof(&self) -> [u8; 8] {
        (self.name as u64 | 1).to_le_bytes()
    }

    fn position(&self, rank: usize) -> Position {
        Position { rank, gpu: self.gpu, pci: self.pci }
    }
}

impl OwnScratch {
    pub(super) fn new(backend: Arc<dyn Backend>, settings: &Settings, is_connected: bool) -> Result<OwnScratch> {
        let bytes = Layout::most_bytes(settings.scratch as u32) as usize;
        let shareable = match is_connected || settings.hooks.unshared() {
            true => Err(Error::unavailable("its memory is private")),
            false => Arc::clone(&backend).allocate_shareable(bytes),
        };
        let (memory, mut descriptor) = match shareable {
            Ok((memory, descriptor)) => (memory, Ok(Arc::new(descriptor))),
            Err(error) => (Arc::clone(&backend).allocate_releasable(bytes)?, Err(error)),
        };
        let offer =
            Offer { memory: Arc::clone(&memory), backend: Arc::clone(&backend), descriptor: descriptor.clone().ok() };
        let exchange = MemoryExchange::new(descriptor.is_ok()).or_else(|error| {
            descriptor = Err(error);
            MemoryExchange::new(false)
        })?;
        exchange.offer(offer);
        let is_apart = !is_connected && (settings.hooks.own_process() || settings.hooks.unshared());
        let info = PeerInfo {
            machine: machine(settings),
            process: if is_apart { exchange.name } else { process()? },
            context: Arc::as_ptr(&backend).addr() as u64,
            gpu: backend.gpu(),
            pci: peer_access::pci_place(&*backend),
            name: exchange.name,
            has_socket: descriptor.is_ok(),
        };
        Ok(OwnScratch { backend, memory, info, bytes, exchange, descriptor, is_connected })
    }

    /// Maps the scratch of each of the machine's ranks that can and may be, this rank's own included, and writes this rank's
    /// proof there. For each other one it has the reason.
    pub(super) fn map_all(
        &self,
        mesh: &Mesh,
        neighbours: &[usize],
        infos: &[PeerInfo],
        settings: &Settings,
    ) -> Result<Vec<Result<Mapping>>> {
        let rank = mesh.rank();
        let is_elsewhere = |&&peer: &&usize| infos[peer].process != self.info.process && infos[peer].has_socket;
        let peers: Vec<_> = neighbours.iter().filter(is_elsewhere).map(|&peer| (peer, infos[peer].name)).collect();
        let swap = |own: &Arc<OwnedFd>| self.exchange.try_swap(own.as_fd(), &peers, mesh, || !mesh.is_whole());
        let mut theirs = self.descriptor.as_ref().ok().map(swap).transpose()?.unwrap_or_default();
        let proof_at = proof_offset(rank, neighbours);
        // SAFETY: the word is this rank's to write, and no kernel knows of the scratch yet.
        let write_proof = |to: &dyn Memory| unsafe { self.backend.write(to.address() + proof_at, &self.info.proof()) };
        write_proof(&*self.memory)?;
        let map = |&peer: &usize| {
            let descriptor = theirs.remove(&infos[peer].name);
            let mapping = match peer_access::judge(
                &*self.backend,
                self.info.position(rank),
                infos[peer].position(peer),
                settings,
            ) {
                Verdict::Forbidden => {
                    Err(Error::unavailable(format_args!("QUOIT_PEER_ACCESS is {}", settings.peer_access)))
                }
                verdict => self.map(&infos[peer], descriptor, verdict == Verdict::Slow),
            };
            let prove = |mapping: Mapping| {
                match mapping.link {
                    _ if peer == rank || settings.hooks.lost_peer_writes() == Some(rank) => {}
                    Link::SameGpu => write_proof(&*mapping.memory)?,
                    _ => self.prove(&*mapping.memory, (rank, neighbours))?,
                }
                Ok(mapping)
            };
            mapping.and_then(prove).inspect_err(|why| tracing::debug!(rank, peer, "no peer access: {why}"))
        };
        Ok(neighbours.iter().map(map).collect())
    }

    fn map(&self, info: &PeerInfo, descriptor: Option<io::Result<OwnedFd>>, is_slow: bool) -> Result<Mapping> {
        let offer = MemoryExchange::offered_by(info.name).filter(|_| info.process == self.info.process);
        let descriptor = match (&offer, descriptor) {
            (Some(offer), _) if self.is_connected || Arc::ptr_eq(&offer.backend, &self.backend) => {
                let memory = Arc::clone(&offer.memory);
                return Ok(Mapping { memory, link: self.backend.link_to(info.gpu), is_direct: true, is_slow });
            }
            (Some(Offer { descriptor: Some(descriptor), .. }), _) => Arc::clone(descriptor),
            (_, Some(Ok(descriptor))) => Arc::new(descriptor),
            (_, Some(Err(error))) => {
                let reason = format_args!("its Unix socket is out of reach, as in another container: {error}");
                return Err(Error::system(reason));
            }
            (_, None) => return self.descriptor.clone().and(Err(Error::system("it cannot share its own"))),
        };
        let memory = Arc::clone(&self.backend).map_shared(descriptor.as_fd(), self.bytes)?;
        let is_direct = offer.is_some_and(|offer| matches!(self.backend.connect(&*offer.backend), Ok(Some(_))));
        Ok(Mapping { memory, link: self.backend.link_to(info.gpu), is_direct, is_slow })
    }

    /// Copies this rank's proof from its own scratch, where `map_all` put it, to another. A write from the host would
    /// show nothing, as the driver need not send that by way of this GPU.
    pub(super) fn prove(&self, scratch: &dyn Memory, (rank, neighbours): (usize, &[usize])) -> Result<()> {
        let [to, from] = [scratch, &*self.memory].map(|it| it.address() + proof_offset(rank, neighbours));
        // SAFETY: both words are this rank's to write, and no kernel knows of either scratch yet.
        unsafe { self.backend.copy(to, from, 8) }
    }

    /// A bit for each neighbour whose proof is in a `scratch` of this rank's. All must have written by now.
    pub(super) fn proven(&self, scratch: &dyn Memory, neighbours: &[usize], infos: &[PeerInfo]) -> Result<u64> {
        let mut words = vec![[0; 8]; neighbours.len()];
        // SAFETY: the scratch has a word for each, and they are no longer being written.
        unsafe { self.backend.read(scratch.address() + Scratch::proof_offset(0), words.as_flattened_mut()) }?;
        let marks = words.iter().zip(neighbours).map(|(word, &peer)| u64::from(*word == infos[peer].proof()));
        Ok(marks.enumerate().fold(0, |all, (index, mark)| all | mark << index))
    }

    /// What this rank has of its GPU, beside the others there.
    pub(super) fn capacity(&self, infos: &[PeerInfo], settings: &Settings) -> Result<Capacity> {
        let infos = if settings.hooks.gpu_to_itself() { std::slice::from_ref(&self.info) } else { infos };
        let sharers = || infos.iter().filter(|info| info.gpu == self.info.gpu);
        let is_in_context = |info: &&PeerInfo| (info.process, info.context) == (self.info.process, self.info.context);
        self.backend.room_for(sharers().count(), sharers().filter(is_in_context).count())
    }
}
