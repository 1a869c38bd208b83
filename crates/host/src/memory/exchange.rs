// SPDX-License-Identifier: Apache-2.0
//! Hands memory to the other ranks of a host: as it is within a process, and by descriptor between processes.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use quoit_transport::FdSocket;
use quoit_transport::control::Secret;
use quoit_transport::fork::PerProcess;

use crate::base::name::random_name;
use crate::device::Memory;
use crate::{Communicator, Error, Result, lock};

/// What this process's porters show, by their names.
static SHOWN: PerProcess<Mutex<BTreeMap<u128, Arc<dyn Memory>>>> = PerProcess::new();

/// One rank's means for one exchange. The others must learn its name.
pub(crate) struct MemoryExchange {
    pub(crate) name: u128,
    socket: Option<FdSocket>,
}

impl MemoryExchange {
    pub(crate) fn new(carries_descriptors: bool) -> Result<MemoryExchange> {
        let name = random_name()?;
        let socket = carries_descriptors.then(|| FdSocket::open(name)).transpose();
        Ok(MemoryExchange {
            name,
            socket: socket.map_err(|error| Error::system(format_args!("no Unix socket: {error}")))?,
        })
    }

    pub(crate) fn show(&self, memory: &Arc<dyn Memory>) {
        lock(&SHOWN).insert(self.name, Arc::clone(memory));
    }

    pub(crate) fn shown_by(name: u128) -> Option<Arc<dyn Memory>> {
        lock(&SHOWN).get(&name).cloned()
    }

    /// Gives `own` to `peers`, each a rank and its porter's name, which do the same. Returns theirs, in order.
    pub(crate) fn swap(&self, comm: &Communicator, own: BorrowedFd, peers: &[(usize, u128)]) -> Result<Vec<OwnedFd>> {
        let names: Vec<_> = peers.iter().map(|&(_, name)| name).collect();
        // Ranks that were made together have no secret but their job's name.
        let secret = Secret::derive(&[&comm.job.health.job.to_le_bytes(), &comm.seat.mesh.secret().tag(&[b"porter"])]);
        let swap = |socket: &FdSocket| socket.swap(own, &names, &secret, || comm.job.health.has_any_departed());
        let mut theirs = self.socket.as_ref().map(swap).unwrap_or_default();
        let take = |(rank, name): &(usize, u128)| {
            let descriptor = theirs.remove(name).unwrap_or_else(|| Err(std::io::ErrorKind::NotConnected.into()));
            descriptor.map_err(|error| Error::system(format_args!("no memory came from rank {rank}: {error}")))
        };
        peers.iter().map(take).collect()
    }
}

impl Drop for MemoryExchange {
    fn drop(&mut self) {
        let _memory = lock(&SHOWN).remove(&self.name);
    }
}
