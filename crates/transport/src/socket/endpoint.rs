// SPDX-License-Identifier: Apache-2.0
//! All the sockets of a rank or a root, as [`Event`]s.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

use mio::net::TcpStream;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};

use super::acceptor::{ACCEPTOR, Acceptor};
use super::connection::{Connection, Ending};
use super::dial::{Dial, DialRequest};
use super::event::{Action, Event, Link, Route};
use super::listeners::Listeners;
use super::pending::reset_on_close;
use super::streams::{StreamEvent, StreamQueue};
use super::tokens::Context;
use crate::base::{Error, Process, Result, Secret};
use crate::wire::{ADMITTED, Frame, Identity, Keyring, Purpose, ROOT, Refusal};

const WAKER: Token = Token(0);

pub(crate) struct Endpoint {
    context: Context,
    size: usize,
    /// This process, unless this is a root.
    process: Option<Process>,
    acceptor: Acceptor,
    /// By their first tokens.
    dials: BTreeMap<Token, Dial>,
    /// The token after a connection's is for its peer's process.
    connections: HashMap<Link, Connection>,
    /// Connections with frames to write, and sockets with more to read.
    unflushed: Vec<Link>,
    unfinished: Vec<Token>,
    readiness: Events,
    buffer: Box<[u8]>,
    events: VecDeque<Event>,
    pub(crate) waker: Arc<Waker>,
    pub(crate) streams: Arc<StreamQueue>,
}

impl Endpoint {
    /// For `rank`, which takes streams from ranks below `size`.
    pub(crate) fn new(listeners: Listeners, keyring: Keyring, rank: usize, size: usize) -> Result<Endpoint> {
        let open = || {
            let context = Context { poll: Poll::new()?, keyring, rank, next_token: ACCEPTOR.0 + 1 };
            io::Result::Ok(Endpoint {
                waker: Arc::new(Waker::new(context.poll.registry(), WAKER)?),
                acceptor: Acceptor::new(listeners, &context)?,
                context,
                size,
                process: (rank != ROOT).then(Process::this).flatten(),
                dials: BTreeMap::new(),
                connections: HashMap::new(),
                unflushed: Vec::new(),
                unfinished: Vec::new(),
                readiness: Events::with_capacity(256),
                buffer: vec![0; 32 << 10].into(),
                events: VecDeque::new(),
                streams: Arc::default(),
            })
        };
        open().map_err(Error::cannot("watch sockets"))
    }

    /// Keeps only the job's secret.
    pub(crate) fn settle_secret(&mut self, has_one_id: bool) {
        let Keyring { own_id, secret, .. } = self.context.keyring;
        self.context.keyring = own_id.filter(|_| has_one_id).unwrap_or(secret).into();
    }

    pub(crate) fn secret(&self) -> Secret {
        self.context.keyring.secret
    }

    /// Why a listener of quoit's has refused a dial that is under way, with every secret that this end has.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let secrets = 1 + usize::from(self.context.keyring.own_id.is_some());
        self.dials.values().filter_map(|dial| dial.refusal(secrets)).max()
    }

    pub(crate) fn dial(&mut self, call: DialRequest) {
        let token = self.context.tokens(call.candidates.len());
        self.dials.insert(token, Dial::new(call, token, Instant::now()));
    }

    pub(crate) fn stop_dialing_root(&mut self) {
        self.dials.retain(|_, dial| dial.peer != ROOT);
    }

    /// What has come of the dials under way.
    pub(crate) fn dial_reports(&self) -> impl Iterator<Item = String> {
        self.dials.values().map(Dial::report)
    }

    pub(crate) fn perform(&mut self, action: Action, call: impl FnOnce(usize) -> Option<DialRequest>) {
        match action {
            Action::Dial(peer) => call(peer).into_iter().for_each(|call| self.dial(call)),
            Action::Send(link, frame) => self.send(link, &frame),
            Action::Close(link) => self.close(link),
            Action::Retire(link) => _ = self.connections.get_mut(&link).map(Connection::retire),
        }
    }

    /// Queues a frame for the next flush or turn.
    pub(crate) fn send(&mut self, link: Link, frame: &Frame) {
        if let Some(connection) = self.connections.get_mut(&link) {
            if connection.unsent() == 0 {
                self.unflushed.push(link);
            }
            connection.queue(frame);
        }
    }

    pub(crate) fn close(&mut self, link: Link) {
        if let Some(connection) = self.connections.remove(&link) {
            // This resets it even if a forked child has the socket too, but not every system allows it.
            _ = rustix::net::connect_unspec(&connection.stream);
            _ = reset_on_close(&connection.stream, true);
        }
    }

    pub(crate) fn flush(&mut self) {
        for link in self.unflushed.drain(..) {
            self.connections.get_mut(&link).map(Connection::flush);
        }
    }

    /// The bytes that the kernel has not yet taken.
    pub(crate) fn unsent(&self) -> usize {
        self.connections.values().map(Connection::unsent).sum()
    }

    pub(crate) fn has_delivered(&self) -> bool {
        self.connections.values().all(Connection::has_delivered)
    }

    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Waits until something happens, the waker is used or `until` comes, and serves the sockets.
    pub(crate) fn turn(&mut self, until: Option<Instant>) -> Result<()> {
        self.flush();
        let now = Instant::now();
        let timers =
            self.dials.values().filter_map(Dial::poll_timeout).chain(self.acceptor.poll_timeout()).chain(until);
        let wake = if self.unfinished.is_empty() { timers.min() } else { Some(now) };
        match self.context.poll.poll(&mut self.readiness, wake.map(|time| time.saturating_duration_since(now))) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(Error::cannot("watch sockets")(error)),
            _ => {}
        }
        let now = Instant::now();
        let mut ready = mem::take(&mut self.unfinished);
        ready.extend(self.readiness.iter().map(|event| event.token()));
        ready.sort_unstable();
        ready.dedup();
        ready.into_iter().for_each(|token| self.serve(token, now));
        self.events.extend(self.acceptor.locked_out.drain(..).map(|peer| Event::LockedOut { peer }));
        self.acceptor.tick(&mut self.context, now);
        self.dials.retain(|_, dial| {
            dial.tick(&self.context, now);
            let (peer, failed) = (dial.peer, dial.has_failed(now));
            match dial.purpose {
                Purpose::Control if failed => self.events.push_back(Event::Unreachable {
                    peer,
                    reason: dial.report(),
                    refused: dial.was_refused(),
                }),
                Purpose::Stream if failed => self.streams.push(StreamEvent::Failed { peer, reason: dial.report() }),
                _ => {}
            }
            !failed
        });
        Ok(())
    }

    fn serve(&mut self, token: Token, now: Instant) {
        if self.connections.contains_key(&Link(token.0)) {
            self.exchange(Link(token.0));
        } else if let Some(connection) = self.connections.get_mut(&Link(token.0.wrapping_sub(1))) {
            connection.is_orphaned = true;
            self.exchange(Link(token.0 - 1));
        } else if let Some((stream, peer)) = self.acceptor.ready(token, now) {
            // If this fails the dialer is not admitted, and tries again.
            _ = self.admit(stream, peer);
        } else if let Some((&first, dial)) = self.dials.range_mut(..=token).next_back()
            && let Some((stream, peer)) = dial.ready(token, now)
        {
            self.dials.remove(&first);
            if let Err(error) = self.take_up(stream, peer) {
                let reason = error.to_string();
                match peer.purpose {
                    Purpose::Control => {
                        self.events.push_back(Event::Unreachable { peer: peer.rank, reason, refused: false })
                    }
                    Purpose::Stream => self.streams.push(StreamEvent::Failed { peer: peer.rank, reason }),
                }
            }
        }
    }

    fn exchange(&mut self, link: Link) {
        let Some(connection) = self.connections.get_mut(&link) else { return };
        connection.flush();
        let mut theirs = None;
        let outcome = connection.read(&mut self.buffer, |frame| match frame {
            Frame::Process(process) => theirs = Some(process),
            frame => self.events.push_back(Event::Frame { link, frame }),
        });
        if let Some(process) = theirs.and_then(|theirs| self.process.as_ref()?.watch(&theirs)) {
            // If this fails, heartbeats remain.
            let source = &mut SourceFd(&process.as_raw_fd());
            _ = self.context.poll.registry().register(source, Token(link.0 + 1), Interest::READABLE);
            connection.process = Some(process);
        }
        let (reason, hung_up) = match outcome {
            Ok(more) => return self.unfinished.extend(more.then_some(Token(link.0))),
            Err(Ending::HungUp) => ("its connection closed".into(), true),
            Err(Ending::Broken(reason)) => (reason, false),
        };
        self.close(link);
        self.events.push_back(Event::Closed { link, reason, hung_up });
    }

    fn admit(&mut self, mut stream: TcpStream, peer: Identity) -> io::Result<()> {
        match peer.purpose {
            Purpose::Control => {
                stream.write_all(&ADMITTED)?;
                self.link(stream, peer, None)
            }
            Purpose::Stream if peer.rank < self.size => {
                self.context.poll.registry().deregister(&mut stream)?;
                self.streams.admit(peer.rank, stream.into())
            }
            Purpose::Stream => Ok(()),
        }
    }

    fn take_up(&mut self, mut stream: TcpStream, peer: Identity) -> io::Result<()> {
        if peer.purpose == Purpose::Stream {
            self.context.poll.registry().deregister(&mut stream)?;
            self.streams.push(StreamEvent::Opened { peer: peer.rank, stream: stream.into() });
            return Ok(());
        }
        let local = stream.local_addr()?.ip();
        // A peer that has already hung up has no address, but what it sent can still be read.
        let remote = stream.peer_addr().map_or(local, |address| address.ip());
        self.link(stream, peer, Some(Route { local, remote }))
    }

    fn link(&mut self, mut stream: TcpStream, peer: Identity, dialed: Option<Route>) -> io::Result<()> {
        let token = self.context.tokens(2);
        self.context.poll.registry().reregister(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        let link = Link(token.0);
        let [local, remote] = [stream.local_addr(), stream.peer_addr()].map(|it| Some(it.ok()?.ip().to_canonical()));
        let is_local = local == remote || remote.is_some_and(|address| address.is_loopback());
        self.connections.insert(link, Connection::new(stream));
        if let Some(process) = self.process.clone().filter(|_| peer.rank != ROOT) {
            self.send(link, &Frame::Process(process));
        }
        self.events.push_back(Event::Linked { link, peer: peer.rank, version: peer.version, dialed, is_local });
        Ok(())
    }
}
