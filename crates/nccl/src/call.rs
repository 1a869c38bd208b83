// SPDX-License-Identifier: Apache-2.0
//! A collective, a send or a receive, kept until its group ends.

use quoit::{Communicator, DataType, Member, Op, RawStream};

use crate::abi::{Address, Event};
use crate::failure::Result;

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    AllReduce(Op),
    ReduceScatter(Op),
    Reduce(Op, usize),
    Broadcast(usize),
    Gather(usize),
    Scatter(usize),
    AllGather,
    AllToAll,
    Send(usize),
    Recv(usize),
}

/// Its buffers and stream are the caller's, who vouches for them as NCCL asks.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub(crate) operation: Operation,
    pub(crate) input: Address,
    pub(crate) output: Address,
    pub(crate) count: usize,
    pub(crate) data_type: DataType,
    pub(crate) stream: RawStream,
    /// What tells the caller of its launch, or null.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub(crate) launch_event: Event,
}

/// A communicator and a member of a group have the same methods, and no trait for them.
macro_rules! issue {
    ($call:expr, $to:expr) => {{
        let Call { operation, input, output, count, data_type, stream, .. } = *$call;
        // SAFETY: NCCL asks the same of its callers as these do.
        unsafe {
            match operation {
                Operation::AllReduce(op) => $to.all_reduce_raw(input, output, count, data_type, op, stream),
                Operation::ReduceScatter(op) => $to.reduce_scatter_raw(input, output, count, data_type, op, stream),
                Operation::Reduce(op, root) => $to.reduce_raw(input, output, count, data_type, op, root, stream),
                Operation::Broadcast(root) => $to.broadcast_raw(input, output, count, data_type, root, stream),
                Operation::Gather(root) => $to.gather_raw(input, output, count, data_type, root, stream),
                Operation::Scatter(root) => $to.scatter_raw(input, output, count, data_type, root, stream),
                Operation::AllGather => $to.all_gather_raw(input, output, count, data_type, stream),
                Operation::AllToAll => $to.all_to_all_raw(input, output, count, data_type, stream),
                Operation::Send(peer) => $to.send_raw(input, count, data_type, peer, stream),
                Operation::Recv(peer) => $to.recv_raw(output, count, data_type, peer, stream),
            }
        }
    }};
}

impl Call {
    pub(crate) fn issue(&self, comm: &Communicator) -> quoit::Result<()> {
        issue!(self, comm)
    }

    pub(crate) fn add_to(&self, member: &Member) -> quoit::Result<()> {
        issue!(self, member)
    }

    /// Records its event, just before its launch, as NCCL does with drivers before CUDA 12.3.
    pub(crate) fn announce(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if self.launch_event != Event::NULL {
            // SAFETY: the caller vouches for both handles.
            unsafe { quoit_cuda_sys::call!(cuEventRecord(self.launch_event.0.cast(), self.stream.handle().cast())) }
                .map_err(|error| crate::failure::invalid!("the launchCompletionEvent cannot be recorded: {error}"))?;
        }
        Ok(())
    }

    /// A message of one `i64` or one `f32` as two that fit either, so that an `f32` gets the lower half of an `i64`.
    /// PyTorch 2.9 opens a pipeline with such a pair, which NCCL does not notice.
    pub(crate) fn in_halves(&self) -> Option<[Call; 2]> {
        let upper = match (self.operation, self.count, self.data_type) {
            (Operation::Send(_) | Operation::Recv(_), 1, DataType::I64) => 4,
            (Operation::Send(_) | Operation::Recv(_), 1, DataType::F32) => 0,
            _ => return None,
        };
        let half = |offset| {
            let [input, output] =
                [self.input, self.output].map(|at| if at == 0 { 0 } else { at.saturating_add(offset) });
            Call { input, output, data_type: DataType::U32, ..*self }
        };
        Some([half(upper), half(0)])
    }

    /// About how many bytes cross the busiest link of one of `ranks` ranks.
    pub(crate) fn traffic(&self, ranks: usize) -> f32 {
        let (part, others) = (self.count as f32 * self.data_type.size() as f32, (ranks - 1) as f32);
        match self.operation {
            Operation::AllReduce(_) => 2.0 * part * others / ranks as f32,
            Operation::Reduce(..) | Operation::Broadcast(_) | Operation::Send(_) | Operation::Recv(_) => part,
            _ => part * others,
        }
    }
}
