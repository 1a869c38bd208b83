// SPDX-License-Identifier: Apache-2.0
//! What is asked of a library, so that the same code times quoit and its peers.

use anyhow::{Result, bail};
use quoit::{Communicator, Group};

use super::call::Call;
use super::collective::Collective;

/// One rank's communicator. The defaults suit one whose calls have ended when `enqueue` returns.
pub(super) trait Library: Sync {
    /// # Safety
    /// The call's buffers and stream are those of this rank's workspace, which is current, and
    /// nothing else uses the buffers until `Workspace::wait` has returned.
    unsafe fn enqueue(&self, call: &Call) -> Result<()>;

    /// Queues all-reduces, broadcasts or reduces together, if the library has groups.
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

impl Library for Communicator {
    unsafe fn enqueue(&self, call: &Call) -> Result<()> {
        let Call { rank, ranks, root, input, output, count, op, routes, stream, .. } = *call;
        let data_type = call.element.data_type;
        // SAFETY: passed on to the caller.
        unsafe {
            Ok(match call.collective {
                Collective::AllReduce => self.all_reduce_raw(input, output, count, data_type, op, stream),
                Collective::AllGather => self.all_gather_raw(input, output, count, data_type, stream),
                Collective::ReduceScatter => self.reduce_scatter_raw(input, output, count, data_type, op, stream),
                Collective::AllGatherV => {
                    self.all_gather_v_raw(input, &routes.parts, &routes.counts, data_type, stream)
                }
                Collective::ReduceScatterV => {
                    self.reduce_scatter_v_raw(&routes.parts, output, &routes.counts, data_type, op, stream)
                }
                Collective::Broadcast => self.broadcast_raw(input, output, count, data_type, root, stream),
                Collective::Reduce => self.reduce_raw(input, output, count, data_type, op, root, stream),
                Collective::AllToAll => self.all_to_all_raw(input, output, count, data_type, stream),
                Collective::AllToAllV => {
                    self.all_to_all_v_raw(input, count, output, count, &routes.routing, data_type, stream)
                }
                Collective::Gather => self.gather_raw(input, output, count, data_type, root, stream),
                Collective::Scatter => self.scatter_raw(input, output, count, data_type, root, stream),
                Collective::Barrier => self.barrier_raw(stream),
                Collective::SendRecv => {
                    let mut group = Group::new();
                    group.on(self).send_raw(input, count, data_type, (rank + 1) % ranks, stream)?;
                    group.on(self).recv_raw(output, count, data_type, (rank + ranks - 1) % ranks, stream)?;
                    group.end()
                }
            }?)
        }
    }

    unsafe fn enqueue_group(&self, calls: &[Call]) -> Result<()> {
        let mut group = Group::new();
        for &Call { collective, root, input, output, count, element, op, stream, .. } in calls {
            let member = group.on(self);
            let data_type = element.data_type;
            // SAFETY: passed on to the caller.
            unsafe {
                match collective {
                    Collective::AllReduce => member.all_reduce_raw(input, output, count, data_type, op, stream),
                    Collective::Broadcast => member.broadcast_raw(input, output, count, data_type, root, stream),
                    Collective::Reduce => member.reduce_raw(input, output, count, data_type, op, root, stream),
                    _ => bail!("{} cannot be cut into a group", collective.name()),
                }?;
            }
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
