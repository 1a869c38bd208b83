// SPDX-License-Identifier: Apache-2.0
//! The control plane: how ranks meet, and the connections that they keep.
//!
//! Ranks check in at a *desk*, which tells each where its neighbours are. They link up into an
//! *overlay* and gather everybody's addresses over it. Then the desk closes, and no rank is special.
//!
//! `wire` has the bytes, `protocol` the state machines, which have neither sockets nor a clock, and
//! `net` the sockets. `reception`, `join` and `service` are the loops that put them together. `agree`,
//! `branch` and `shrink` are how the ranks that remain after a fault make a new mesh.

mod abort;
mod address_id;
mod agree;
mod branch;
mod credentials;
mod error;
mod id;
mod interface;
mod join;
mod local;
mod mailbox;
mod meeting;
mod mesh;
mod net;
mod protocol;
mod reception;
mod rival;
mod secret;
mod service;
mod shrink;
mod standing;
mod streams;
mod wire;
mod witness;

pub use abort::Abort;
pub use address_id::AddressId;
pub use credentials::{Credentials, Origin, Source};
pub use error::{Error, Ranks, Result};
pub use id::Id;
pub use interface::{Interface, InterfaceFilter, interfaces};
pub use join::{Joining, Manner};
pub use meeting::Meeting;
pub use mesh::Mesh;
pub use net::Lookup;
pub use protocol::{Agreement, News};
pub use secret::Secret;
pub use streams::{StreamEvent, Streams};
#[cfg(fuzzing)]
pub use wire::fuzz;

/// Changes with anything that ranks send each other. All ranks of a job must have the same.
pub const WIRE_VERSION: u32 = 3;
/// The most ranks in a job.
pub const MAX_RANKS: usize = 16_384;
/// The most bytes in a message, an announcement, or one rank's part of an all-gather.
pub const MAX_MESSAGE: usize = 64 << 10;
