// SPDX-License-Identifier: Apache-2.0
//! The library's objects and errors.

use std::io;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// One of the library's objects.
pub(super) struct Handle<T>(NonNull<T>);

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a call has just returned, which is null if it failed to do `what`.
    pub(super) fn new(object: *mut T, what: &str) -> io::Result<Handle<T>> {
        NonNull::new(object).map(Handle).ok_or_else(|| explain(io::Error::last_os_error(), what))
    }

    pub(super) fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// For a call that returns an error's number.
pub(super) fn check(status: i32, what: &str) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(explain(io::Error::from_raw_os_error(status.abs()), what)) }
}

/// Queues and registered memory both count as locked, and the kernel's error does not say so.
fn explain(error: io::Error, what: &str) -> io::Error {
    let advice = match (Errno::from_io_error(&error), getrlimit(Resource::Memlock).current) {
        (Some(Errno::NOMEM | Errno::PERM), Some(limit)) => format!(
            "; the locked-memory limit of {} KiB is likely too low: raise it with `ulimit -l unlimited`, or set \
             QUOIT_TRANSPORT=tcp",
            limit >> 10
        ),
        _ => String::new(),
    };
    io::Error::new(error.kind(), format!("cannot {what}: {error}{advice}"))
}

pub(super) fn missing(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("the device cannot {what}"))
}
