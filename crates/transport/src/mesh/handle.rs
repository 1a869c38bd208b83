// SPDX-License-Identifier: Apache-2.0
//! A rank's place among the others.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, process};

use crossbeam::channel::{Receiver, Sender, unbounded};

use super::local::Household;
use super::mailbox::{Mailbox, Series};
use super::service::{Command, Remote, Service};
use super::streams::Streams;
use crate::base::event_loop::Waker;
use crate::base::{Abort, Deadline, Error, MAX_MESSAGE, Result, Secret, lock};
use crate::bootstrap::{Joined, Joining, MeshOptions};
use crate::membership::{Gather, News, ProcessWatcher};
use crate::socket::StreamQueue;
use crate::wire::{Contact, Message};

/// A rank's control connections.
///
/// Its blocking calls end on the abort flag, at their timeout, or when a rank that they need has gone.
/// Each channel has its own order of messages, and of all-gathers and barriers.
pub struct Mesh {
    rank: usize,
    size: usize,
    secret: Secret,
    /// Where this rank listens.
    pub(super) contact: Contact,
    pub(super) mailbox: Arc<Mailbox>,
    news: Receiver<News>,
    streams: Arc<StreamQueue>,
    watcher: ProcessWatcher,
    pub(super) carrier: Carrier,
}

pub(super) enum Carrier {
    Sockets {
        service: Remote,
        thread: Mutex<Option<JoinHandle<()>>>,
        /// The process that has the thread.
        process: u32,
    },
    /// `news` carries nothing. It keeps the receivers connected until the mesh is closed.
    Memory { household: Arc<Household>, news: Mutex<Option<Sender<News>>> },
}

impl Mesh {
    /// Blocks until all ranks have come and linked up.
    pub fn join(joining: Joining) -> Result<Mesh> {
        let joined = joining.run(joining.locator()?, Deadline::after(joining.options.timeout), |_, _| Ok(()))?;
        Mesh::start(joined, joining.options)
    }

    pub(super) fn start(joined: Joined, options: MeshOptions) -> Result<Mesh> {
        let (rank, size, contact) = joined.client.identity();
        tracing::debug!(rank, size, addresses = ?contact.addresses, port = contact.port, "met the other ranks");
        let (secret, streams) = (joined.secret, joined.endpoint.streams.clone());
        let mailbox = Arc::new(Mailbox::new(options.abort));
        let (sender, news) = unbounded();
        let (contacts, processes) = joined.client.directory()?;
        let watcher = ProcessWatcher::new(rank, processes);
        let (service, thread) =
            Service::start(joined, (contacts, watcher.clone()), options.heartbeat, mailbox.clone(), sender)?;
        let carrier = Carrier::Sockets { service, thread: Mutex::new(Some(thread)), process: process::id() };
        Ok(Mesh { rank, size, secret, contact, mailbox, news, streams, watcher, carrier })
    }

    /// A mesh for each of `aborts`, within this process. They have host messages, but no sockets,
    /// threads, news or streams.
    pub fn local(aborts: Vec<Abort>) -> Vec<Mesh> {
        let household = Arc::new(Household::new(aborts.into_iter().map(|it| Arc::new(Mailbox::new(it))).collect()));
        // Only a branch uses the secret, and where the system has no randomness, that fails.
        let (size, secret) = (household.mailboxes.len(), Secret::random().unwrap_or_else(|_| Secret::derive(&[])));
        let mesh = |(rank, mailbox)| {
            let (sender, news) = unbounded();
            let carrier = Carrier::Memory { household: household.clone(), news: Mutex::new(Some(sender)) };
            let contact = Contact { port: 0, addresses: vec![Ipv4Addr::LOCALHOST.into()] };
            Mesh {
                rank,
                size,
                secret,
                contact,
                mailbox,
                news,
                streams: Arc::default(),
                watcher: ProcessWatcher::default(),
                carrier,
            }
        };
        household.mailboxes.iter().cloned().enumerate().map(mesh).collect()
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks joined.
    pub fn size(&self) -> usize {
        self.size
    }

    /// What all ranks have proved that they know.
    pub fn secret(&self) -> Secret {
        self.secret
    }

    /// Whether this rank's kernel shows that the process of `rank` has ended, and closed its files. That can come some
    /// time after its loss. It is never so for a rank in this process, or under another kernel or pid namespace.
    pub fn has_ended(&self, rank: usize) -> bool {
        self.watcher.has_ended(rank)
    }

    /// Queues a message. It waits only while 64 MiB are queued already.
    pub fn send(&self, channel: u8, peer: usize, bytes: &[u8], timeout: Duration) -> Result<()> {
        self.check_peer(peer)?;
        check_length(bytes)?;
        let message = Message::User { channel, bytes: bytes.to_vec() };
        let reserved = if self.service().is_some() && peer != self.rank { message.weight() } else { 0 };
        self.mailbox.reserve(peer, reserved, Deadline::after(timeout))?;
        self.post(peer, message, reserved);
        Ok(())
    }

    /// The next message from `peer`, even if it has left since.
    pub fn recv(&self, channel: u8, peer: usize, timeout: Duration) -> Result<Vec<u8>> {
        self.check_peer(peer)?;
        self.mailbox.take_message(channel, peer, Deadline::after(timeout))
    }

    /// Every rank's bytes, in rank order. They may differ in length.
    pub fn all_gather(&self, channel: u8, bytes: &[u8], timeout: Duration) -> Result<Vec<Vec<u8>>> {
        check_length(bytes)?;
        Ok(self.gather(channel, Some(bytes), timeout)?.parts()?.into_iter().map(<[u8]>::to_vec).collect())
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self, channel: u8, timeout: Duration) -> Result<()> {
        self.gather(channel, None, timeout).map(drop)
    }

    /// Tells all other ranks, without blocking. Every rank keeps every announcement, so make few. One of
    /// more than [`MAX_MESSAGE`] bytes is logged as an error and not sent.
    pub fn announce(&self, bytes: Vec<u8>) {
        match (check_length(&bytes), self.service()) {
            (Err(error), _) => tracing::error!(%error, "an announcement was not sent"),
            (Ok(()), Some(service)) => _ = service.send(Command::Announce(bytes)),
            (Ok(()), None) => {}
        }
    }

    /// Tells `peer` alone, without blocking. It arrives as [`News::Told`], unless the peer has gone or the
    /// mesh is local.
    pub fn tell(&self, peer: usize, bytes: Vec<u8>) {
        match (self.check_peer(peer).and(check_length(&bytes)), self.service()) {
            (Err(error), _) => tracing::error!(%error, "a rank was not told"),
            (Ok(()), Some(service)) => {
                _ = service.send(Command::Post { peer, message: Message::Told(bytes), reserved: 0 })
            }
            (Ok(()), None) => {}
        }
    }

    /// All news of other ranks since the start. It is disconnected once the mesh is closed.
    pub fn news(&self) -> Receiver<News> {
        self.news.clone()
    }

    /// Has `waker` woken now, whenever news is queued, and once the mesh has closed. It replaces any earlier one.
    pub fn wake_on_news(&self, waker: Waker) {
        self.mailbox.set_news_reader(waker);
    }

    /// Whether all ranks are known to be in this process.
    pub fn is_local(&self) -> bool {
        self.service().is_none()
    }

    /// The data plane's streams. `wake` runs after each event is queued, and must not block. Only the
    /// first call's is used.
    pub fn streams(&self, wake: Box<dyn Fn() + Send + Sync>) -> Streams {
        self.streams.set_wake(wake);
        Streams { queue: self.streams.clone(), service: self.service().cloned() }
    }

    /// Says goodbye and closes all connections. A peer that has stopped delays this by a second, or five
    /// if it has messages to take. Peers see `reason` in their news and errors. Later calls do nothing,
    /// and neither does one in a forked child.
    pub fn close(&self, reason: &str) {
        if let Carrier::Sockets { thread, process, .. } = &self.carrier
            && *process != process::id()
        {
            // A child has no such thread, and may have been forked while any lock was held.
            return mem::forget(thread.try_lock().ok().and_then(|mut thread| thread.take()));
        }
        self.mailbox.close();
        match &self.carrier {
            Carrier::Sockets { service, thread, .. } => {
                service.send(Command::Leave(reason.into()));
                let mut thread = lock(thread);
                // A `wake` that drops the mesh runs on that very thread.
                if let Some(thread) = thread.take_if(|thread| thread.thread().id() != thread::current().id()) {
                    _ = thread.join();
                }
            }
            Carrier::Memory { household, news } => {
                lock(news).take();
                self.mailbox.wake_news_reader();
                household.depart(self.rank, reason);
            }
        }
    }

    fn gather(&self, channel: u8, part: Option<&[u8]>, timeout: Duration) -> Result<Gather> {
        let deadline = Deadline::after(timeout);
        let turn = self.mailbox.begin_call(Series::Gathers(channel), deadline)?;
        let mut gather = Gather::new(self.rank, self.size, part);
        let send = |gather: &mut Gather| {
            while let Some((peer, piece)) = gather.poll_piece() {
                self.post(peer, Message::Piece { channel, call: turn.call, piece }, 0);
            }
        };
        send(&mut gather);
        while let Some(peer) = gather.awaited() {
            let outcome = turn.take_piece(peer, deadline).and_then(|piece| gather.handle(piece));
            let outcome = outcome.map_err(|error| gather.abandon(error));
            send(&mut gather);
            outcome?;
        }
        Ok(gather)
    }

    pub(super) fn post(&self, peer: usize, message: Message, reserved: usize) {
        match &self.carrier {
            _ if peer == self.rank => self.mailbox.deliver(peer, message),
            Carrier::Sockets { service, .. } => _ = service.send(Command::Post { peer, message, reserved }),
            Carrier::Memory { household, .. } => household.mailboxes[peer].deliver(self.rank, message),
        }
    }

    pub(super) fn service(&self) -> Option<&Remote> {
        match &self.carrier {
            Carrier::Sockets { service, .. } => Some(service),
            Carrier::Memory { .. } => None,
        }
    }

    pub(super) fn check_peer(&self, peer: usize) -> Result<()> {
        if peer >= self.size {
            return Err(Error::Invalid(format!("rank {peer} is out of range for {} ranks", self.size)));
        }
        Ok(())
    }
}

impl Drop for Mesh {
    fn drop(&mut self) {
        self.close("it left");
    }
}

impl std::fmt::Debug for Mesh {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mesh").field("rank", &self.rank).field("size", &self.size).finish_non_exhaustive()
    }
}

fn check_length(bytes: &[u8]) -> Result<()> {
    match bytes.len() {
        ..=MAX_MESSAGE => Ok(()),
        length => Err(Error::Invalid(format!("a host message has at most {MAX_MESSAGE} bytes, not {length}"))),
    }
}
