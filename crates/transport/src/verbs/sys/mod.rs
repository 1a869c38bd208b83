// SPDX-License-Identifier: Apache-2.0
//! The few objects of libibverbs that the transport needs, each of which keeps alive what it was made from.
//!
//! The `ibverbs` crate reaches as far as listing devices. It has no RDMA write, no choice of port, no events and no
//! registration of foreign memory, so all else goes through `ibverbs-sys`.

mod completions;
mod context;
mod device;
mod handle;
mod library;
mod queue_pair;

pub(super) use completions::{Completion, CompletionQueue, Outcome};
pub(super) use context::Context;
pub(super) use device::{Access, Device, Registration};
pub(super) use library::load;
pub use queue_pair::Fabric;
pub(super) use queue_pair::{QueuePair, Request, Route};
