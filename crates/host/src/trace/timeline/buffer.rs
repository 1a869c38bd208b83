// SPDX-License-Identifier: Apache-2.0
//! The memory in which a traced rank's kernels keep their trace ring.

use std::sync::Arc;

use quoit_kernels::{Entry, TraceRing};

use crate::Result;
use crate::device::{Backend, GpuId, Memory};

/// The job keeps it for its kernels.
pub(crate) struct TraceBuffer {
    state: Arc<dyn Memory>,
    pages: Arc<dyn Memory>,
    gpu: Option<GpuId>,
}

impl TraceBuffer {
    pub(crate) fn new(backend: &Arc<dyn Backend>) -> Result<TraceBuffer> {
        let (state, pages) =
            (Arc::clone(backend).allocate(TraceRing::STATE_BYTES)?, backend.host_mapped(TraceRing::PAGES_BYTES)?);
        // SAFETY: the state is new, and no kernel knows of it yet.
        unsafe { backend.write(state.address(), &pages.address().to_ne_bytes()) }?;
        Ok(TraceBuffer { state, pages, gpu: backend.gpu() })
    }

    /// What a launch is given.
    pub(crate) fn address(&self) -> u64 {
        self.state.address()
    }

    pub(super) fn reader(&self) -> Reader {
        Reader { pages: Arc::clone(&self.pages), next: 0, gpu: self.gpu }
    }
}

/// It has only host memory, so dropping it makes no driver call.
pub(super) struct Reader {
    pages: Arc<dyn Memory>,
    next: u64,
    pub(super) gpu: Option<GpuId>,
}

impl Reader {
    /// Yields what has been written since the last time, but ends however fast kernels write.
    pub(super) fn entries(&mut self) -> impl Iterator<Item = Entry> {
        let next = || {
            // SAFETY: this keeps the pages.
            let entry = unsafe { TraceRing::read(self.pages.address(), self.next) }?;
            self.next += if let Entry::Lost(count) = entry { count } else { 1 };
            Some(entry)
        };
        std::iter::from_fn(next).take(2 * TraceRing::ENTRIES as usize)
    }
}
