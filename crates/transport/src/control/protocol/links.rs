// SPDX-License-Identifier: Apache-2.0
//! A rank's links to other ranks, and the mail that waits for one.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::{Action, Link};
use crate::control::wire::{Frame, Item, Mail};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// Accepted, but the dialer may yet drop it without a word.
    Offered,
    Open,
    /// The peer's goodbye has been noted, and it will hang up.
    Parted,
}

#[derive(Default)]
pub(super) struct Links {
    /// Two ranks that dial each other at once keep both links.
    all: BTreeMap<Link, (usize, State)>,
    /// All mail for a rank takes the first link that opened, which keeps it in order.
    routes: HashMap<usize, Link>,
    dialing: HashMap<usize, Vec<Mail>>,
    pub(super) actions: VecDeque<Action>,
}

impl Links {
    pub(super) fn get(&self, link: Link) -> Option<(usize, State)> {
        self.all.get(&link).copied()
    }

    pub(super) fn set(&mut self, link: Link, peer: usize, state: State) {
        self.all.insert(link, (peer, state));
        if state == State::Open {
            self.routes.entry(peer).or_insert(link);
            for mail in self.dialing.remove(&peer).unwrap_or_default() {
                self.post(peer, mail);
            }
        }
    }

    pub(super) fn remove(&mut self, link: Link) -> Option<(usize, State)> {
        self.all.remove(&link)
    }

    pub(super) fn close(&mut self, link: Link) {
        self.remove(link);
        self.actions.push_back(Action::Close(link));
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (Link, usize)> {
        self.all.iter().map(|(&link, &(peer, _))| (link, peer))
    }

    /// The links on which more may come, and their peers.
    pub(super) fn live(&self) -> impl Iterator<Item = (Link, usize)> {
        self.all.iter().filter(|(_, (_, state))| *state != State::Parted).map(|(&link, &(peer, _))| (link, peer))
    }

    pub(super) fn has_reached(&self, peer: usize) -> bool {
        self.routes.contains_key(&peer)
    }

    /// Dials `peer`, unless that has been done or is needless.
    pub(super) fn reach(&mut self, peer: usize) {
        if !self.has_reached(peer) && !self.dialing.contains_key(&peer) {
            self.dialing.insert(peer, Vec::new());
            self.actions.push_back(Action::Dial(peer));
        }
    }

    /// Drops the mail that waits for `peer`.
    pub(super) fn give_up(&mut self, peer: usize) {
        self.dialing.remove(&peer);
    }

    pub(super) fn post(&mut self, peer: usize, mail: Mail) {
        self.reach(peer);
        match self.routes.get(&peer) {
            Some(&link) => self.send(link, Frame::Mail(mail)),
            None => self.dialing.entry(peer).or_default().push(mail),
        }
    }

    pub(super) fn send(&mut self, link: Link, frame: Frame) {
        self.actions.push_back(Action::Send(link, frame));
    }

    pub(super) fn flood(&mut self, item: &Item, source: Option<Link>) {
        let onward = self.all.iter().filter(|&(&link, &(_, state))| state != State::Parted && Some(link) != source);
        self.actions.extend(onward.map(|(&link, _)| Action::Send(link, Frame::News(item.clone()))));
    }

    pub(super) fn backlog(&self) -> usize {
        self.dialing.values().flatten().map(Mail::weight).sum()
    }
}
