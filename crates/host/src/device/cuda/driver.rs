// SPDX-License-Identifier: Apache-2.0
//! Calls into the driver, with quoit's errors.

use cust::sys;
pub(super) use quoit_cuda_sys::codes::{NOT_READY, OUT_OF_MEMORY, PEER_ACCESS_ALREADY_ENABLED, TOO_MANY_PEERS};
use quoit_cuda_sys::driver;
pub(super) use quoit_cuda_sys::status;

use crate::{Error, Result};

/// Calls a function of `cust::sys`, or with `driver::` one that cust lacks, and returns a `Result<()>`.
macro_rules! call {
    (driver::$function:ident $arguments:tt) => {
        quoit_cuda_sys::driver::$function $arguments.map_err($crate::device::cuda::driver::error)
    };
    ($function:ident $arguments:tt) => {
        quoit_cuda_sys::call!($function $arguments).map_err($crate::device::cuda::driver::error)
    };
}

pub(super) use call;

pub(super) fn check(function: &'static str, code: u32) -> Result<()> {
    driver::check(function, code).map_err(error)
}

pub(super) fn error(error: driver::Error) -> Error {
    match error {
        driver::Error::NotLoaded(reason) => Error::unavailable(format_args!("the CUDA driver is of no use: {reason}")),
        driver::Error::Failed { function, code } => {
            Error::Cuda { function, code, description: format!("{} (CUDA error {code})", driver::describe(code)) }
        }
    }
}

/// A driver handle, which any thread may use.
pub(super) struct Handle<T>(pub(super) *mut T);

// SAFETY: the driver API is thread-safe, and the pointer is never followed here.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the handle that `create` writes.
    pub(super) fn from(create: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Handle<T>> {
        let mut handle = std::ptr::null_mut();
        create(&raw mut handle).map(|()| Handle(handle))
    }
}

/// Makes a stream that does not wait for the null stream, in the current context.
pub(super) fn new_stream() -> Result<Handle<sys::CUstream_st>> {
    let flags = cust::stream::StreamFlags::NON_BLOCKING.bits();
    // SAFETY: it writes one handle.
    Handle::from(|stream| unsafe { call!(cuStreamCreate(stream, flags)) })
}

/// Makes an event that keeps no time, in the current context.
pub(super) fn new_event() -> Result<Handle<sys::CUevent_st>> {
    let flags = cust::event::EventFlags::DISABLE_TIMING.bits();
    // SAFETY: it writes one handle.
    Handle::from(|event| unsafe { call!(cuEventCreate(event, flags)) })
}
