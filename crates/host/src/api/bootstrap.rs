// SPDX-License-Identifier: Apache-2.0
//! Small messages between the hosts of a job's ranks.

use quoit_transport::control::{self, Mesh};

use crate::rank::Comm;
use crate::{Error, Result};

/// The control plane's channel for users. quoit's own is 0.
const CHANNEL: u8 = 1;

/// Passes small messages of host memory between a communicator's ranks, with no part for any device.
///
/// Each method blocks, until the communicator's deadline at most, and fails if this rank is aborted or
/// a rank that it needs has gone. The messages have an order of their own, apart from the
/// communicator's calls, and still work after one of those has failed.
///
/// ```
/// # let comms = quoit::Communicator::local(&[quoit::Device::cpu(); 2], &quoit::Config::default())?;
/// comms[0].bootstrap().send(b"checkpoint 7", 1)?;
/// assert_eq!(comms[1].bootstrap().recv(0)?, b"checkpoint 7");
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Bootstrap<'a>(pub(crate) &'a Comm);

impl Bootstrap<'_> {
    /// The most bytes that a rank may give to one call.
    pub const MAX_BYTES: usize = control::MAX_MESSAGE;

    /// Sends `bytes` to `peer`, without waiting for it to receive them.
    pub fn send(&self, bytes: &[u8], peer: usize) -> Result<()> {
        self.with_mesh(|mesh| mesh.send(CHANNEL, peer, bytes, self.0.job.settings.timeout))
    }

    /// Returns the earliest message from `peer` that has not been received.
    pub fn recv(&self, peer: usize) -> Result<Vec<u8>> {
        self.with_mesh(|mesh| mesh.recv(CHANNEL, peer, self.0.job.settings.timeout))
    }

    /// Returns every rank's `bytes`, in rank order. Their lengths may differ.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.with_mesh(|mesh| mesh.all_gather(CHANNEL, bytes, self.0.job.settings.timeout))
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.with_mesh(|mesh| mesh.barrier(CHANNEL, self.0.job.settings.timeout))
    }

    fn with_mesh<T>(&self, call: impl FnOnce(&Mesh) -> control::Result<T>) -> Result<T> {
        self.0.refuse_if_inherited()?;
        call(&self.0.job.mesh).map_err(|error| Error::from_control(self.0.rank(), error))
    }
}
