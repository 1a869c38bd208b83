// SPDX-License-Identifier: Apache-2.0
//! Calls that join a CUDA graph.

use std::ffi::c_void;
use std::ptr::null_mut;

use cust::sys::{self, CUstreamCaptureStatus::*};

use super::cleanup;
use super::driver::{Handle, call, status};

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
