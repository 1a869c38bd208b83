// SPDX-License-Identifier: Apache-2.0
//! The same calls on the caller's own memory and streams.
// The arguments are those that users of NCCL know.
#![allow(clippy::too_many_arguments)]

use crate::base::call::Verb;
use crate::rank::request::Request;
use crate::{Communicator, DataType, Member, Op, RawStream, Result, Routing};

/// A member of a group has one lifetime for all its buffers, and a communicator one for each call.
macro_rules! raw_calls {
    ($($a:lifetime)?) => {
        /// Does an [`all_reduce`](Self::all_reduce) of `count` elements in the caller's memory, on the
        /// caller's stream. In place, the addresses are equal. If the stream is being captured, the
        /// call joins the graph.
        ///
        /// Ranks that share a GPU need a stream each, as their kernels must run together. If the call
        /// fails, [`OnFault`](crate::OnFault) decides what becomes of the stream.
        ///
        /// # Safety
        /// `stream` must be valid in this rank's context, and each buffer that the call uses must hold
        /// its elements where this rank's device can address them. Until the call has ended, nothing
        /// may free a buffer, write to the input or access the output. A call has ended when its
        /// stream has passed it or, on the CPU device, when [`Communicator::synchronize`] or `drop`
        /// returns. No rank touches the buffers after that, even if the call failed.
        pub unsafe fn all_reduce_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            op: Op,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::AllReduce(op), [input, output], count, data_type, stream) }
        }

        /// The raw form of [`all_gather`](Self::all_gather).
        /// Each rank gives `count` elements. In place, `input` is this rank's part of `output`.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn all_gather_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::AllGather, [input, output], count, data_type, stream) }
        }

        /// The raw form of [`all_gather_v`](Self::all_gather_v).
        /// Rank *r*'s `counts[r]` elements go to `outputs[r]`. Those parts may be anywhere, but must not overlap.
        /// In place, `input` is this rank's.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn all_gather_v_raw(
            &self,
            input: u64,
            outputs: &[u64],
            counts: &[usize],
            data_type: DataType,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            self.issue(Verb::AllGatherV, |comm, verb| unsafe {
                Request::raw_uneven(comm, verb, (input, outputs), counts, data_type, stream)
            })
        }

        /// The raw form of [`reduce_scatter`](Self::reduce_scatter).
        /// Each rank gets `count` elements. In place, `output` is this rank's part of `input`. It may also be the start of
        /// `input`, as in MPI, which costs a copy of that.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn reduce_scatter_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            op: Op,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::ReduceScatter(op), [input, output], count, data_type, stream) }
        }

        /// The raw form of [`reduce_scatter_v`](Self::reduce_scatter_v).
        /// The `counts[r]` elements for rank *r* are at `inputs[r]`, which may be anywhere.
        /// In place, `output` is this rank's part. If the parts lie end to end it may also be their start, as in MPI, which
        /// costs a copy of them.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn reduce_scatter_v_raw(
            &self,
            inputs: &[u64],
            output: u64,
            counts: &[usize],
            data_type: DataType,
            op: Op,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            self.issue(Verb::ReduceScatterV(op), |comm, verb| unsafe {
                Request::raw_uneven(comm, verb, (output, inputs), counts, data_type, stream)
            })
        }

        /// The raw form of [`broadcast`](Self::broadcast).
        /// In place, the addresses are equal.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn broadcast_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            root: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Broadcast { root }, [input, output], count, data_type, stream) }
        }

        /// The raw form of [`reduce`](Self::reduce).
        /// In place, the addresses are equal.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn reduce_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            op: Op,
            root: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Reduce { op, root }, [input, output], count, data_type, stream) }
        }

        /// The raw form of [`gather`](Self::gather).
        /// Each rank gives `count` elements. In place, `input` is the root's part of `output`.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn gather_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            root: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Gather { root }, [input, output], count, data_type, stream) }
        }

        /// The raw form of [`scatter`](Self::scatter).
        /// Each rank gets `count` elements. In place, `output` is the root's part of `input`.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn scatter_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            root: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Scatter { root }, [input, output], count, data_type, stream) }
        }

        /// The raw form of [`all_to_all`](Self::all_to_all).
        /// Each rank sends `count` elements to each. In place, the addresses are equal, which costs a copy of the input.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn all_to_all_raw(
            &self,
            input: u64,
            output: u64,
            count: usize,
            data_type: DataType,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::AllToAll, [input, output], count, data_type, stream) }
        }

        /// The raw form of [`all_to_all_v`](Self::all_to_all_v). The lengths are in elements.
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn all_to_all_v_raw<$($a)?>(
            &self,
            input: u64,
            input_len: usize,
            output: u64,
            output_len: usize,
            routing: &Routing<'a>,
            data_type: DataType,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            self.issue(Verb::AllToAllV, |comm, verb| unsafe {
                let buffers = [(input, input_len), (output, output_len)];
                Request::raw_sized(comm, verb, buffers, 0, data_type, stream)?.routed(comm, routing)
            })
        }

        /// The raw form of [`barrier`](Self::barrier).
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn barrier_raw(&self, stream: RawStream) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Barrier, [0, 0], 0, DataType::U8, stream) }
        }

        /// The raw form of [`send`](Self::send).
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn send_raw(
            &self,
            input: u64,
            count: usize,
            data_type: DataType,
            peer: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Send { peer }, [input, 0], count, data_type, stream) }
        }

        /// The raw form of [`recv`](Self::recv).
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn recv_raw(
            &self,
            output: u64,
            count: usize,
            data_type: DataType,
            peer: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Recv { peer, has_timeout: true }, [0, output], count, data_type, stream) }
        }

        /// The raw form of [`recv_without_timeout`](Self::recv_without_timeout).
        ///
        /// # Safety
        /// As for [`all_reduce_raw`](Self::all_reduce_raw).
        pub unsafe fn recv_without_timeout_raw(
            &self,
            output: u64,
            count: usize,
            data_type: DataType,
            peer: usize,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            unsafe { self.issue_raw(Verb::Recv { peer, has_timeout: false }, [0, output], count, data_type, stream) }
        }

        /// # Safety
        /// As for `all_reduce_raw`.
        unsafe fn issue_raw(
            &self,
            verb: Verb,
            buffers: [u64; 2],
            count: usize,
            data_type: DataType,
            stream: RawStream,
        ) -> Result<()> {
            // SAFETY: passed on to the caller.
            self.issue(verb, |comm, verb| unsafe { Request::raw(comm, verb, buffers, count, data_type, stream) })
        }
    };
}

/// Calls on the caller's memory and streams.
impl Communicator {
    raw_calls!('a);
}

/// Calls on the caller's memory and streams.
impl<'a> Member<'_, 'a> {
    raw_calls!();
}
