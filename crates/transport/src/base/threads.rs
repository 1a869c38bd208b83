// SPDX-License-Identifier: Apache-2.0
//! Starting the library's threads, which must not read the environment: the program may be calling `setenv`.
//!
//! `std` reads `RUST_MIN_STACK` only as a process's first thread is started, which is on a caller's thread.

use std::thread::{self, JoinHandle, Scope, ScopedJoinHandle};
use std::{io, ptr};

/// A thread that is yet to be started.
pub struct Thread(thread::Builder);

impl Thread {
    /// `name` is what debuggers show.
    pub fn named(name: impl Into<String>) -> Thread {
        Thread(thread::Builder::new().name(name.into()))
    }

    /// Does what [`thread::Builder::spawn`] does.
    pub fn spawn<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
        self.0.spawn(|| in_c_locale(work))
    }

    /// Does what [`thread::Builder::spawn_scoped`] does.
    pub fn spawn_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        work: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        self.0.spawn_scoped(scope, || in_c_locale(work))
    }
}

/// In any other locale the C library reads `LANGUAGE` each time that it describes an error.
fn in_c_locale<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the name ends in a zero. The C locale is a static one, which need not be freed.
    unsafe { libc::uselocale(libc::newlocale(libc::LC_ALL_MASK, c"C".as_ptr(), ptr::null_mut())) };
    work()
}
