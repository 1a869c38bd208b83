// SPDX-License-Identifier: Apache-2.0
//! The public types that stand for a communicator, and all their methods.

pub(crate) mod bootstrap;
mod calls;
pub(crate) mod communicator;
pub(crate) mod device_comm;
pub(crate) mod group;
mod host_step;
pub(crate) use host_step::HostStep;
pub(crate) mod properties;
mod raw_calls;
pub(crate) mod recovery;
#[doc(hidden)]
pub mod tools;
pub(crate) mod window;
