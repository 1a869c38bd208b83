// SPDX-License-Identifier: Apache-2.0
//! A socket during its handshake.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use socket2::SockRef;

use crate::wire::{Handshake, Identity, Keys, Step};

/// How long a connection may take to be made and to prove the secret.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub(super) struct PendingConnection {
    pub(super) stream: TcpStream,
    pub(super) handshake: Handshake,
    pub(super) expiry: Instant,
    unsent: Vec<u8>,
}

impl PendingConnection {
    pub(super) fn new(
        stream: TcpStream,
        handshake: Handshake,
        hello: Vec<u8>,
        now: Instant,
    ) -> io::Result<PendingConnection> {
        stream.set_nodelay(true)?;
        reset_on_close(&stream, true)?;
        Ok(PendingConnection { stream, handshake, expiry: now + HANDSHAKE_TIME, unsent: hello })
    }

    /// Goes as far as the socket allows, and reads nothing beyond the handshake.
    pub(super) fn advance(&mut self, keys: Keys) -> io::Result<Option<Identity>> {
        loop {
            match self.step(keys) {
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                ended => return ended,
            }
        }
    }

    fn step(&mut self, keys: Keys) -> io::Result<Option<Identity>> {
        if !self.unsent.is_empty() {
            let sent = self.stream.write(&self.unsent)?;
            self.unsent.drain(..sent);
            return Ok(None);
        }
        let mut bytes = vec![0; self.handshake.wanted()];
        let count = self.stream.read(&mut bytes)?;
        if count == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the listener hung up without proving the secret"));
        }
        match self.handshake.receive(&bytes[..count], keys) {
            Step::Continue(reply) => self.unsent = reply,
            Step::Done(peer) => return reset_on_close(&self.stream, false).map(|()| Some(peer)),
            Step::Refuse(reply) => {
                _ = self.stream.write(&reply);
                return Err(io::Error::new(ErrorKind::InvalidData, "the listener did not prove the secret"));
            }
        }
        Ok(None)
    }
}

/// Chooses whether closing `stream` resets it. An orderly close holds the port for a minute, so that
/// a program that makes communicators in a loop would run out, but a reset drops what is unsent.
pub(super) fn reset_on_close(stream: &TcpStream, reset: bool) -> io::Result<()> {
    SockRef::from(stream).set_linger(reset.then_some(Duration::ZERO))
}
