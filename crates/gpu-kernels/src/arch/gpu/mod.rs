// SPDX-License-Identifier: Apache-2.0
//! The GPU.

mod floats;
mod memory;
mod multicast;
mod packs;
mod thread;
mod votes;

pub use thread::Thread;
pub(crate) use {floats::*, memory::*, multicast::*, packs::*, thread::*, votes::*};
