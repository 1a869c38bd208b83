// SPDX-License-Identifier: Apache-2.0
//! Accepting connections, in such a way that strangers cannot crowd out ranks.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Token};
use socket2::SockRef;

use super::listeners::Listeners;
use super::pending::PendingConnection;
use super::tokens::Context;
use crate::base::{WIRE_VERSION, random};
use crate::wire::{Handshake, Identity};

/// The most callers that have yet to send a good hello, and that have sent one. Beyond either, the
/// oldest is turned out. If that was a rank, it dials again.
const MAX_UNKNOWN: usize = 64;
const MAX_PROMISING: usize = 256;
/// Callers taken in a turn, so that each has had a few turns to speak before it is the oldest.
const BATCH: usize = 16;
/// The pause when the process is out of descriptors.
const PAUSE: Duration = Duration::from_millis(20);

pub(super) const ACCEPTOR: Token = Token(1);

pub(super) struct Acceptor {
    listeners: Vec<TcpListener>,
    /// Oldest first, as tokens only grow.
    unknown: BTreeMap<Token, PendingConnection>,
    promising: BTreeMap<Token, PendingConnection>,
    /// When to accept again, if callers may be waiting.
    next_batch: Option<Instant>,
    /// The ranks that callers for this job have claimed to be, with another secret.
    pub(super) locked_out: Vec<usize>,
}

impl Acceptor {
    pub(super) fn new(listeners: Listeners, context: &Context) -> io::Result<Acceptor> {
        let mut listeners = listeners.sockets;
        for listener in &mut listeners {
            context.poll.registry().register(listener, ACCEPTOR, Interest::READABLE)?;
        }
        Ok(Acceptor {
            listeners,
            unknown: BTreeMap::new(),
            promising: BTreeMap::new(),
            next_batch: None,
            locked_out: Vec::new(),
        })
    }

    /// Serves the socket of `token`, if it is the acceptor's. Returns a caller that has proved itself.
    pub(super) fn ready(&mut self, token: Token, now: Instant) -> Option<(TcpStream, Identity)> {
        if token == ACCEPTOR {
            self.next_batch = Some(now);
        }
        let mut caller = self.unknown.remove(&token).or_else(|| self.promising.remove(&token))?;
        match caller.advance() {
            Ok(Some(peer)) => return Some((caller.stream, peer)),
            Ok(None) => self.keep(token, caller),
            Err(_) => {
                tracing::debug!(from = ?caller.stream.peer_addr().ok(), "a caller did not prove the secret");
                self.locked_out.extend(caller.handshake.locked_out);
            }
        }
        None
    }

    pub(super) fn tick(&mut self, context: &mut Context, now: Instant) {
        for callers in [&mut self.unknown, &mut self.promising] {
            while let Some(oldest) = callers.first_entry().filter(|oldest| oldest.get().expiry <= now) {
                oldest.remove();
            }
        }
        if self.next_batch.take_if(|time| *time <= now).is_some() {
            for index in 0..self.listeners.len() {
                self.accept_batch(index, context, now);
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let oldest = [&self.unknown, &self.promising].into_iter().filter_map(|callers| callers.values().next());
        oldest.map(|caller| caller.expiry).chain(self.next_batch).min()
    }

    fn accept_batch(&mut self, index: usize, context: &mut Context, now: Instant) {
        let mut resume = now;
        for _ in 0..BATCH {
            match self.listeners[index].accept() {
                Ok((stream, _)) => _ = self.greet(stream, context, now),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Most likely descriptors have run out, and a stranger can give one back.
                    if self.unknown.pop_first().is_none() {
                        tracing::warn!(%error, "cannot accept a connection");
                        resume = now + PAUSE;
                        break;
                    }
                }
            }
        }
        self.next_batch = Some(resume);
    }

    fn greet(&mut self, mut stream: TcpStream, context: &mut Context, now: Instant) -> io::Result<()> {
        let token = context.tokens(1);
        context.poll.registry().register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let handshake = Handshake::accept(context.keyring, context.rank, WIRE_VERSION, random()?);
        self.keep(token, PendingConnection::new(stream, handshake, Vec::new(), now)?);
        Ok(())
    }

    fn keep(&mut self, token: Token, caller: PendingConnection) {
        let (callers, limit) = match caller.handshake.is_promising() {
            true => (&mut self.promising, MAX_PROMISING),
            false => (&mut self.unknown, MAX_UNKNOWN),
        };
        if callers.len() == limit {
            callers.pop_first();
        }
        callers.insert(token, caller);
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // A forked child has copies of these, which would keep the port taken and callers waiting.
        for listener in &self.listeners {
            _ = SockRef::from(listener).shutdown(Shutdown::Both);
        }
    }
}
