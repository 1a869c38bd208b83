// SPDX-License-Identifier: Apache-2.0
//! Queues a host step, and the kernel behind it that fails if the step has.

use super::Ordered;
use super::work::{give_up, launch, select, submit, work};
use crate::base::call::Extent;
use crate::device::HostFunction;
use crate::plan::Task;
use crate::rank::Comm;
use crate::rank::request::Request;
use crate::{RawStream, Result};

/// # Safety
/// `stream` is valid in the rank's context.
pub(crate) unsafe fn launch_step(comm: &Comm, step: HostFunction, stream: RawStream) -> Result<()> {
    comm.check()?;
    let _resident = comm.registry.resident()?;
    // SAFETY: passed on to the caller.
    unsafe { comm.calls.queue.submit_step(step, stream) }.map_err(|error| give_up(comm, error))?;
    // The kernel reads none of this call, which only gives it a name in the flight record.
    let request = Request::to_self(comm, true, Extent::default(), Some(stream));
    let plan = select(comm, Task::Empty);
    let check = work(comm, plan, launch(comm, &Ordered::unordered(&request), &plan), []);
    submit(comm, Ok(check), &[], &[Some(stream)])
}
