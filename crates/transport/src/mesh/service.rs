// SPDX-License-Identifier: Apache-2.0
//! Runs a rank's overlay on the monitor thread, after the start-up.

use std::iter;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded, unbounded};
use tracing::Level;

use super::mailbox::Mailbox;
use super::stream_watcher::{StreamWatcher, WatchedStream};
use crate::base::event_loop::{self, Context, MONITOR_THREAD, Next, Task, Waker};
use crate::base::{Error, Result};
use crate::membership::{Delivery, News, Overlay, ProcessWatcher};
use crate::socket::{Action, DialRequest, Endpoint};
use crate::wire::{Contact, Message, Purpose, StreamId};

/// How long a rank that leaves waits for its messages to get out, which it does before it says goodbye.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(4);
/// How often it looks meanwhile, since no event says that bytes have been acknowledged.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum Command {
    /// `reserved` is what the mailbox has counted for it.
    Post {
        peer: usize,
        message: Message,
        reserved: usize,
    },
    Announce(Vec<u8>),
    Agree(u64),
    /// Finds out whom the agreement waits for.
    Ask,
    Claim {
        number: u64,
        members: Arc<[usize]>,
        timeout: Option<Duration>,
    },
    SetLivesOn(bool),
    Resign(String),
    OpenStream {
        id: StreamId,
        peer: usize,
        first: Option<IpAddr>,
    },
    WatchStream {
        id: StreamId,
        peer: usize,
        stream: Weak<WatchedStream>,
    },
    Leave(String),
}

/// How callers reach the service.
#[derive(Clone)]
pub(super) struct ServiceHandle {
    commands: Sender<Command>,
    waker: Waker,
    /// Disconnected once the service has ended and closed its links.
    ended: Receiver<()>,
}

impl ServiceHandle {
    /// Returns whether the service is still there.
    pub(super) fn send(&self, command: Command) -> bool {
        let is_there = self.commands.send(command).is_ok();
        self.waker.wake();
        is_there
    }

    pub(super) fn wait_for_end(&self) {
        _ = self.ended.recv();
    }
}

/// A rank whose start-up has ended well.
pub(super) struct Member {
    pub(super) overlay: Overlay,
    pub(super) endpoint: Endpoint,
    /// Every rank's.
    pub(super) contacts: Arc<[Contact]>,
    pub(super) watcher: ProcessWatcher,
    /// What the overlay has delivered already.
    pub(super) early: Vec<Delivery>,
}

pub(super) struct Service {
    overlay: Overlay,
    endpoint: Endpoint,
    contacts: Arc<[Contact]>,
    watcher: ProcessWatcher,
    streams: StreamWatcher,
    commands: Receiver<Command>,
    mailbox: Arc<Mailbox>,
    /// The reason for leaving, until it has been given.
    goodbye: Option<String>,
    leave_by: Option<Instant>,
    /// Dropped after the endpoint.
    _ended: Sender<()>,
}

impl Task for Service {
    fn poll(&mut self, context: &Context) -> Next {
        // Timers go by a time before the sockets were read, so that nobody is judged unheard.
        let looked = Instant::now();
        if self.overlay.poll_timeout().is_some_and(|due| looked >= due) {
            self.endpoint.read_sockets();
        }
        let now = Instant::now();
        for event in self.endpoint.take_events_for(context) {
            self.overlay.handle(event, now);
        }
        self.overlay.handle_timeout(looked);
        let next_examination = self.watcher.report_deaths(&mut self.overlay, now);
        let taken = self.run_commands(now);
        self.streams.check(&mut self.overlay, &self.endpoint, now);
        self.act();
        while let Some(delivery) = self.overlay.poll_delivery() {
            self.deliver(delivery);
        }
        let unsent = self.endpoint.unsent() + self.overlay.backlog();
        self.mailbox.account(taken, unsent);
        let Some(latest) = self.leave_by else {
            let timers = [self.overlay.poll_timeout(), next_examination, self.streams.next_check];
            return timers.into_iter().flatten().min().map_or(Next::WhenWoken, Next::At);
        };
        if let Some(reason) = self.goodbye.take_if(|_| unsent == 0 || now >= latest) {
            self.overlay.leave(&reason, now);
            self.act();
        }
        if self.overlay.has_left(now) {
            self.endpoint.perform(self.overlay.spent_links().map(Action::Close), |_| None);
            if now >= latest || self.endpoint.has_delivered() {
                return Next::Done;
            }
        }
        Next::At(now + POLL_INTERVAL)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.mailbox.close(self.overlay.rank(), "it has closed its connections");
        self.mailbox.end_news();
    }
}

impl Service {
    pub(super) fn start(member: Member, mailbox: Arc<Mailbox>) -> Result<ServiceHandle> {
        let Member { overlay, endpoint, contacts, watcher, early } = member;
        let (sender, commands) = unbounded();
        let (_ended, ended) = bounded(0);
        let service = Service {
            overlay,
            endpoint,
            contacts,
            watcher,
            streams: StreamWatcher::default(),
            commands,
            mailbox,
            goodbye: None,
            leave_by: None,
            _ended,
        };
        for delivery in early {
            service.deliver(delivery);
        }
        let waker = MONITOR_THREAD.spawn(service).map_err(Error::cannot("start a thread"))?;
        Ok(ServiceHandle { commands: sender, waker, ended })
    }

    /// Takes the commands that are there now, and returns what was reserved for them.
    fn run_commands(&mut self, now: Instant) -> usize {
        let mut taken = 0;
        for command in self.commands.try_iter().take(self.commands.len()) {
            match command {
                Command::Post { peer, message, reserved } => {
                    taken += reserved;
                    self.overlay.post(peer, message);
                }
                Command::Announce(bytes) => self.overlay.announce(bytes, now),
                Command::Agree(value) => self.overlay.agree(value, now),
                Command::Ask => self.overlay.ask(now),
                Command::Claim { number, members, timeout } => self.overlay.claim(number, members, timeout, now),
                Command::SetLivesOn(lives_on) => self.overlay.lives_on = lives_on,
                Command::Resign(reason) => self.overlay.resign(&reason, now),
                Command::OpenStream { id, peer, first } => match self.contacts.get(peer) {
                    Some(contact) => {
                        self.endpoint.dial(DialRequest::rank(peer, contact, Purpose::Stream(id), first));
                        self.streams.watch(id, peer, None, now);
                    }
                    None => self.endpoint.streams.fail(id, peer, "no such rank".into(), false),
                },
                Command::WatchStream { id, peer, stream } => self.streams.watch(id, peer, Some(stream), now),
                Command::Leave(_) if self.leave_by.is_some() => {}
                Command::Leave(reason) => {
                    self.goodbye = Some(reason);
                    self.leave_by = Some(now + FLUSH_TIMEOUT);
                }
            }
        }
        taken
    }

    fn act(&mut self) {
        self.endpoint.perform(iter::from_fn(|| self.overlay.poll_action()), |peer| self.contacts.get(peer).cloned());
        self.endpoint.want_ticks(self.overlay.wants_ticks());
    }

    fn deliver(&self, delivery: Delivery) {
        match delivery {
            Delivery::News(news) => {
                log(self.overlay.rank(), &news);
                match &news {
                    News::Left { rank, reason } => self.mailbox.amend(|it| it.depart(*rank, reason, false)),
                    News::Lost { rank, reason } => self.mailbox.amend(|it| it.depart(*rank, reason, true)),
                    News::Expelled { reason } => self.mailbox.end(Error::Expelled(reason.clone())),
                    News::Paused { rank } => self.mailbox.amend(|it| _ = it.paused.insert(*rank)),
                    News::Woke { rank } => self.mailbox.amend(|it| _ = it.paused.remove(rank)),
                    News::Announced { .. } | News::Told { .. } => {}
                }
                self.mailbox.push_news(news);
            }
            Delivery::Resigned { rank, reason } => self.mailbox.amend(|it| it.depart(rank, &reason, false)),
            Delivery::Agreed { call, outcome } => self.mailbox.amend(|it| it.agreed = Some((call, outcome))),
            Delivery::ClaimEnded { number, outcome } => {
                self.mailbox.amend(|it| it.claim_outcome = Some((number, outcome)))
            }
            Delivery::Awaited { ranks, by_root } => self.mailbox.amend(|it| it.awaited = (ranks, by_root)),
            Delivery::Message { from, message } => self.mailbox.deliver(from, message),
            Delivery::Drained { rank, reason } => self.mailbox.mark_drained(rank, reason),
        }
    }
}

fn log(rank: usize, news: &News) {
    match news.clone() {
        News::Left { rank: peer, reason } if tracing::enabled!(Level::DEBUG) => {
            event_loop::log(move || tracing::debug!(rank, peer, reason, "a rank has left"))
        }
        News::Lost { rank: peer, reason } => {
            event_loop::log(move || tracing::warn!(rank, peer, reason, "a rank is lost"))
        }
        News::Paused { rank: peer } => event_loop::log(move || tracing::info!(rank, peer, "a rank is paused")),
        News::Woke { rank: peer } => event_loop::log(move || tracing::info!(rank, peer, "a paused rank runs again")),
        News::Expelled { reason } => {
            event_loop::log(move || tracing::warn!(rank, reason, "the others have put this rank out"))
        }
        _ => {}
    }
}
