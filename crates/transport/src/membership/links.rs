// SPDX-License-Identifier: Apache-2.0
//! A rank's links to other ranks, and the messages that wait for one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Instant;

use crate::socket::{Action, DOUBT, Link, Liveness};
use crate::wire::{Frame, Item, Message};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// Accepted, but the dialer may yet drop it without a word.
    Offered,
    Open,
    /// The peer has left or is lost, and has been told that this rank knows. It is to hang up first.
    Parted,
}

/// This rank's end of a link.
pub(super) struct End {
    pub(super) peer: usize,
    pub(super) state: State,
    pub(super) is_local: bool,
    /// Whether the peer's resignation has come this way, and with it all its earlier messages.
    pub(super) is_drained: bool,
    /// None if there are no heartbeats, or the link has parted and needs none.
    liveness: Option<Liveness>,
    /// When it was made, or the start-up ended.
    pub(super) since: Instant,
}

impl End {
    pub(super) fn new(peer: usize, is_local: bool, liveness: Option<Liveness>, now: Instant) -> End {
        End { peer, state: State::Offered, is_local, is_drained: false, liveness, since: now }
    }

    /// Ticks since the link was last seen to work both ways.
    pub(super) fn quiet(&self) -> u32 {
        self.liveness.as_ref().map_or(0, Liveness::quiet)
    }

    /// The same, or since the peer's host last answered for it.
    pub(super) fn host_quiet(&self) -> u32 {
        self.liveness.as_ref().map_or(0, Liveness::host_quiet)
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.quiet() >= DOUBT
    }

    /// When its lease began.
    pub(super) fn confirmed(&self) -> Instant {
        self.echoed().map_or(self.since, |echoed| echoed.max(self.since))
    }

    fn echoed(&self) -> Option<Instant> {
        self.liveness.as_ref()?.confirmed()
    }
}

#[derive(Default)]
pub(super) struct Dialing {
    pub(super) message: Vec<Message>,
    /// Ticks since it began, and since the peer's host last answered.
    pub(super) quiet: u32,
    pub(super) host_quiet: u32,
    /// Whether to dial again at the next.
    pub(super) has_failed: bool,
}

#[derive(Default)]
pub(super) struct Links {
    /// Two ranks that dial each other at once keep both links.
    pub(super) ends: BTreeMap<Link, End>,
    /// All messages for a rank take the first link that opened, which keeps them in order.
    routes: HashMap<usize, Link>,
    pub(super) dialing: BTreeMap<usize, Dialing>,
    pub(super) actions: VecDeque<Action>,
    /// The latest time at which this rank was in touch with anybody, other than by the links that it still watches.
    pub(super) last_contact: Option<Instant>,
}

impl Links {
    pub(super) fn open(&mut self, link: Link) {
        let Some(End { peer, state, .. }) = self.ends.get_mut(&link) else { return };
        *state = State::Open;
        let peer = *peer;
        self.routes.entry(peer).or_insert(link);
        for message in self.dialing.remove(&peer).unwrap_or_default().message {
            self.post(peer, message);
        }
    }

    pub(super) fn part(&mut self, link: Link) {
        let Some(end) = self.ends.get_mut(&link) else { return };
        self.last_contact = self.last_contact.max(end.echoed());
        end.state = State::Parted;
        end.liveness = None;
    }

    pub(super) fn remove(&mut self, link: Link) -> Option<End> {
        let end = self.ends.remove(&link)?;
        self.last_contact = self.last_contact.max(end.echoed());
        Some(end)
    }

    /// The latest time at which this rank was in touch with anybody.
    pub(super) fn in_touch(&self) -> Option<Instant> {
        self.ends.values().map(End::echoed).fold(self.last_contact, Option::max)
    }

    /// Parts without hanging up, which could drop what the peer has been told, and look like a death.
    pub(super) fn retire(&mut self, link: Link) {
        self.part(link);
        self.actions.push_back(Action::Retire(link));
    }

    pub(super) fn close(&mut self, link: Link) {
        self.remove(link);
        self.actions.push_back(Action::Close(link));
    }

    /// The links on which more may come.
    pub(super) fn live(&self) -> impl Iterator<Item = (Link, &End)> {
        self.ends.iter().filter(|(_, end)| end.state != State::Parted).map(|(&link, end)| (link, end))
    }

    pub(super) fn has_reached(&self, peer: usize) -> bool {
        self.routes.contains_key(&peer)
    }

    /// Whether `peer` has been answering lately, if it has been linked or dialed for long enough to tell.
    pub(super) fn answers(&self, peer: usize) -> Option<bool> {
        match self.routes.get(&peer) {
            Some(link) => Some(self.ends.get(link).is_some_and(|end| !end.is_in_doubt())),
            None => self.dialing.get(&peer).filter(|dialing| dialing.quiet > 0).map(|_| false),
        }
    }

    /// Dials `peer`, unless that has been done or is needless.
    pub(super) fn reach(&mut self, peer: usize) {
        if !self.has_reached(peer) && !self.dialing.contains_key(&peer) {
            self.dialing.insert(peer, Dialing::default());
            self.actions.push_back(Action::Dial(peer));
        }
    }

    /// Drops the messages that wait for `peer`.
    pub(super) fn give_up(&mut self, peer: usize) {
        self.dialing.remove(&peer);
    }

    pub(super) fn post(&mut self, peer: usize, message: Message) {
        self.reach(peer);
        match self.routes.get(&peer) {
            Some(&link) => self.send(link, Frame::Message(message)),
            None => self.dialing.entry(peer).or_default().message.push(message),
        }
    }

    pub(super) fn send(&mut self, link: Link, frame: Frame) {
        self.actions.push_back(Action::Send(link, frame));
    }

    pub(super) fn flood(&mut self, item: &Item, source: Option<Link>) {
        let onward = self.ends.iter().filter(|&(&link, end)| end.state != State::Parted && Some(link) != source);
        self.actions.extend(onward.map(|(&link, _)| Action::Send(link, Frame::News(item.clone()))));
    }

    pub(super) fn backlog(&self) -> usize {
        self.dialing.values().flat_map(|dialing| &dialing.message).map(Message::weight).sum()
    }
}
