// SPDX-License-Identifier: Apache-2.0
//! Calls into the driver, through cust's bindings.

use std::ffi::CStr;
use std::mem::transmute;

use cust::sys::{self, CUresult};

use crate::{Error, Result};

pub(super) const OUT_OF_MEMORY: u32 = 2;
pub(super) const NOT_READY: u32 = 600;
pub(super) const PEER_ACCESS_ALREADY_ENABLED: u32 = 704;

/// Calls a driver function and returns its status as a number.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::device::cuda::driver::Function;
        let function: unsafe extern "C" fn($($crate::device::cuda::driver::infer!($argument)),*) -> _ = cust::sys::$function;
        function.with_plain_status()($($argument),*)
    }};
}

/// Calls a driver function and returns a `Result<()>`.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::device::cuda::driver::check(
            stringify!($function),
            $crate::device::cuda::driver::status!($function $arguments),
        )
    };
}

macro_rules! infer {
    ($argument:expr) => {
        _
    };
}

pub(super) use {call, infer, status};

/// The bindings return a Rust enum of CUDA 11.4's codes, for which a newer code would be undefined behaviour.
pub(super) trait Function {
    type Plain;

    fn with_plain_status(self) -> Self::Plain;
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Function for unsafe extern "C" fn($first, $($rest),*) -> CUresult {
            type Plain = unsafe extern "C" fn($first, $($rest),*) -> u32;

            fn with_plain_status(self) -> Self::Plain {
                // SAFETY: the C function returns a 32-bit integer.
                unsafe { transmute::<Self, Self::Plain>(self) }
            }
        }

        functions!($($rest)*);
    };
}

functions!(A B C D E F G H I J K);

pub(super) fn check(function: &'static str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Cuda { function, code, description: describe(code) }) }
}

fn describe(code: u32) -> String {
    type Lookup = unsafe extern "C" fn(u32, *mut *const std::ffi::c_char) -> u32;
    let mut text = std::ptr::null();
    // SAFETY: the function takes and returns 32-bit integers, and yields a static string or null.
    unsafe {
        transmute::<*const (), Lookup>(sys::cuGetErrorString as *const ())(code, &raw mut text);
        let words = if text.is_null() { "no description".into() } else { CStr::from_ptr(text).to_string_lossy() };
        format!("{words} (CUDA error {code})")
    }
}

/// Finds a function that is newer than cust's bindings.
///
/// # Safety
/// `F` is a pointer to that function, as CUDA 12.1 declares it.
pub(super) unsafe fn newer_function<F: Copy>(name: &CStr) -> Result<F> {
    let mut address = std::ptr::null_mut();
    // SAFETY: it writes one pointer.
    unsafe { call!(cuGetProcAddress(name.as_ptr(), &raw mut address, 12010, 0)) }?;
    if address.is_null() {
        return Err(Error::unavailable(format_args!("the driver has no {}", name.to_string_lossy())));
    }
    // SAFETY: passed on to the caller.
    Ok(unsafe { std::mem::transmute_copy(&address) })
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
