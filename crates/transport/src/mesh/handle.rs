// SPDX-License-Identifier: Apache-2.0
//! A rank's place among the others.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, process};

use crossbeam::channel::{Receiver, unbounded};

use super::mailbox::{CallGuard, Mailbox, Series};
use super::service::{Command, Member, Service, ServiceHandle};
use crate::base::event_loop::{self, MONITOR_THREAD, Waker};
use crate::base::{Abort, Deadline, Error, Interrupt, MAX_MESSAGE, Result, Secret};
use crate::bootstrap::{Joined, Joining, MeshOptions};
use crate::membership::{Gather, News, Overlay, ProcessWatcher, distances};
use crate::socket::{Endpoint, Listen, Medium, StreamQueue};
use crate::wire::{Contact, ListenAddress, Message};

/// A rank's links to the other ranks of one communicator.
///
/// Its blocking calls end on the abort flag, at their timeout, or when a rank that they need has gone.
/// Each channel has its own order of messages, and of all-gathers and barriers.
pub struct Mesh {
    rank: usize,
    size: usize,
    secret: Secret,
    /// Where this rank listens.
    pub(super) address: ListenAddress,
    pub(super) mailbox: Arc<Mailbox>,
    news: Receiver<News>,
    pub(super) streams: Arc<StreamQueue>,
    watcher: ProcessWatcher,
    pub(super) service: ServiceHandle,
    is_local: bool,
    /// The process that runs the service.
    process: u32,
}

impl Mesh {
    /// Blocks until all ranks have come and linked up.
    pub fn join(joining: Joining) -> Result<Mesh> {
        let deadline = Deadline::after(joining.options.timeout);
        let joined = joining.run(joining.locator()?, false, deadline, |_, _| Ok(()))?;
        Mesh::from_start_up(joined, joining.options)
    }

    /// A mesh for each of `aborts`, within this process. They are like any others, but that their links are in memory.
    /// So they have no sockets, heartbeats or streams.
    pub fn local(aborts: Vec<Abort>) -> Result<Vec<Mesh>> {
        let size = aborts.len();
        let keyring = Secret::random().map_err(Error::cannot("make a secret"))?.into();
        let open = |rank| Endpoint::open(rank, size, keyring, Listen::Nowhere, Medium::Memory);
        let endpoints = (0..size).map(open).collect::<Result<Vec<_>>>()?;
        let contacts: Arc<[Contact]> = endpoints.iter().map(|endpoint| endpoint.contact.clone()).collect();
        // All link up before any runs, as they would in a start-up.
        let mut members = Vec::new();
        for (rank, endpoint) in endpoints.into_iter().enumerate() {
            let mut overlay = Overlay::new(rank, size);
            for distance in distances(size) {
                overlay.reach((rank + distance) % size);
            }
            overlay.begin(None, Instant::now());
            endpoint.perform(iter::from_fn(|| overlay.poll_action()), |peer| contacts.get(peer).cloned());
            let watcher = ProcessWatcher::default();
            members.push(Member { overlay, endpoint, contacts: Arc::clone(&contacts), watcher, early: Vec::new() });
        }
        let start = |(member, abort): (Member, Abort)| {
            let address = member.endpoint.contact.listen.clone();
            Mesh::start(member, address, abort)
        };
        members.into_iter().zip(aborts).map(start).collect()
    }

    pub(super) fn from_start_up(Joined { client, endpoint }: Joined, options: MeshOptions) -> Result<Mesh> {
        let (contacts, processes) = client.directory()?;
        let address = client.address().clone();
        let (mut overlay, early) = client.into_overlay(endpoint.medium.heartbeat(), Instant::now());
        overlay.allows_pauses = options.allows_pauses;
        let rank = overlay.rank();
        let size = contacts.len();
        tracing::debug!(rank, size, addresses = ?address.addresses, port = address.port, "met the other ranks");
        let watcher = ProcessWatcher::new(rank, processes);
        Mesh::start(Member { overlay, endpoint, contacts: contacts.into(), watcher, early }, address, options.abort)
    }

    fn start(member: Member, address: ListenAddress, abort: Abort) -> Result<Mesh> {
        let (sender, news) = unbounded();
        let mailbox = Arc::new(Mailbox::new(abort, sender));
        Ok(Mesh {
            rank: member.overlay.rank(),
            size: member.contacts.len(),
            secret: member.endpoint.secret(),
            address,
            news,
            streams: Arc::clone(&member.endpoint.streams),
            watcher: member.watcher.clone(),
            is_local: matches!(member.endpoint.medium, Medium::Memory),
            process: process::id(),
            service: Service::start(member, Arc::clone(&mailbox))?,
            mailbox,
        })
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

    /// Whether the latest news of `rank` is that it is [paused](News::Paused).
    pub fn is_paused(&self, rank: usize) -> bool {
        self.mailbox.look(None, |view| view.paused.contains(&rank)).unwrap_or(false)
    }

    /// Whether no rank has gone or resigned, and this one is not aborted.
    pub fn is_whole(&self) -> bool {
        self.mailbox.look(None, |view| view.departures.is_empty()).unwrap_or(false)
    }

    /// The first rank that went without a goodbye, and why it counts as lost.
    pub fn first_lost(&self) -> Option<(usize, String)> {
        let lost = self.mailbox.look(None, |view| view.departures.iter().find(|it| it.is_lost).cloned());
        lost.ok().flatten().map(|departure| (departure.rank, departure.reason))
    }

    /// The addresses at which this rank listens, best first.
    pub fn addresses(&self) -> &[IpAddr] {
        &self.address.addresses
    }

    /// Queues a message. It waits only while 64 MiB are queued already.
    pub fn send(&self, channel: u8, peer: usize, bytes: &[u8], timeout: Duration) -> Result<()> {
        self.check_peer(peer)?;
        check_length(bytes)?;
        let message = Message::User { channel, bytes: bytes.to_vec() };
        let reserved = if peer != self.rank { message.weight() } else { 0 };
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
        let deadline = Deadline::after(timeout);
        let guard = self.mailbox.begin_call(Series::Gathers(channel), deadline)?;
        self.gather(channel, &guard, Some(bytes), deadline, &Interrupt::default())
    }

    /// The same for a channel on which the caller numbers the all-gathers, with rising numbers. So ranks that have left one
    /// out are still in step.
    pub fn numbered_all_gather(
        &self,
        (channel, number): (u8, u64),
        bytes: &[u8],
        timeout: Duration,
        interrupt: &Interrupt,
    ) -> Result<Vec<Vec<u8>>> {
        check_length(bytes)?;
        let deadline = Deadline::after(timeout);
        let mut guard = self.mailbox.begin_call(Series::Gathers(channel), deadline)?;
        guard.call = number;
        self.gather(channel, &guard, Some(bytes), deadline, interrupt)
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self, channel: u8, timeout: Duration) -> Result<()> {
        let deadline = Deadline::after(timeout);
        let guard = self.mailbox.begin_call(Series::Gathers(channel), deadline)?;
        self.gather(channel, &guard, None, deadline, &Interrupt::default()).map(drop)
    }

    /// Tells all other ranks, without blocking. Every rank keeps every announcement, so make few. One of
    /// more than [`MAX_MESSAGE`] bytes is logged as an error and not sent.
    pub fn announce(&self, bytes: Vec<u8>) {
        match check_length(&bytes) {
            Ok(()) => _ = self.service.send(Command::Announce(bytes)),
            Err(error) => event_loop::log(move || tracing::error!(%error, "an announcement was not sent")),
        }
    }

    /// Tells `peer` alone, without blocking. It arrives as [`News::Told`], unless the peer has gone.
    pub fn tell(&self, peer: usize, bytes: Vec<u8>) {
        match self.check_peer(peer).and(check_length(&bytes)) {
            Ok(()) => _ = self.service.send(Command::Post { peer, message: Message::Told(bytes), reserved: 0 }),
            Err(error) => event_loop::log(move || tracing::error!(%error, "a rank was not told")),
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

    /// Whether all ranks are known to be in this process: the mesh is [local](Mesh::local), or a branch of one that is.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Says goodbye and closes all links. A peer that has stopped delays this by a second, or five
    /// if it has messages to take. Peers see `reason` in their news and errors. Later calls do nothing,
    /// and neither does one in a forked child. On the monitor thread it returns before the links have closed.
    pub fn close(&self, reason: &str) {
        // A child has no service, and may have been forked while any lock was held.
        if self.process != process::id() {
            return;
        }
        self.mailbox.close(self.rank, reason);
        self.service.send(Command::Leave(reason.into()));
        if !MONITOR_THREAD.is_current() {
            self.service.wait_for_end();
        }
    }

    /// With no `part` it is a barrier, and returns none.
    fn gather(
        &self,
        channel: u8,
        guard: &CallGuard,
        part: Option<&[u8]>,
        deadline: Deadline,
        interrupt: &Interrupt,
    ) -> Result<Vec<Vec<u8>>> {
        let mut gather = Gather::new(self.rank, self.size, part);
        let send = |gather: &mut Gather| {
            while let Some((peer, piece)) = gather.poll_piece() {
                self.post(peer, Message::Piece { channel, call: guard.call, piece }, 0);
            }
        };
        send(&mut gather);
        while let Some(peer) = gather.awaited() {
            let outcome = guard.take_piece(peer, deadline, interrupt).and_then(|piece| gather.handle(piece));
            let outcome = outcome.map_err(|error| gather.abandon(error));
            send(&mut gather);
            outcome?;
        }
        let parts = if part.is_some() { gather.parts()? } else { Vec::new() };
        Ok(parts.into_iter().map(<[u8]>::to_vec).collect())
    }

    pub(super) fn post(&self, peer: usize, message: Message, reserved: usize) {
        if peer == self.rank {
            self.mailbox.deliver(peer, message);
        } else {
            self.service.send(Command::Post { peer, message, reserved });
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
