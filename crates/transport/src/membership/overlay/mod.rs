// SPDX-License-Identifier: Apache-2.0
//! The links that ranks keep, and the news that floods them.
//!
//! A rank that leaves goes on repairing the ring until one that stays has noted its goodbye. So news is never
//! lost with its bearers, however many leave at once.

mod claims;
mod frames;
mod pings;
mod ring;
mod watch;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::agreement::{Agreement, Consensus, Output};
use super::election::{Campaign, Voter};
use super::event_log::{EventLog, News};
use super::links::{End, Links};
use crate::base::Result;
use crate::socket::{Action, Event, HeartbeatTimeout, Link};
use crate::wire::{Item, Message, clip};

/// How long a rank that leaves waits for its goodbye to be noted, and one that resigns for links for its messages.
const PARTING: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(crate) enum Delivery {
    News(News),
    Message {
        from: usize,
        message: Message,
    },
    Resigned {
        rank: usize,
        reason: String,
    },
    /// The rank has gone or resigned, and all its messages have been delivered.
    Drained {
        rank: usize,
        reason: String,
    },
    /// How this rank's call to agree, counting from 1, has ended.
    Agreed {
        call: u64,
        outcome: Result<Agreement>,
    },
    /// How this rank's claim has ended.
    ClaimEnded {
        number: u64,
        outcome: Result<()>,
    },
    /// The answer to `ask`. Unless it is `by_root`, a better one may follow.
    Awaited {
        ranks: Vec<usize>,
        by_root: bool,
    },
}

/// A rank that is lost unless something else is heard in time.
struct Suspect {
    due: Instant,
    reason: String,
    has_hung_up: bool,
}

#[derive(Clone, Copy)]
struct Leaving {
    noted: bool,
    until: Instant,
}

pub(crate) struct Overlay {
    rank: usize,
    size: usize,
    /// Whether the start-up is over.
    has_begun: bool,
    heartbeat: Option<HeartbeatTimeout>,
    /// Whether a silent rank is waited for while its host answers.
    pub(crate) allows_pauses: bool,
    /// When this process last said that it has no descriptor for a caller.
    short_at: Option<Instant>,
    /// The ranks that have answered a ping, and whether each is out of descriptors.
    pongs: BTreeMap<usize, bool>,
    /// When this rank last woke from a pause of more than the heartbeat timeout.
    woke: Option<Instant>,
    resigning: Option<(Arc<str>, Instant)>,
    leaving: Option<Leaving>,
    links: Links,
    log: EventLog,
    consensus: Consensus,
    voter: Voter,
    campaign: Option<Campaign>,
    /// Whether this rank is in the job by another mesh too.
    pub(crate) lives_on: bool,
    /// Until when a process watcher may still report on the latest loss.
    proofs_due: Option<Instant>,
    /// The next rank ahead that is not given up. It is this rank when no other is left.
    successor: usize,
    suspects: BTreeMap<usize, Suspect>,
    /// Whether some rank has been given up that may be running, so that this one may have been too.
    is_split: bool,
    /// Ranks that are out but may have messages on the way, and when their links are cut.
    draining: BTreeMap<usize, Option<Instant>>,
    deliveries: VecDeque<Delivery>,
}

impl Overlay {
    pub(crate) fn new(rank: usize, size: usize) -> Overlay {
        Overlay {
            rank,
            size,
            has_begun: false,
            heartbeat: None,
            allows_pauses: false,
            short_at: None,
            pongs: BTreeMap::new(),
            woke: None,
            resigning: None,
            leaving: None,
            links: Links::default(),
            log: EventLog::default(),
            consensus: Consensus::new(rank, size),
            voter: Voter::default(),
            campaign: None,
            lives_on: false,
            proofs_due: None,
            successor: (rank + 1) % size,
            suspects: BTreeMap::new(),
            is_split: false,
            draining: BTreeMap::new(),
            deliveries: VecDeque::new(),
        }
    }

    /// Ends the start-up, and begins the heartbeats.
    pub(crate) fn begin(&mut self, heartbeat: Option<HeartbeatTimeout>, now: Instant) {
        self.has_begun = true;
        self.heartbeat = heartbeat;
        self.links.last_contact = Some(now);
        for end in self.links.ends.values_mut() {
            end.since = now;
        }
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn reach(&mut self, peer: usize) {
        self.links.reach(peer);
    }

    /// Sends a message straight to `peer`, making a link if there is none.
    pub(crate) fn post(&mut self, peer: usize, message: Message) {
        if peer == self.rank {
            self.deliver(peer, message);
        } else if !self.has_parted_from(peer) {
            self.links.post(peer, message);
        }
    }

    pub(crate) fn announce(&mut self, bytes: Vec<u8>, now: Instant) {
        let number = self.log.announced(self.rank);
        self.spread(Item::Announced { rank: self.rank, number, bytes: bytes.into() }, None, now);
    }

    pub(crate) fn agree(&mut self, value: u64, now: Instant) {
        self.consensus.call(value);
        self.settle(now);
    }

    /// Finds out whom the agreement waits for.
    pub(crate) fn ask(&mut self, now: Instant) {
        self.consensus.ask(&self.log);
        self.settle(now);
    }

    pub(crate) fn resign(&mut self, reason: &str, now: Instant) {
        self.resigning.get_or_insert((clip(reason).into(), now + PARTING));
        self.settle(now);
    }

    /// Says goodbye. Messages that still wait for a link are overtaken by it, and are not read.
    pub(crate) fn leave(&mut self, reason: &str, now: Instant) {
        self.leaving.get_or_insert(Leaving { noted: false, until: now + PARTING });
        self.spread(Item::Left { rank: self.rank, reason: clip(reason).into(), lives_on: self.lives_on }, None, now);
    }

    /// Whether this rank may now close its sockets.
    pub(crate) fn has_left(&self, now: Instant) -> bool {
        let Some(Leaving { noted, until }) = self.leaving else { return false };
        let all_told = self.links.live().all(|(_, end)| self.log.has_gone(end.peer));
        now >= until || self.is_expelled() || (all_told && (noted || self.successor == self.rank))
    }

    /// The links that lose nothing by being reset.
    pub(crate) fn spent_links(&self) -> impl Iterator<Item = Link> {
        let spent = self.links.ends.iter().filter(|(_, end)| self.is_expelled() || self.log.has_gone(end.peer));
        spent.map(|(&link, _)| link)
    }

    /// The weight of the messages that wait for a link.
    pub(crate) fn backlog(&self) -> usize {
        self.links.backlog()
    }

    pub(crate) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Linked { link, peer, version, dialed, is_local, liveness } => {
                self.linked(link, End::new(peer, is_local, liveness, now), version, dialed.is_some())
            }
            Event::Frame { link, frame } => self.received(link, frame, now),
            Event::Closed { link, reason, hung_up } => self.closed(link, &reason, hung_up, now),
            Event::Unreachable { peer, reason, refused } => self.unreachable(peer, &reason, refused, now),
            Event::HostAnswers { peer } => self.hear_host(peer),
            Event::OutOfDescriptors { has_dial_failed: true } => self.lose_for_shortage(self.rank, now),
            Event::OutOfDescriptors { has_dial_failed: false } => self.short_at = Some(now),
            Event::Tick => self.tick(now),
            Event::Paused(pause) => self.resume(pause, now),
            Event::LockedOut { .. } => {}
        }
        self.settle(now);
    }

    /// All that had come by `now` must have been handled.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.leaving.is_none() && self.poll_timeout().is_some_and(|due| now >= due) {
            self.expire_suspects(now);
            self.proofs_due.take_if(|due| now >= *due);
            self.settle(now);
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        if let Some(leaving) = &self.leaving {
            return Some(leaving.until);
        }
        let resignation = self.resigning.as_ref().map(|(_, until)| *until);
        let claim = self.campaign.as_ref().and_then(|campaign| campaign.deadline);
        let suspects = self.suspects.values().map(|suspect| suspect.due);
        self.draining.values().copied().chain([resignation, claim, self.proofs_due]).flatten().chain(suspects).min()
    }

    /// Whether it needs ticks even while no link is in doubt.
    pub(crate) fn wants_ticks(&self) -> bool {
        !self.links.dialing.is_empty() || !self.suspects.is_empty()
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.links.actions.pop_front()
    }

    pub(crate) fn poll_delivery(&mut self) -> Option<Delivery> {
        self.deliveries.pop_front()
    }

    fn deliver(&mut self, from: usize, message: Message) {
        self.deliveries.push_back(match message {
            Message::Told(bytes) => Delivery::News(News::Told { rank: from, bytes }),
            message => Delivery::Message { from, message },
        });
    }

    /// Whether `peer` has left or is lost, or this rank is.
    pub(crate) fn has_parted_from(&self, peer: usize) -> bool {
        self.log.has_gone(peer) || self.is_expelled()
    }

    fn is_expelled(&self) -> bool {
        self.log.is_lost(self.rank)
    }

    /// Takes the steps that any change may have made possible.
    fn settle(&mut self, now: Instant) {
        if let Some((reason, _)) = self.resigning.take_if(|(_, until)| now >= *until || self.links.backlog() == 0) {
            self.spread(Item::Resigned { rank: self.rank, reason, lives_on: self.lives_on }, None, now);
        }
        if self.is_expelled() {
            return;
        }
        self.drain(now);
        self.repair_ring();
        self.judge_claim(now);
        loop {
            self.consensus.review(&self.log, self.proofs_due.is_some());
            match self.consensus.outputs.pop_front() {
                Some(Output::Post(peer, message)) => self.post(peer, message),
                Some(Output::Spread(item)) => self.spread(item, None, now),
                Some(Output::Awaited { ranks, by_root }) => {
                    self.deliveries.push_back(Delivery::Awaited { ranks, by_root })
                }
                None => return,
            }
        }
    }
}
