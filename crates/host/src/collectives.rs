// SPDX-License-Identifier: Apache-2.0
//! The collectives, each in a safe form on [`Buffer`](crate::Buffer)s and a raw one on the caller's memory.

use crate::call::Call;
use crate::{Communicator, DataType, Element, Error, Op, RawStream, Result, Slice, SliceMut};

impl Communicator {
    /// Reduces every rank's `input`, element by element, into every rank's `output`.
    pub fn all_reduce<'a, T: Element>(
        &self,
        input: impl Into<Slice<'a, T>>,
        output: impl Into<SliceMut<'a, T>>,
        op: Op,
    ) -> Result<()> {
        let (input, output) = (input.into(), output.into().0);
        if input.len() != output.len() {
            let (given, room) = (input.len(), output.len());
            return Err(Error::invalid(format_args!("the input has {given} elements, and the output {room}")));
        }
        let call = Call::all_reduce(input.address(), output.address(), input.len(), T::DATA_TYPE, op)?;
        // SAFETY: the call covers exactly the two slices, and the output was mutable.
        unsafe { self.enqueue(call, input.storage, output.storage, output.is_whole()) }
    }

    /// Does an [`all_reduce`](Self::all_reduce) whose result replaces its input.
    pub fn all_reduce_in_place<'a, T: Element>(&self, values: impl Into<SliceMut<'a, T>>, op: Op) -> Result<()> {
        let values = values.into().0;
        self.all_reduce(values, SliceMut(values), op)
    }

    /// Does an [`all_reduce`](Self::all_reduce) of `count` elements in the caller's memory, on the
    /// caller's stream. The two addresses are equal, or their buffers do not overlap. If the
    /// stream is being captured, the call joins the graph.
    ///
    /// Ranks that share a GPU need a stream each, as their kernels must run together. If the call
    /// fails, [`OnFault`](crate::OnFault) decides what becomes of the stream.
    ///
    /// # Safety
    /// `stream` must be valid in this rank's context, and both buffers must hold `count` elements
    /// that this rank's device can address. Until the call has ended, nothing may free either
    /// buffer, write to the input or access the output. A call has ended when its stream has
    /// passed it or, on the CPU device, when [`synchronize`](Self::synchronize) or `drop` returns.
    /// No rank touches the buffers after that, even if the call failed.
    pub unsafe fn all_reduce_raw(
        &self,
        input: u64,
        output: u64,
        count: usize,
        data_type: DataType,
        op: Op,
        stream: RawStream,
    ) -> Result<()> {
        let call = Call::all_reduce(input, output, count, data_type, op)?;
        // SAFETY: passed on to the caller.
        unsafe { self.enqueue_raw(call, stream) }
    }
}
