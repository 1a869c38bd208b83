// SPDX-License-Identifier: Apache-2.0
//! Sharing scratch regions among the ranks of one machine, in this process or in others.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock};

use quoit_kernels::abi::Scratch;
use quoit_transport::FdSocket;
use quoit_transport::control::Secret;
use quoit_transport::fork::PerProcess;
use serde::{Deserialize, Serialize};

use crate::base::config::Settings;
use crate::base::name::{name_from, random_name};
use crate::base::topology::Link;
use crate::device::{Backend, GpuId, Memory};
use crate::plan::Capacity;
use crate::{Error, Result, lock};

/// What a rank tells all others about where it is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) machine: u128,
    process: u128,
    /// Tells the backends of one process apart.
    pub(super) context: u64,
    gpu: Option<GpuId>,
    /// Random. It names the rank's socket, and its offer within its process.
    name: u128,
    has_hatch: bool,
}

/// A scratch region, for joining ranks of the same process to take.
#[derive(Clone)]
struct Offer {
    backend: Arc<dyn Backend>,
    scratch: Arc<dyn Memory>,
    descriptor: Option<Arc<OwnedFd>>,
}

static OFFERS: PerProcess<Mutex<BTreeMap<u128, Offer>>> = PerProcess::new();

/// A joining rank's own scratch, and the means of sharing it.
pub(super) struct Home {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) scratch: Arc<dyn Memory>,
    pub(super) card: Card,
    bytes: usize,
    /// Or why there are none.
    means: Result<(FdSocket, Arc<OwnedFd>), String>,
}

/// A neighbour's scratch, as this rank has mapped it.
pub(super) struct Path {
    pub(super) scratch: Arc<dyn Memory>,
    pub(super) link: Link,
    /// Whether this rank can address its buffers too.
    pub(super) is_direct: bool,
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

impl Card {
    /// What the rank writes to its neighbours' scratch regions. It is never zero.
    fn proof(&self) -> [u8; 8] {
        (self.name as u64 | 1).to_le_bytes()
    }
}

impl Home {
    pub(super) fn new(backend: Arc<dyn Backend>, bytes: usize, settings: &Settings) -> Result<Home> {
        let shareable = match settings.hooks.unshared {
            true => Err(Error::unavailable("a test forbids it")),
            false => Arc::clone(&backend).allocate_shareable(bytes),
        };
        let (scratch, descriptor) = match shareable {
            Ok((scratch, descriptor)) => (scratch, Ok(Arc::new(descriptor))),
            Err(error) => (Arc::clone(&backend).allocate_releasable(bytes)?, Err(error.to_string())),
        };
        let name = random_name()?;
        let offer =
            Offer { backend: Arc::clone(&backend), scratch: Arc::clone(&scratch), descriptor: descriptor.clone().ok() };
        let socket = || FdSocket::open(name).map_err(|error| format!("cannot open a Unix socket: {error}"));
        let means = descriptor.and_then(|descriptor| Ok((socket()?, descriptor)));
        let card = Card {
            machine: machine(settings),
            process: if settings.hooks.own_process || settings.hooks.unshared { name } else { process()? },
            context: Arc::as_ptr(&backend).addr() as u64,
            gpu: backend.gpu(),
            name,
            has_hatch: means.is_ok(),
        };
        lock(&OFFERS).insert(name, offer);
        Ok(Home { backend, scratch, card, bytes, means })
    }

    /// Maps each neighbour's scratch that can be, this rank's own included, and writes this rank's proof there.
    pub(super) fn reach_out(
        &self,
        rank: usize,
        neighbours: &[usize],
        cards: &[Card],
        secret: &Secret,
        is_in_vain: impl Fn() -> bool,
    ) -> Vec<Option<Path>> {
        let elsewhere = neighbours
            .iter()
            .map(|&peer| cards[peer])
            .filter(|card| card.process != self.card.process && card.has_hatch);
        let names: Vec<_> = elsewhere.map(|card| card.name).collect();
        let swap = |(socket, own): &(FdSocket, Arc<OwnedFd>)| socket.swap(own.as_fd(), &names, secret, &is_in_vain);
        let mut descriptors = self.means.as_ref().map(swap).unwrap_or_default();
        let proof_at = Scratch::proof_offset(neighbours.iter().position(|&peer| peer == rank).unwrap_or(0) as u32);
        let reach = |&peer: &usize| {
            let path = self.map(&cards[peer], descriptors.remove(&cards[peer].name)).and_then(|path| {
                // SAFETY: the word is this rank's to write, and no kernel knows of the scratch yet.
                let written = unsafe { self.backend.write(path.scratch.address() + proof_at, &self.card.proof()) };
                written.map(|()| path).map_err(|error| error.to_string())
            });
            path.inspect_err(|why| tracing::warn!(rank, peer, "cannot share memory, so TCP is used: {why}")).ok()
        };
        neighbours.iter().map(reach).collect()
    }

    fn map(&self, card: &Card, descriptor: Option<io::Result<OwnedFd>>) -> Result<Path, String> {
        let offer = lock(&OFFERS).get(&card.name).filter(|_| card.process == self.card.process).cloned();
        let descriptor = match (&offer, descriptor) {
            (Some(offer), _) if Arc::ptr_eq(&offer.backend, &self.backend) => {
                return Ok(Path {
                    scratch: Arc::clone(&offer.scratch),
                    link: self.backend.link_to(card.gpu),
                    is_direct: true,
                });
            }
            (Some(Offer { descriptor: Some(descriptor), .. }), _) => Arc::clone(descriptor),
            (_, Some(Ok(descriptor))) => Arc::new(descriptor),
            (_, Some(Err(error))) => {
                return Err(format!("its Unix socket is out of reach, as in another container: {error}"));
            }
            (_, None) => {
                return Err(self.means.as_ref().err().map_or("it cannot share its own", String::as_str).into());
            }
        };
        let scratch =
            Arc::clone(&self.backend).map_shared(descriptor.as_fd(), self.bytes).map_err(|error| error.to_string())?;
        let is_direct = offer.is_some_and(|offer| matches!(self.backend.connect(&*offer.backend), Ok(Some(_))));
        Ok(Path { scratch, link: self.backend.link_to(card.gpu), is_direct })
    }

    /// A bit for each neighbour whose proof is in this rank's scratch. All must have written by now.
    pub(super) fn proven(&self, neighbours: &[usize], cards: &[Card]) -> Result<u64> {
        let mut words = vec![[0; 8]; neighbours.len()];
        // SAFETY: the scratch has a word for each, and they are no longer being written.
        unsafe { self.backend.read(self.scratch.address() + Scratch::proof_offset(0), words.as_flattened_mut()) }?;
        let marks = words.iter().zip(neighbours).map(|(word, &peer)| u64::from(*word == cards[peer].proof()));
        Ok(marks.enumerate().fold(0, |all, (index, mark)| all | mark << index))
    }

    /// What this rank has of its GPU, beside the others there.
    pub(super) fn room(&self, cards: &[Card]) -> Result<Capacity> {
        let sharers = || cards.iter().filter(|card| card.gpu == self.card.gpu);
        let is_in_context = |card: &&Card| (card.process, card.context) == (self.card.process, self.card.context);
        self.backend.room_for(sharers().count(), sharers().filter(is_in_context).count())
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _offer = lock(&OFFERS).remove(&self.card.name);
    }
}
