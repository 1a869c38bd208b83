// SPDX-License-Identifier: Apache-2.0
//! What is asked of a library, so that the same code times quoit and its peers.

use anyhow::Result;
use quoit::{Communicator, Group};

use super::call::Call;
use super::collective::Collective;

/// One rank's communicator. The defaults suit one whose calls have ended when `enqueue` returns.
pub(super) trait Library: Sync {
    /// # Safety
    /// The call's buffers and stream are those of this rank's workspace, which is current, and
    /// nothing else uses the buffers until `Workspace::wait` has returned.
    unsafe fn enqueue(&self, call: &Call) -> Result<()>;

    /// Queues calls together, if the library has groups.
    ///
    /// # Safety
    /// As for `enqueue`, for each.
    unsafe fn enqueue_group(&self, calls: &[Call]) -> Result<()> {
        // SAFETY: passed on to the caller.
        calls.iter().try_for_each(|call| unsafe { self.enqueue(call) })
    }

    /// Fails if a call has. It never blocks.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Waits for calls on the CPU device, which has no stream to ask.
    fn wait_on_cpu(&self) -> Result<()> {
        Ok(())
    }

    /// Whatever all ranks must do together before they are dropped.
    ///
    /// # Safety
    /// It is not used again.
    unsafe fn leave(&self) -> Result<()> {
        Ok(())
    }
}

/// Makes a call on a communicator or on a member of a group, which have the same methods and no trait for them.
macro_rules! issue {
    ($call:expr, $to:expr) => {{
        let Call { rank, ranks, root, input, output, count, op, routes, stream, .. } = *$call;
        let data_type = $call.element.data_type;
        match $call.collective {
            Collective::AllReduce => $to.all_reduce_raw(input, output, count, data_type, op, stream),
            Collective::AllGather => $to.all_gather_raw(input, output, count, data_type, stream),
            Collective::ReduceScatter => $to.reduce_scatter_raw(input, output, count, data_type, op, stream),
            Collective::AllGatherV => $to.all_gather_v_raw(input, &routes.parts, &routes.counts, data_type, stream),
            Collective::ReduceScatterV => {
                $to.reduce_scatter_v_raw(&routes.parts, output, &routes.counts, data_type, op, stream)
            }
            Collective::Broadcast => $to.broadcast_raw(input, output, count, data_type, root, stream),
            Collective::Reduce => $to.reduce_raw(input, output, count, data_type, op, root, stream),
            Collective::AllToAll => $to.all_to_all_raw(input, output, count, data_type, stream),
            Collective::AllToAllV => {
                $to.all_to_all_v_raw(input, count, output, count, &routes.routing, data_type, stream)
            }
            Collective::Gather => $to.gather_raw(input, output, count, data_type, root, stream),
            Collective::Scatter => $to.scatter_raw(input, output, count, data_type, root, stream),
            Collective::Barrier => $to.barrier_raw(stream),
            Collective::SendRecv => $to
                .send_raw(input, count, data_type, (rank + 1) % ranks, stream)
                .and_then(|()| $to.recv_raw(output, count, data_type, (rank + ranks - 1) % ranks, stream)),
        }
    }};
}

impl Library for Communicator {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match call.collective {
                Collective::SendRecv => self.enqueue_group(std::slice::from_ref(call)),
                _ => Ok(issue!(call, self)?),
            }
        }
    }

    unsafe fn enqueue_group(&self, calls: &[Call]) -> Result<()> {
        let mut group = Group::new();
        for call in calls {
            let member = group.on(self);
            // SAFETY: passed on to the caller.
            unsafe { issue!(call, member) }?;
        }
        Ok(group.end()?)
    }

    fn check(&self) -> Result<()> {
        Ok(Communicator::check(self)?)
    }

    fn wait_on_cpu(&self) -> Result<()> {
        Ok(self.synchronize()?)
    }
}
