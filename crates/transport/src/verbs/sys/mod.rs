// SPDX-License-Identifier: Apache-2.0
//! The few objects of libibverbs that the transport needs, each of which keeps alive what it was made from.
//!
//! The `ibverbs` crate reaches as far as listing devices. It has no RDMA write, no choice of port, no events and no
//! registration of foreign memory, so all else goes through `ibverbs-sys`.

mod completions;
mod device;
mod handle;
mod library;
mod queue_pair;

pub(super) use completions::{Completion, CompletionQueue, Outcome};
#[cfg(test)]
pub(super) use device::Gid;
pub(super) use device::{Access, Device, PortState, Registration};
pub(super) use library::load;
pub(super) use queue_pair::{QueuePair, Request, Route};
