// SPDX-License-Identifier: Apache-2.0
//! Memory that peers may reach: how ranks share it, find it, count it and give it back.

mod access;
mod exchange;
mod multicast;
mod node;
mod placement;
mod region;
mod registration;
mod registry;
mod shareable;
mod sizes;
mod snapshot;
mod stats;
mod suspension;

pub(crate) use access::Access;
pub(crate) use exchange::{MemoryExchange, Offer, share_host_memory};
pub(crate) use node::Node;
pub(crate) use placement::Placement;
pub use region::WindowOrdering;
pub(crate) use region::{Permit, Region};
pub(crate) use registry::{Registry, Tally};
pub use shareable::ShareableMemory;
pub(crate) use sizes::Sizes;
pub use stats::{MemoryStats, Purpose};
pub(crate) use suspension::{DeviceSlots, RESUME, Suspension};
