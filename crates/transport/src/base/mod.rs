// SPDX-License-Identifier: Apache-2.0
//! Plumbing that knows nothing of ranks' connections: errors, secrets, threads, forks and processes.

mod abort;
mod close_on_fork;
pub mod descriptors;
mod error;
mod event_fd;
pub mod event_loop;
pub mod fork;
mod limits;
mod lock;
mod poller;
mod process;
mod secret;
mod threads;

pub(crate) use abort::Deadline;
pub use abort::{Abort, Interrupt};
pub(crate) use close_on_fork::CloseOnFork;
pub use error::{Error, Ranks, Result};
pub use event_fd::EventFd;
pub use limits::{MAX_MESSAGE, MAX_RANKS, WIRE_VERSION};
pub use lock::lock;
pub(crate) use poller::Poller;
pub(crate) use process::{Process, ProcessState};
pub use secret::Secret;
pub(crate) use secret::{Digest, digest, random};
pub use threads::Thread;
