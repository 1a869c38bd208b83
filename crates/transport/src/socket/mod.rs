// SPDX-License-Identifier: Apache-2.0
//! The sockets. None of them blocks, and all are closed on `exec`.

mod acceptor;
mod connection;
mod dial;
mod endpoint;
mod event;
mod interface;
mod listeners;
mod pending;
mod resolve;
mod streams;
mod tokens;

pub(crate) use dial::DialRequest;
pub(crate) use endpoint::Endpoint;
pub(crate) use event::{Action, Event, Link, Route};
pub(crate) use interface::addresses_to_offer;
pub use interface::{Interface, InterfaceFilter, interfaces};
pub(crate) use listeners::Listeners;
pub use resolve::Lookup;
pub(crate) use resolve::Resolver;
pub use streams::StreamEvent;
pub(crate) use streams::StreamQueue;
