// SPDX-License-Identifier: Apache-2.0
//! How a rank comes to have a communicator. Every rank joins in the same way, and in one process the links are in memory.

mod counters;
pub(crate) mod credentials;
mod decline;
mod discovery;
mod key_file;
mod local;
#[cfg(test)]
mod machines;
mod multicast;
mod network;
mod network_choice;
mod peer_access;
pub(crate) mod rendezvous;
mod scratch;
mod set_up;
mod slow_paths;
mod through_host;

pub(crate) use counters::preset_counters;
pub(crate) use local::local;
pub(crate) use set_up::{Joiner, make_room_to_join};
