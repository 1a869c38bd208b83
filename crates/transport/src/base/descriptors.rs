// SPDX-License-Identifier: Apache-2.0
//! The process's limit on file descriptors.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::event_fd::EventFd;

/// What is said of a rank that has none left, after its name.
pub const SHORTAGE: &str = "has run out of file descriptors, and needs a higher `ulimit -n`";

/// Raises the soft limit to the hard one, as NCCL does, and returns it. The usual 1,024 are too few for a large job, or
/// for many small ones.
pub fn raise_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let is_raised = limit.current == limit.maximum
        || setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
    if is_raised { limit.maximum } else { limit.current }.unwrap_or(u64::MAX)
}

/// Raises the limit, and tells whether `count` more can be opened now.
pub fn make_room(count: usize) -> bool {
    raise_limit();
    !(0..count).map(|_| EventFd::new()).collect::<io::Result<Vec<_>>>().is_err_and(|error| is_shortage(&error))
}

/// Whether the process, or the whole host, has none left.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
