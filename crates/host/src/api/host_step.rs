// SPDX-License-Identifier: Apache-2.0
//! Work of the host's that takes its turn among a rank's calls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::device::HostFunction;
use crate::rank::launch;
use crate::{Communicator, Error, RawStream, Result};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

impl Communicator {
    /// Queues `action` as if it were a raw call. A thread of quoit's runs it once `stream` and this rank's earlier calls
    /// have got this far, and what follows waits for it. In a graph it runs at each replay. It is meant for a
    /// [`HostChannel`](crate::HostChannel), and must not wait for the stream or for this rank's calls.
    ///
    /// An error fails the communicator, and [`OnFault`](crate::OnFault) decides what becomes of the stream. Unless it is
    /// quoit's own it becomes an [`Error::HostStep`], as a panic does.
    ///
    /// ```
    /// # use quoit::{Communicator, Config, Device, RawStream};
    /// # let comm = Communicator::local(&[Device::cpu()], &Config::default())?.remove(0);
    /// // SAFETY: the CPU device takes the null stream.
    /// let queued = unsafe { comm.host_step_raw(|| Err("the disk is full".into()), RawStream::NULL) };
    /// let error = queued.and(comm.synchronize()).unwrap_err();
    /// assert_eq!(error.to_string(), "a host step of rank 0 failed: the disk is full");
    /// # Ok::<(), quoit::Error>(())
    /// ```
    ///
    /// # Safety
    /// `stream` must be valid in this rank's context.
    pub unsafe fn host_step_raw(
        &self,
        action: impl Fn() -> Result<(), Box<dyn std::error::Error + Send + Sync>> + Send + Sync + 'static,
        stream: RawStream,
    ) -> Result<()> {
        let comm = self.comm();
        let job = Arc::clone(&comm.job);
        let run = move || {
            if let Err(error) = job.faults.check().and_then(|()| take_step(job.rank, &action)) {
                // The kernel behind the step fails once the rank has stopped.
                job.faults.stop(error);
            }
        };
        let step = HostFunction { run: Box::new(run), shared: comm.resources.clone() };
        // SAFETY: passed on to the caller.
        unsafe { launch::launch_step(comm, step, stream) }
    }
}

fn take_step(rank: usize, action: impl Fn() -> Result<(), AnyError>) -> Result<()> {
    let failed = |reason| Error::HostStep { rank, reason };
    let outcome = catch_unwind(AssertUnwindSafe(action)).map_err(|_| failed("it panicked".into()))?;
    outcome.map_err(|error| error.downcast().map_or_else(|other| failed(other.to_string()), |own| *own))
}
