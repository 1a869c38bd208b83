// SPDX-License-Identifier: Apache-2.0
//! The thread that runs a rank's overlay after the start-up.

use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use mio::Waker;

use super::mailbox::Mailbox;
use crate::base::{Error, Result, Thread};
use crate::bootstrap::Joined;
use crate::membership::{Delivery, News, Overlay, ProcessWatcher};
use crate::socket::{DialRequest, Endpoint, StreamEvent};
use crate::wire::{Contact, Message, Purpose};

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
    Open {
        peer: usize,
        first: Option<IpAddr>,
    },
    Leave(String),
}

/// How other threads reach the service.
#[derive(Clone)]
pub(super) struct Remote {
    commands: Sender<Command>,
    waker: Weak<Waker>,
}

impl Remote {
    /// Returns whether the service is still there.
    pub(super) fn send(&self, command: Command) -> bool {
        self.commands.send(command).is_ok() && self.waker.upgrade().is_some_and(|waker| waker.wake().is_ok())
    }
}

pub(super) struct Service {
    overlay: Overlay,
    endpoint: Endpoint,
    contacts: Vec<Contact>,
    watcher: ProcessWatcher,
    commands: Receiver<Command>,
    mailbox: Arc<Mailbox>,
    news: Sender<News>,
    /// The reason for leaving, until it has been given.
    goodbye: Option<String>,
    leave_by: Option<Instant>,
}

impl Service {
    pub(super) fn start(
        Joined { client, endpoint, .. }: Joined,
        (contacts, watcher): (Vec<Contact>, ProcessWatcher),
        heartbeat: Duration,
        mailbox: Arc<Mailbox>,
        news: Sender<News>,
    ) -> Result<(Remote, JoinHandle<()>)> {
        let (sender, commands) = unbounded();
        let remote = Remote { commands: sender, waker: Arc::downgrade(&endpoint.waker) };
        let (overlay, early) = client.into_overlay(heartbeat, Instant::now());
        let mut service =
            Service { overlay, endpoint, contacts, watcher, commands, mailbox, news, goodbye: None, leave_by: None };
        early.into_iter().for_each(|delivery| service.deliver(delivery));
        let thread = Thread::named("quoit-control").spawn(move || {
            if let Err(error) = service.run() {
                tracing::error!(%error, "the control connections have stopped");
            }
            let mailbox = Arc::clone(&service.mailbox);
            mailbox.close();
            drop(service);
            mailbox.wake_news_reader();
        });
        Ok((remote, thread.map_err(Error::cannot("start a thread"))?))
    }

    fn run(&mut self) -> Result<()> {
        // Timers go by when the sockets were last about to be read, so that nobody is judged unheard.
        let mut looked = Instant::now();
        loop {
            let now = Instant::now();
            while let Some(event) = self.endpoint.poll_event() {
                self.overlay.handle(event, now);
            }
            self.overlay.handle_timeout(looked);
            let next_examination = self.watcher.report_deaths(&mut self.overlay, now);
            let taken = self.run_commands(now);
            self.act();
            while let Some(delivery) = self.overlay.poll_delivery() {
                self.deliver(delivery);
            }
            let unsent = self.endpoint.unsent() + self.overlay.backlog();
            self.mailbox.account(taken, unsent);
            let mut until = self.overlay.poll_timeout().into_iter().chain(next_examination).min();
            if let Some(latest) = self.leave_by {
                if let Some(reason) = self.goodbye.take_if(|_| unsent == 0 || now >= latest) {
                    self.overlay.leave(&reason, now);
                    self.act();
                }
                if self.overlay.has_left(now) {
                    self.overlay.spent_links().for_each(|link| self.endpoint.close(link));
                    if now >= latest || self.endpoint.has_delivered() {
                        return Ok(());
                    }
                }
                until = Some(now + POLL_INTERVAL);
            }
            looked = Instant::now();
            self.endpoint.turn(until)?;
        }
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
                Command::Open { peer, first } => match self.contacts.get(peer) {
                    Some(contact) => self.endpoint.dial(call(peer, Purpose::Stream, contact, first)),
                    None => self.endpoint.streams.push(StreamEvent::Failed { peer, reason: "no such rank".into() }),
                },
                Command::Leave(_) if self.leave_by.is_some() => {}
                Command::Leave(reason) => (self.goodbye, self.leave_by) = (Some(reason), Some(now + FLUSH_TIMEOUT)),
            }
        }
        taken
    }

    fn act(&mut self) {
        while let Some(action) = self.overlay.poll_action() {
            self.endpoint.perform(action, |peer| Some(call(peer, Purpose::Control, self.contacts.get(peer)?, None)));
        }
        self.endpoint.flush();
    }

    fn deliver(&self, delivery: Delivery) {
        match delivery {
            Delivery::News(news) => {
                log(self.overlay.rank(), &news);
                match &news {
                    News::Left { rank, reason } => self.mailbox.amend(|it| it.depart(*rank, reason, false)),
                    News::Lost { rank, reason } => self.mailbox.amend(|it| it.depart(*rank, reason, true)),
                    News::Expelled { reason } => self.mailbox.end(Error::Expelled(reason.clone())),
                    News::Announced { .. } | News::Told { .. } => {}
                }
                _ = self.news.send(news);
                self.mailbox.wake_news_reader();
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

fn call(peer: usize, purpose: Purpose, contact: &Contact, first: Option<IpAddr>) -> DialRequest {
    DialRequest { peer, purpose, candidates: contact.candidates(first), persistent: false }
}

fn log(rank: usize, news: &News) {
    match news {
        News::Left { rank: peer, reason } => tracing::debug!(rank, peer, reason, "a rank has left"),
        News::Lost { rank: peer, reason } => tracing::warn!(rank, peer, reason, "a rank is lost"),
        News::Expelled { reason } => tracing::warn!(rank, reason, "the others have put this rank out"),
        News::Announced { .. } | News::Told { .. } => {}
    }
}
