// SPDX-License-Identifier: Apache-2.0
//! Links between ranks, over sockets that all meshes of a process share. None blocks, and all are closed on `exec`.
//!
//! A rank of a mesh, or a bootstrap root, is an *endpoint*. A *link* joins two endpoints that have proved one secret
//! to each other. It is carried in memory, or by a *connection* between two processes, which may carry many. The
//! *reactor* has them all, and runs on the monitor thread.

mod acceptor;
mod connection;
mod dial;
mod dialing;
mod endpoint;
mod event;
mod heartbeat;
mod interface;
mod links;
mod listeners;
mod pending;
mod reactor;
mod resolve;
mod sockets;
mod streams;
mod tcp_info;
#[cfg(test)]
mod tests;

pub(crate) use acceptor::SHORTAGE_INTERVAL;
pub(crate) use dial::DialRequest;
pub(crate) use endpoint::{Endpoint, Listen, Medium};
pub(crate) use event::{Action, Event, Link, Route};
pub(crate) use heartbeat::{DOUBT, HeartbeatTimeout, Liveness, TICKS};
#[cfg(any(feature = "simulation", test))]
pub(crate) use heartbeat::{FailureDetector, Probe};
pub(crate) use interface::addresses_to_offer;
pub use interface::{Interface, InterfaceFilter, interfaces};
pub(crate) use listeners::Listeners;
pub use resolve::Lookup;
pub(crate) use resolve::Resolver;
pub use streams::StreamEvent;
pub(crate) use streams::{FURTHER_STREAMS, StreamQueue};
pub(crate) use tcp_info::TcpInfo;
