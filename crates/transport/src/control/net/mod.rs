// SPDX-License-Identifier: Apache-2.0
//! The sockets. None of them blocks, and all are closed on `exec`.

mod connection;
mod dial;
mod door;
mod greeter;
mod listeners;
mod process;
mod resolve;
mod switchboard;

pub(super) use dial::Call;
pub(super) use listeners::Listeners;
pub(super) use process::Vitality;
pub use resolve::Lookup;
pub(super) use resolve::Resolver;
pub(super) use switchboard::Switchboard;

use std::io;
use std::time::Duration;

use mio::net::TcpStream;
use socket2::SockRef;

/// Chooses whether closing `stream` resets it. An orderly close holds the port for a minute, so that
/// a program that makes communicators in a loop would run out, but a reset drops what is unsent.
fn reset_on_close(stream: &TcpStream, reset: bool) -> io::Result<()> {
    SockRef::from(stream).set_linger(reset.then_some(Duration::ZERO))
}
