// SPDX-License-Identifier: Apache-2.0
//! From one communicator's requests to its queue: ordering them after other work on their buffers,
//! packing them into launches, and recording what they use.

mod batch;
mod borrower;
mod collectives;
mod fused;
mod host_step;
mod lending;
mod messages;
mod ordered;
mod overwrites;
mod snapshot;
#[cfg(test)]
mod tests;
mod work;

pub(crate) use batch::{Batch, launch_one};
pub(crate) use borrower::Borrower;
pub(crate) use host_step::launch_step;
use ordered::Ordered;
