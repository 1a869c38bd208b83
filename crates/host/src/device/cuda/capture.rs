// SPDX-License-Identifier: Apache-2.0
//! Calls that join a CUDA graph.

use std::ffi::c_void;
use std::ptr::null_mut;

use cust::sys::{self, CUstreamCaptureStatus::*};

use super::cleanup;
use super::driver::{Handle, call, new_event, status};
use super::graph_order::GraphOrder;
use crate::device::KeepAlives;
use crate::{Error, Result};

/// A capture that is under way.
pub(super) struct Capture {
    pub(super) id: u64,
    pub(super) graph: sys::CUgraph,
}

impl Capture {
    /// # Safety
    /// `stream` is valid in the current context.
    pub(super) unsafe fn on(stream: sys::CUstream) -> Result<Option<Capture>> {
        let (mut state, mut id, mut graph) = (CU_STREAM_CAPTURE_STATUS_NONE, 0, null_mut());
        // SAFETY: it writes to the three places that it is given.
        let asked = unsafe {
            call!(cuStreamGetCaptureInfo_v2(
                stream,
                &raw mut state,
                &raw mut id,
                &raw mut graph,
                null_mut(),
                null_mut()
            ))
        };
        asked?;
        match state {
            CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
            CU_STREAM_CAPTURE_STATUS_ACTIVE => Ok(Some(Capture { id, graph })),
            CU_STREAM_CAPTURE_STATUS_INVALIDATED => Err(Error::invalid("the stream's capture has been invalidated")),
        }
    }

    /// Keeps `keep_alives` until the graph, its instances and their replays are all gone.
    pub(super) fn keep(&self, keep_alives: KeepAlives) -> Result<()> {
        /// The driver forbids its own use in here, and dropping memory would use it.
        unsafe extern "C" fn release(keep_alives: *mut c_void) {
            // SAFETY: this is the box that `keep` gave away, and it is released once.
            let mut keep_alives = Some(unsafe { Box::from_raw(keep_alives.cast::<KeepAlives>()) });
            cleanup::defer(move || keep_alives.take().is_some());
        }

        let keep_alives = Box::into_raw(Box::new(keep_alives)).cast();
        let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        // SAFETY: the object owns the box once it exists, and the graph is live while it is captured.
        unsafe {
            let object =
                Handle::from(|object| call!(cuUserObjectCreate(object, keep_alives, Some(release), 1, no_sync)));
            let object = object.inspect_err(|_| release(keep_alives))?;
            let retained = call!(cuGraphRetainUserObject(self.graph, object.0, 1, 0));
            status!(cuUserObjectRelease(object.0, 1));
            retained
        }
    }
}

/// The latest capture that a queue has joined, and an event after its latest call there.
pub(super) struct Captured {
    id: Option<u64>,
    pub(super) event: Handle<sys::CUevent_st>,
    /// From the first capture on, if the queue orders graphs.
    pub(super) graph_order: Option<GraphOrder>,
}

impl Captured {
    pub(super) fn new() -> Result<Captured> {
        Ok(Captured { id: None, event: new_event()?, graph_order: None })
    }

    /// Adds what `put` queues to `capture`, after the queue's earlier calls there.
    ///
    /// # Safety
    /// `capture` is on `stream`, which is valid in the current context. That is the queue's.
    pub(super) unsafe fn join(
        &mut self,
        capture: &Capture,
        keep_alives: KeepAlives,
        put: impl FnOnce() -> Result<()>,
        stream: sys::CUstream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller; and the event is this one's own.
        unsafe {
            if self.id == Some(capture.id) {
                // A capture can span streams, and this rank's calls must still run one at a time.
                call!(cuStreamWaitEvent(stream, self.event.0, 0))?;
            } else if let Some(graph_order) = &mut self.graph_order {
                graph_order.wait_in(capture, stream)?;
            }
            if self.id != Some(capture.id) || !keep_alives.own.is_empty() {
                capture.keep(keep_alives)?;
            }
            put()?;
            self.graph_order.iter_mut().try_for_each(|graph_order| graph_order.record_in(capture, stream))?;
            call!(cuEventRecord(self.event.0, stream))?;
        }
        self.id = Some(capture.id);
        Ok(())
    }
}
