// SPDX-License-Identifier: Apache-2.0
//! The CPU device, and loom's model of its memory.

mod barrier;
#[cfg(not(loom))]
mod memory;
#[cfg(loom)]
pub(crate) mod model_memory;
mod multicast;
mod packs;
mod thread;

#[cfg(not(loom))]
pub use memory::*;
#[cfg(loom)]
pub(crate) use model_memory::*;
pub(crate) use packs::*;
pub use {multicast::*, thread::*};
