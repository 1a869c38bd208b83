// SPDX-License-Identifier: Apache-2.0
//! The sockets. None of them blocks, and all are closed on `exec`.

mod connection;
mod dial;
mod door;
mod greeter;
mod listeners;
mod resolve;
mod switchboard;

pub(super) use dial::Call;
pub(super) use listeners::Listeners;
pub(super) use resolve::Resolver;
pub(super) use switchboard::Switchboard;

use std::time::Duration;

use mio::net::TcpStream;
use socket2::SockRef;

/// Closes with a reset. An orderly close would hold the port for a minute, and a program that makes
/// communicators in a loop would run out.
fn reset(stream: TcpStream) {
    _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
}
