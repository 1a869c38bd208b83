// SPDX-License-Identifier: Apache-2.0
//! The bootstrap and membership of a whole job in virtual time, on the state machines that the sockets drive.

mod calls;
mod job;
mod network;
#[cfg(test)]
mod tests;
mod world;

pub use job::Simulation;
