// SPDX-License-Identifier: Apache-2.0
//! How ranks find each other.
//!
//! Each rank's *client* checks in with the *root*, which tells it where its neighbours are. The ranks link up, and gather
//! everybody's addresses over those links. Then the root closes, and no rank is special.

mod address_id;
mod client;
mod credentials;
mod id;
mod job_check;
mod join;
mod rendezvous;
mod rival;
mod root;
mod root_task;

pub use address_id::AddressId;
pub(crate) use client::Client;
pub use credentials::{Credentials, Source};
pub use id::Id;
pub(crate) use join::Joined;
pub use join::{Joining, MeshOptions, StallWarning};
pub use rendezvous::Rendezvous;
pub(crate) use root::Root;
pub(crate) use root_task::RootTask;
