// SPDX-License-Identifier: Apache-2.0
//! The public types that stand for a communicator, and all their methods.

pub(crate) mod bootstrap;
mod calls;
pub(crate) mod communicator;
pub(crate) mod completion;
pub(crate) mod device_comm;
mod devices;
pub(crate) mod group;
mod host_step;
pub(crate) mod properties;
mod raw_calls;
mod recovery;
mod suspension;
#[cfg(any(test, feature = "testing"))]
mod testing;
#[cfg(test)]
mod tests;
#[doc(hidden)]
pub mod tools;
pub(crate) mod window;
