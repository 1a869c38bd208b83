// SPDX-License-Identifier: Apache-2.0
//! What is asked of a library, so that the same code times quoit and NCCL.

use anyhow::Result;
use quoit::Communicator;

use super::collective::Call;

/// One rank's communicator.
pub(super) trait Library: Sync {
    /// # Safety
    /// The call's buffers and stream are those of this rank's workspace, which is current, and
    /// nothing else uses the buffers until `Workspace::wait` has returned.
    unsafe fn enqueue(&self, call: &Call) -> Result<()>;

    /// Fails if a call has. It never blocks.
    fn check(&self) -> Result<()>;

    /// Waits for calls on the CPU device, which has no stream to ask.
    fn wait_on_cpu(&self) -> Result<()>;
}

impl Library for Communicator {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { call.on_quoit(self) }
    }

    fn check(&self) -> Result<()> {
        Ok(Communicator::check(self)?)
    }

    fn wait_on_cpu(&self) -> Result<()> {
        Ok(self.synchronize()?)
    }
}
