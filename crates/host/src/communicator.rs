// SPDX-License-Identifier: Apache-2.0
//! One rank's end of a job: its life and its errors.

use std::fmt;
use std::sync::Arc;

use crate::backend::Backend;
use crate::calls::Request;
use crate::health::Health;
use crate::job::Job;
use crate::lane::Lane;
use crate::{Buffer, Config, Device, Element, Result, launch};

/// One rank's end of a job.
///
/// Every rank must make the same collective calls in the same order. Calls only queue their work, and run in
/// the order in which they were made. Once a call has failed, all later ones are refused with the
/// same error.
///
/// Dropping a communicator always returns. It aborts the rank's unfinished calls, and spoils none
/// that it has finished.
pub struct Communicator {
    pub(crate) job: Arc<Job>,
    pub(crate) lane: Arc<Lane>,
    device: Device,
}

impl Communicator {
    /// Makes a rank on each of `devices`, all in this process. Several ranks may share a device.
    ///
    /// There may be 1 to 64 ranks, either all on the CPU or all on GPUs with peer access.
    pub fn local(devices: &[Device], config: &Config) -> Result<Vec<Communicator>> {
        let job = Arc::new(Job::new(devices, config.resolve(std::env::vars_os())?)?);
        let join = |(rank, &device): (usize, &Device)| {
            let queue = Arc::clone(&job.backends[rank]).queue()?;
            let lane = Arc::new(Lane { rank, queue, health: Arc::clone(&job.health), collectives: 0.into() });
            Ok(Communicator { job: Arc::clone(&job), lane, device })
        };
        devices.iter().enumerate().map(join).collect()
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.lane.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.job.backends.len()
    }

    /// Where this rank runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Makes a buffer of `len` zeroes on this rank's device.
    pub fn buffer<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(self.backend(), len)
    }

    /// Makes a buffer on this rank's device, and copies `values` into it.
    pub fn buffer_from<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.buffer(values.len())?;
        buffer.copy_from(values)?;
        Ok(buffer)
    }

    /// Returns the first error, if a call has failed on any rank or this one was aborted. It never blocks.
    pub fn check(&self) -> Result<()> {
        self.job.health.check(self.rank())
    }

    /// Waits for the calls made so far, other than those in graphs, and returns this rank's first error.
    ///
    /// On a GPU an error can come while a stream is still held, or is behind the caller's own work.
    pub fn synchronize(&self) -> Result<()> {
        self.lane.wait(self.lane.queue.last_ticket())?;
        self.job.health.own_error(self.rank()).map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Ends this rank's unfinished calls, lets any stream that a failed call holds go on, and fails
    /// the calls of other ranks that still need this one. It never blocks.
    pub fn abort(&self) {
        self.job.health.abort(self.rank());
    }

    /// Returns a handle that aborts this rank from anywhere.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle { health: Arc::clone(&self.job.health), rank: self.rank() }
    }

    /// The device address of a `u64` that is zero until one of this rank's calls fails. A kernel
    /// queued after a call can read it, and skip work on a result that failed.
    ///
    /// It is valid while the communicator lives, and must never be written.
    pub fn fault_address(&self) -> u64 {
        self.job.inboxes[self.rank()].fault().address()
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.job.backends[self.rank()]
    }

    /// With `issue`, what the calls need of a communicator or of a group's member.
    pub(crate) fn comm(&self) -> &Communicator {
        self
    }

    pub(crate) fn issue(&self, request: Request) -> Result<()> {
        launch::launch_one(self, &request)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let queue = &self.lane.queue;
        self.job.health.leave(self.rank());
        if queue.is_sure_to_drain() {
            // How the aborted calls ended no longer matters.
            let _ = self.lane.wait(queue.last_ticket());
        }
        Arc::clone(queue).close();
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.size(), self.device)
    }
}

/// Aborts one rank from any thread. It may outlive its communicator.
#[derive(Clone)]
pub struct AbortHandle {
    health: Arc<Health>,
    rank: usize,
}

impl AbortHandle {
    /// Does what [`Communicator::abort`] does.
    pub fn abort(&self) {
        self.health.abort(self.rank);
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "AbortHandle(rank {})", self.rank)
    }
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Communicator, AbortHandle, Buffer<f32>)>();
};
