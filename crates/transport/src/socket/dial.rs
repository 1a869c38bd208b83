// SPDX-License-Identifier: Apache-2.0
//! Dialing all of a peer's addresses, each a little after the one before. The first to prove the
//! secret and the right rank wins.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use mio::{Interest, Token};
use rustix::io::Errno;

use super::acceptor::SHORTAGE_INTERVAL;
use super::interface::has_family_of;
use super::pending::PendingConnection;
use super::sockets::Sockets;
use crate::base::{WIRE_VERSION, descriptors, random};
use crate::wire::{Contact, Handshake, Identity, Keyring, Purpose, ROOT, Refusal};

/// The head start of each address over the next. A stream's address decides which NIC carries its
/// data, so that choice is given longer.
const STAGGER: Duration = Duration::from_millis(50);
const STREAM_STAGGER: Duration = Duration::from_millis(250);
/// How long a rank is dialed whose host neither answers nor refuses.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before an address is tried again grows with the dial's age, between these.
const RETRY: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(250));

/// Whom to dial, and where.
#[derive(Clone)]
pub(crate) struct DialRequest {
    pub(super) peer: usize,
    pub(super) purpose: Purpose,
    /// Whom the hello is addressed to.
    pub(super) to: usize,
    /// The name of a rank's listener.
    pub(super) listener: Option<u64>,
    candidates: Vec<SocketAddr>,
    /// Whether the peer may have yet to start listening, so that no refusal is final.
    persistent: bool,
}

impl DialRequest {
    pub(crate) fn root(candidates: Vec<SocketAddr>, persistent: bool) -> DialRequest {
        DialRequest { peer: ROOT, purpose: Purpose::Control, to: ROOT, listener: None, candidates, persistent }
    }

    /// The address `first` is tried before those of the contact.
    pub(crate) fn rank(peer: usize, contact: &Contact, purpose: Purpose, first: Option<IpAddr>) -> DialRequest {
        DialRequest {
            peer,
            purpose,
            to: contact.endpoint as usize,
            listener: Some(contact.listener),
            candidates: contact.listen.candidates(first),
            persistent: false,
        }
    }
}

enum State {
    Untried,
    Trying(Box<PendingConnection>),
    Resting { until: Instant },
    Refused,
}

struct Candidate {
    address: SocketAddr,
    state: State,
    failure: Option<io::Error>,
    /// How often a listener has refused the hello. One that has two secrets shows them in turn.
    refusals: usize,
    /// The strongest reason that it has given.
    refusal: Option<Refusal>,
}

impl Candidate {
    fn is_connected(&self) -> bool {
        matches!(&self.state, State::Trying(pending) if pending.stream.peer_addr().is_ok())
    }
}

pub(super) struct Dial {
    pub(super) request: DialRequest,
    /// The dialer's rank and secrets.
    rank: usize,
    keyring: Keyring,
    /// Each has the token that follows the one before.
    candidates: Vec<Candidate>,
    pub(super) first_token: Token,
    pub(super) began: Instant,
    /// The same, or when a host last had a connection that its process, which may be paused, had yet to answer.
    heard_host: Instant,
    /// Since when every attempt has failed for want of a descriptor.
    short_since: Option<Instant>,
    next_start: Instant,
}

impl Dial {
    pub(super) fn new(
        request: DialRequest,
        rank: usize,
        keyring: Keyring,
        sockets: &mut Sockets,
        now: Instant,
    ) -> Dial {
        let untried =
            |&address| Candidate { address, state: State::Untried, failure: None, refusals: 0, refusal: None };
        let candidates = request.candidates.iter().map(untried).collect();
        let first_token = sockets.tokens(request.candidates.len());
        Dial {
            request,
            rank,
            keyring,
            candidates,
            first_token,
            began: now,
            heard_host: now,
            short_since: None,
            next_start: now,
        }
    }

    /// Serves the socket of `token`, if it is this dial's. Returns it if it has won.
    pub(super) fn ready(&mut self, token: Token, now: Instant) -> Option<(TcpStream, Identity)> {
        let index = token.0.checked_sub(self.first_token.0)?;
        let state = &mut self.candidates.get_mut(index)?.state;
        let mut pending = match mem::replace(state, State::Untried) {
            State::Trying(pending) => pending,
            idle => {
                *state = idle;
                return None;
            }
        };
        match pending.advance(&|_| None) {
            Ok(Some(peer)) => return Some((pending.stream, peer)),
            Ok(None) => {
                // The proof has gone out, and must go out only once, or the peer would admit two.
                if pending.handshake.is_promising() {
                    let rivals = self.candidates.iter_mut().filter(|it| matches!(it.state, State::Trying(_)));
                    for rival in rivals {
                        rival.state = State::Untried;
                    }
                }
                self.candidates[index].state = State::Trying(pending);
            }
            Err(error) => {
                let candidate = &mut self.candidates[index];
                let refusal = pending.handshake.refusal();
                candidate.refusals += usize::from(refusal.is_some());
                candidate.refusal = candidate.refusal.max(refusal);
                // A rank's listener outlives its mesh, if other meshes have it too.
                let has_closed = refusal.is_some() && self.request.peer != ROOT;
                let closed = || io::Error::new(ErrorKind::ConnectionRefused, "no such rank listens there");
                self.fail(index, if has_closed { closed() } else { error }, now)
            }
        }
        None
    }

    /// Starts and ends the attempts that are due.
    pub(super) fn tick(&mut self, sockets: &Sockets, now: Instant) {
        if self.does_host_answer() {
            self.heard_host = now;
        }
        for index in 0..self.candidates.len() {
            match self.due(&self.candidates[index]) {
                Some(time) if time <= now => {}
                _ => continue,
            }
            let attempt = match self.candidates[index].state {
                State::Trying(_) => Err(io::Error::new(ErrorKind::TimedOut, "no answer")),
                _ => self.connect(index, sockets, now),
            };
            let is_short = attempt.as_ref().is_err_and(descriptors::is_shortage);
            self.short_since = is_short.then(|| self.short_since.unwrap_or(now));
            match attempt {
                Ok(pending) => {
                    if let State::Untried = self.candidates[index].state {
                        self.next_start =
                            now + if self.request.purpose == Purpose::Control { STAGGER } else { STREAM_STAGGER };
                    }
                    self.candidates[index].state = State::Trying(pending.into());
                }
                Err(error) => self.fail(index, error, now),
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.candidates.iter().filter_map(|candidate| self.due(candidate)).chain(self.expiry()).min()
    }

    pub(super) fn has_failed(&self, now: Instant) -> bool {
        self.expiry().is_some_and(|expiry| now >= expiry)
            || self.candidates.iter().all(|candidate| matches!(candidate.state, State::Refused))
    }

    pub(super) fn is_out_of_descriptors(&self, now: Instant) -> bool {
        self.short_since.is_some_and(|since| now >= since + SHORTAGE_INTERVAL)
    }

    /// Whether a kernel has taken the connection, which it does whether or not its process runs.
    pub(super) fn does_host_answer(&self) -> bool {
        self.candidates.iter().any(Candidate::is_connected)
    }

    /// Whether the host at the best address has said that the peer is not there.
    pub(super) fn was_refused(&self) -> bool {
        let failure = self.candidates.first().and_then(|best| best.failure.as_ref());
        failure.is_some_and(|error| matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::InvalidData))
    }

    /// Why a listener of quoit's has refused it, with every secret that this end has.
    pub(super) fn refusal(&self) -> Option<Refusal> {
        let secrets = 1 + usize::from(self.keyring.own_id.is_some());
        self.candidates.iter().filter(|it| it.refusals >= secrets).filter_map(|it| it.refusal).max()
    }

    /// What has come of each address. Of several ports, those that merely refused are left out.
    pub(super) fn report(&self) -> String {
        let first_port = self.candidates.first().map(|candidate| candidate.address.port());
        let lines = self.candidates.iter().filter_map(|Candidate { address, failure, .. }| match failure {
            Some(error) if error.kind() == ErrorKind::ConnectionRefused && Some(address.port()) != first_port => None,
            Some(error) if has_no_way_out(error) && !has_family_of(address.ip()) => {
                Some(format!("{address}: this host has no IPv{} address", if address.is_ipv4() { 4 } else { 6 }))
            }
            Some(error) => Some(format!("{address}: {error}")),
            None => Some(format!("{address}: no answer")),
        });
        lines.collect::<Vec<_>>().join("; ")
    }

    /// The root is dialed until the start-up's own deadline.
    fn expiry(&self) -> Option<Instant> {
        (self.request.peer != ROOT).then(|| self.heard_host + TIMEOUT)
    }

    fn due(&self, candidate: &Candidate) -> Option<Instant> {
        let is_chosen = |it: &Candidate| matches!(&it.state, State::Trying(it) if it.handshake.is_promising());
        match &candidate.state {
            // The peer may have admitted this stream already, and would take its end for a broken connection. So a slow
            // answer is awaited for as long as the dial lasts.
            State::Trying(_) if is_chosen(candidate) && self.request.purpose != Purpose::Control => None,
            State::Trying(pending) => Some(pending.expiry),
            _ if self.candidates.iter().any(is_chosen) => None,
            State::Untried => Some(self.next_start),
            State::Resting { until } => Some(*until),
            State::Refused => None,
        }
    }

    fn connect(&self, index: usize, sockets: &Sockets, now: Instant) -> io::Result<PendingConnection> {
        let mut stream = TcpStream::connect(self.candidates[index].address)?;
        let token = Token(self.first_token.0 + index);
        sockets.poll.registry().register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let me = Identity { rank: self.rank, version: WIRE_VERSION, purpose: self.request.purpose };
        let keyring = self.keyring;
        let nonce = random()?;
        let (secret, nonce) = match keyring.own_id {
            Some(secret) if self.candidates[index].refusals.is_multiple_of(2) => (secret, nonce),
            _ => (keyring.secret, keyring.label.map_or(nonce, |label| label.mark(nonce))),
        };
        let (handshake, hello) = Handshake::dial(secret, me, self.request.to, nonce);
        PendingConnection::new(stream, handshake, hello, now)
    }

    fn fail(&mut self, index: usize, error: io::Error, now: Instant) {
        let until = now + ((now - self.began) / 8).clamp(RETRY.0, RETRY.1);
        let candidate = &mut self.candidates[index];
        // A peer refuses such a stream by hanging up, and would be dialed for ever.
        let is_optional = matches!(self.request.purpose, Purpose::Stream(id) if id.index > 0);
        let tries_again = self.request.persistent || may_pass(&error) && !is_optional;
        candidate.state = if tries_again { State::Resting { until } } else { State::Refused };
        if candidate.failure.replace(error).is_none() {
            self.next_start = now;
        }
    }
}

/// Whether the peer may be there all the same: it is slow or has too many callers, or this host is
/// short of something.
fn may_pass(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut | UnexpectedEof)
        || descriptors::is_shortage(error)
        || matches!(Errno::from_io_error(error), Some(Errno::NOBUFS | Errno::NOMEM))
}

fn has_no_way_out(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NETUNREACH | Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}
