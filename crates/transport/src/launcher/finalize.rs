// SPDX-License-Identifier: Apache-2.0
//! Finalizes the session with a launcher as the process exits.
//!
//! A launcher fails the job when a rank that has spoken to it exits without finalizing, and will not
//! talk again after that. The program may yet call `MPI_Init`, so this waits for the very end.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{process, ptr};

use libloading::os::unix::Library;

struct Finalizer {
    finalize: Box<dyn Fn() + Send + Sync>,
    /// A forked child has no session.
    process: u32,
}

static FINALIZER: OnceLock<Finalizer> = OnceLock::new();
/// Relaxed: the thread that exits both writes and reads it.
static SUCCEEDED: AtomicBool = AtomicBool::new(false);

/// Destructors run after all exit handlers, in one of which MPICH finalizes its own session.
// SAFETY: the section is a list of such functions, and this one needs nothing that exiting tears down.
#[unsafe(link_section = ".fini_array")]
#[used]
static DESTRUCTOR: extern "C" fn() = run_finalizer;

/// Has `finalize` called if the process exits with status 0. A rank that fails still ends its job.
pub(super) fn at_exit(finalize: impl Fn() + Send + Sync + 'static) -> Result<(), String> {
    type OnExit = unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), *mut c_void) -> c_int;

    FINALIZER.get_or_init(|| Finalizer { finalize: Box::new(finalize), process: process::id() });
    // SAFETY: that is the function's type in glibc, and the handler ignores its pointer.
    let registered =
        unsafe { Library::this().get::<OnExit>(b"on_exit").map(|on_exit| on_exit(note_status, ptr::null_mut())) };
    registered.map(drop).map_err(|error| error.to_string())
}

extern "C" fn note_status(status: c_int, _: *mut c_void) {
    SUCCEEDED.store(status == 0, Relaxed);
}

extern "C" fn run_finalizer() {
    if let Some(finalizer) =
        FINALIZER.get().filter(|finalizer| SUCCEEDED.load(Relaxed) && finalizer.process == process::id())
    {
        (finalizer.finalize)();
    }
}
