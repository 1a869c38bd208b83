// SPDX-License-Identifier: Apache-2.0
//! Ending with an error.

use std::io::{self, Write};
use std::process::ExitCode;

pub fn failure(error: &anyhow::Error) -> ExitCode {
    // One write, as a job's ranks share stderr. If that is closed, the status is all that can be said.
    let _ = io::stderr().write_all(format!("error: {error:#}\n").as_bytes());
    ExitCode::FAILURE
}

/// Skips destructors and exit handlers, which would wait for threads and kernels that may never end.
pub fn at_once(error: &anyhow::Error) -> ! {
    at_once_after(error, || ())
}

/// The same, with something to do once the error is printed.
pub fn at_once_after(error: &anyhow::Error, clean_up: impl FnOnce()) -> ! {
    failure(error);
    clean_up();
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(1) }
}
