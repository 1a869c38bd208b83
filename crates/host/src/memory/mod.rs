// SPDX-License-Identifier: Apache-2.0
//! Memory that peers may reach: how ranks share it, find it, count it and give it back.

mod access;
mod exchange;
pub(crate) mod multicast;
mod placement;
mod region;
mod registry;
mod shareable;
mod snapshot;
mod stats;
mod suspension;

pub(crate) use crate::rank::reclaim::Reclaimer;
pub(crate) use access::{Access, AccessTables, Permit};
pub(crate) use exchange::MemoryExchange;
pub(crate) use placement::Placement;
pub(crate) use region::Region;
pub(crate) use registry::{MAX_WINDOWS, Registry, Table, Tally};
pub use shareable::ShareableMemory;
pub use stats::{MemoryStats, Purpose};
