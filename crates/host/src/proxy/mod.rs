// SPDX-License-Identifier: Apache-2.0
//! Carries a rank's requests to other ranks, and lands theirs.
//!
//! An [`Engine`] takes requests from its contexts and hands them to a [`Delivery`]. The built-in calls have one engine,
//! and users' channels have others, each with a transport of its own, so that none waits behind another. No engine has
//! a thread: the runtime polls them.

mod built_in;
pub(crate) mod channels;
mod context;
mod engine;
mod inbox;
mod peers;
pub(crate) mod rdma;
mod region;
mod stats;
mod transports;

pub(crate) use built_in::BuiltInDelivery;
pub(crate) use engine::{Delivery, Engine, Stopped};
pub(crate) use peers::POLL_INTERVAL;
pub(crate) use region::RegionMemory;
pub(crate) use transports::{NetworkChoice, TransportFactory, tcp_interface};
