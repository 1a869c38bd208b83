// SPDX-License-Identifier: Apache-2.0
//! The library's own exchanges among all ranks' hosts.

use std::time::Duration;

use quoit_transport::control::{self, Mesh};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The control plane's channel for these. Users have another.
const CHANNEL: u8 = 0;

pub(crate) struct ControlPlane<'a> {
    pub(crate) mesh: &'a Mesh,
    pub(crate) timeout: Duration,
    /// What errors call each rank, if not by its own number.
    pub(crate) names: &'a [usize],
}

impl ControlPlane<'_> {
    pub(crate) fn all_gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let all = self.all_gather_bytes(&postcard::to_stdvec(own).map_err(ControlPlane::garbled)?)?;
        all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(ControlPlane::garbled)).collect()
    }

    pub(crate) fn all_gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.mesh.all_gather(CHANNEL, own, self.timeout).map_err(|error| self.error(error))
    }

    pub(crate) fn send<T: Serialize>(&self, peer: usize, message: &T) -> Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(ControlPlane::garbled)?;
        self.mesh.send(CHANNEL, peer, &bytes, self.timeout).map_err(|error| self.error(error))
    }

    pub(crate) fn recv<T: DeserializeOwned>(&self, peer: usize) -> Result<T> {
        let bytes = self.mesh.recv(CHANNEL, peer, self.timeout).map_err(|error| self.error(error))?;
        postcard::from_bytes(&bytes).map_err(ControlPlane::garbled)
    }

    pub(crate) fn garbled(error: postcard::Error) -> Error {
        Error::bootstrap(format_args!("a message between ranks is garbled: {error}"))
    }

    pub(crate) fn barrier(&self) -> Result<()> {
        self.mesh.barrier(CHANNEL, self.timeout).map_err(|error| self.error(error))
    }

    pub(crate) fn name(&self, rank: usize) -> usize {
        self.names.get(rank).copied().unwrap_or(rank)
    }

    pub(crate) fn error(&self, mut error: control::Error) -> Error {
        let name = |rank| self.name(rank);
        match &mut error {
            control::Error::Minority { reachable } => {
                return Error::Minority { reachable: std::mem::take(reachable), size: self.mesh.size() };
            }
            control::Error::Gone { rank, .. } => *rank = name(*rank),
            control::Error::TimedOut { missing, .. } => {
                missing.iter_mut().for_each(|rank| *rank = name(*rank));
                missing.sort_unstable();
            }
            _ => {}
        }
        Error::from_control(name(self.mesh.rank()), error)
    }
}
