// SPDX-License-Identifier: Apache-2.0
//! A call on one of cudarc's slices is ordered as cudarc orders its own copies: the call's stream first waits for the slice's
//! events, and then records one, for which later uses and the drop wait.
//!
//! Where an event would not be enough, the call's stream and the slice's own wait for each other. cudarc frees a slice on its own
//! stream, so that always keeps the memory until the call has ended.

use cudarc::driver::{CudaEvent, CudaStream, SyncOnDrop};

use crate::device::Backend;
use crate::{Error, RawStream, Result};

#[derive(Clone, Copy)]
pub(crate) struct CudarcLoan<'a> {
    stream: &'a CudaStream,
    /// The stream that made the slice.
    owner: &'a CudaStream,
    /// What cudarc's guard would have recorded.
    event: Option<&'a CudaEvent>,
    is_written: bool,
}

impl<'a> CudarcLoan<'a> {
    /// `guard` came with the slice's address. It is taken apart, since it must not record until the call has been queued, and
    /// a slice may go to several calls or to none.
    pub(super) fn new(
        mut guard: SyncOnDrop<'a>,
        stream: &'a CudaStream,
        owner: &'a CudaStream,
        is_written: bool,
    ) -> Self {
        let event = match &mut guard {
            SyncOnDrop::Record(target) => target.take().map(|(event, _)| event),
            SyncOnDrop::Sync(_) => None,
        };
        let loan = CudarcLoan { stream, owner, event, is_written };
        if !loan.is_tracked() {
            order(owner, stream);
        }
        loan
    }

    /// It is not if event tracking is off, or was off when the slice was made.
    fn is_tracked(self) -> bool {
        self.event.is_some() && self.owner.context().is_managing_stream_synchronization()
    }

    pub(super) fn stream(self) -> RawStream {
        RawStream::new(self.stream.cu_stream().cast())
    }

    pub(super) fn check_usable_on(self, backend: &dyn Backend) -> Result<()> {
        for (what, stream) in [("slice", self.owner), ("stream", self.stream)] {
            let context = stream.context();
            if backend.cuda_context() != Some(context.cu_ctx().addr()) {
                let ordinal = context.ordinal();
                return Err(Error::invalid(format_args!(
                    "a {what} of cudarc's is in a context on cuda:{ordinal}, where this rank does not run"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn note_queued(self) {
        drop(SyncOnDrop::Record(self.event.map(|event| (event, self.stream))));
        // All readers share one event, so the next on another stream would make the drop forget this one.
        if !(self.is_written && self.is_tracked()) {
            order(self.stream, self.owner);
        }
    }
}

/// Makes `later` wait for what is queued on `earlier`. An error comes back from the context's next call, as from cudarc's guards.
fn order(earlier: &CudaStream, later: &CudaStream) {
    if earlier != later && earlier.context() == later.context() {
        later.context().record_err(later.join(earlier));
    }
}
