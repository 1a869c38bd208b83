// SPDX-License-Identifier: Apache-2.0
//! The control plane as the `quoit` crate uses it: how ranks meet, and the connections that they keep.

pub use crate::base::{Abort, Error, Interrupt, MAX_MESSAGE, MAX_RANKS, Ranks, Result, Secret, WIRE_VERSION};
pub use crate::bootstrap::{AddressId, Credentials, Id, Joining, MeshOptions, Rendezvous, Source, StallWarning};
pub use crate::membership::{Agreement, News};
pub use crate::mesh::Mesh;
pub use crate::socket::{Interface, InterfaceFilter, Lookup, StreamEvent, interfaces};
pub use crate::wire::Origin;
