// SPDX-License-Identifier: Apache-2.0
//! Accepting connections, in such a way that strangers cannot crowd out ranks.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Token};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;

use super::listeners::Listeners;
use super::pending::PendingConnection;
use super::sockets::Sockets;
use crate::base::{CloseOnFork, WIRE_VERSION, descriptors, event_loop, random};
use crate::wire::{Handshake, Identity, Keys};

/// The most callers that have yet to send a good hello, and that have sent one. Beyond either, the
/// oldest is turned out. If that was a rank, it dials again.
const MAX_UNKNOWN: usize = 64;
const MAX_PROMISING: usize = 256;
/// Callers taken in a turn, so that each has had a few turns to speak before it is the oldest.
const BATCH: usize = 16;
/// The pause when the process is out of descriptors.
const PAUSE: Duration = Duration::from_millis(20);
/// How long that lasts before it is reported, and reported again. The process may be about to close some.
pub(crate) const SHORTAGE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Acceptor {
    listeners: Vec<CloseOnFork<TcpListener>>,
    /// That of all the listening sockets.
    token: Token,
    /// Oldest first, as tokens only grow.
    unknown: BTreeMap<Token, PendingConnection>,
    promising: BTreeMap<Token, PendingConnection>,
    /// When to accept again, if callers may be waiting.
    next_batch: Option<Instant>,
    /// Since when callers have waited for a descriptor, or since that was last reported.
    short_since: Option<Instant>,
}

/// How a caller's handshake has ended.
pub(super) enum Arrival {
    Proved {
        stream: TcpStream,
        peer: Identity,
        to: usize,
    },
    /// It claimed to be `peer` of the job of `to`, but has another secret.
    LockedOut {
        peer: usize,
        to: usize,
    },
}

impl Acceptor {
    pub(super) fn new(listeners: Listeners, sockets: &mut Sockets) -> io::Result<Acceptor> {
        let mut listeners = listeners.sockets;
        let token = sockets.tokens(1);
        for listener in &mut listeners {
            sockets.poll.registry().register(listener, token, Interest::READABLE)?;
        }
        Ok(Acceptor {
            listeners: listeners.into_iter().map(CloseOnFork::new).collect(),
            token,
            unknown: BTreeMap::new(),
            promising: BTreeMap::new(),
            next_batch: None,
            short_since: None,
        })
    }

    /// Serves the socket of `token`, if it is the acceptor's.
    pub(super) fn ready(&mut self, token: Token, keys: Keys, now: Instant) -> Option<Arrival> {
        if token == self.token {
            self.next_batch = Some(now);
        }
        let mut caller = self.unknown.remove(&token).or_else(|| self.promising.remove(&token))?;
        match caller.advance(keys) {
            Ok(Some(peer)) => Some(Arrival::Proved { to: caller.handshake.addressee()?, stream: caller.stream, peer }),
            Ok(None) => {
                self.keep(token, caller);
                None
            }
            Err(_) => {
                if tracing::enabled!(tracing::Level::DEBUG) {
                    let from = caller.stream.peer_addr().ok();
                    event_loop::log(move || tracing::debug!(?from, "a caller did not prove the secret"));
                }
                Some(Arrival::LockedOut { peer: caller.handshake.locked_out?, to: caller.handshake.addressee()? })
            }
        }
    }

    pub(super) fn tick(&mut self, sockets: &mut Sockets, now: Instant) {
        for callers in [&mut self.unknown, &mut self.promising] {
            while let Some(oldest) = callers.first_entry().filter(|oldest| oldest.get().expiry <= now) {
                oldest.remove();
            }
        }
        if self.next_batch.take_if(|time| *time <= now).is_some() {
            let mut is_short = false;
            for index in 0..self.listeners.len() {
                is_short |= self.accept_batch(index, sockets, now);
            }
            self.short_since = is_short.then(|| self.short_since.unwrap_or(now));
        }
    }

    /// Whether it is time to report that callers are waiting for a descriptor.
    pub(super) fn take_shortage(&mut self, now: Instant) -> bool {
        self.short_since.take_if(|since| now >= *since + SHORTAGE_INTERVAL).is_some()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let oldest = [&self.unknown, &self.promising].into_iter().filter_map(|callers| callers.values().next());
        oldest.map(|caller| caller.expiry).chain(self.next_batch).min()
    }

    /// Returns whether a caller is left waiting for want of a descriptor.
    fn accept_batch(&mut self, index: usize, sockets: &mut Sockets, now: Instant) -> bool {
        for _ in 0..BATCH {
            match self.listeners[index].accept() {
                Ok((stream, _)) => _ = self.begin_handshake(stream, sockets, now),
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // With no descriptor to give, it fails whether or not anybody calls.
                Err(error) if error.kind() == ErrorKind::WouldBlock || !has_caller(&self.listeners[index]) => {
                    return false;
                }
                // A stranger can give one back.
                Err(_) if self.unknown.pop_first().is_some() => {}
                Err(error) => {
                    self.next_batch = Some(now + PAUSE);
                    let is_short = descriptors::is_shortage(&error);
                    if self.short_since.is_none() {
                        event_loop::log(move || tracing::warn!(%error, "cannot accept a connection"));
                    }
                    return is_short;
                }
            }
        }
        self.next_batch = Some(now);
        false
    }

    fn begin_handshake(&mut self, mut stream: TcpStream, sockets: &mut Sockets, now: Instant) -> io::Result<()> {
        let token = sockets.tokens(1);
        sockets.poll.registry().register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let handshake = Handshake::accept(WIRE_VERSION, random()?);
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

fn has_caller(listener: &TcpListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        // A child that is about to `exec` has copies of these, which would keep the port taken and callers waiting.
        for listener in &self.listeners {
            _ = SockRef::from(&**listener).shutdown(Shutdown::Both);
        }
    }
}
