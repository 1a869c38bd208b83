// SPDX-License-Identifier: Apache-2.0
//! A rank's side of the start-up: it checks in, links up, gathers all contacts, and awaits the result.
//!
//! A rank that cannot go on tells the root and still awaits the result, so that all name one cause.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::root::versions_differ;
use crate::base::descriptors::SHORTAGE;
use crate::base::{Error, Process, Result, WIRE_VERSION};
use crate::membership::{Delivery, Gather, News, Overlay, distances};
use crate::socket::{Action, Event, HeartbeatTimeout, Link, Route};
use crate::wire::{CheckIn, Contact, Frame, ListenAddress, Message, Piece, ROOT};

/// How long a rank that has quit still looks for the root, and how long it then waits for the result.
const LAST_DIAL: Duration = Duration::from_millis(100);
const RESULT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arriving,
    CheckedIn,
    Linking,
    Ready,
}

pub(crate) struct Client {
    rank: usize,
    /// The number by which messages name this rank.
    pub(crate) name: usize,
    /// What this rank tells the others of its process, so that some may see its death.
    pub(crate) process: Option<Process>,
    check_in: CheckIn,
    stage: Stage,
    root: Option<Link>,
    /// The rank in whose process the root is, if that is known.
    host: Option<usize>,
    neighbours: HashMap<usize, Contact>,
    overlay: Overlay,
    gather: Option<Gather>,
    pieces: HashMap<usize, VecDeque<Piece>>,
    /// From ranks that have heard the result sooner.
    early: Vec<Delivery>,
    /// Why this rank has quit, and when it stops waiting for a better reason.
    quit: Option<(Error, Instant)>,
    outcome: Option<Result<()>>,
    /// What the welcome said, which decides the secret for the links that it brings.
    pub(crate) has_one_id: Option<bool>,
    /// Whether a failure is the root's result.
    pub(crate) has_root_result: bool,
    /// Whether the root has been asked who is missing, and its answer.
    has_asked: bool,
    missing: Option<Error>,
    actions: VecDeque<Action>,
}

impl Client {
    pub(crate) fn new(rank: usize, check_in: CheckIn) -> Client {
        Client {
            rank,
            name: rank,
            process: None,
            overlay: Overlay::new(rank, check_in.size),
            check_in,
            stage: Stage::Arriving,
            root: None,
            host: None,
            neighbours: HashMap::new(),
            gather: None,
            pieces: HashMap::new(),
            early: Vec::new(),
            quit: None,
            outcome: None,
            has_one_id: None,
            has_root_result: false,
            has_asked: false,
            missing: None,
            actions: [Action::Dial(ROOT)].into(),
        }
    }

    pub(crate) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Linked { link, peer: ROOT, version, dialed: Some(route), .. } => {
                self.arrive(link, version, route, now)
            }
            Event::Frame { link, frame } if Some(link) == self.root => self.received(frame),
            Event::Closed { link, reason, .. } if Some(link) == self.root => self.root_closed(&reason),
            Event::Unreachable { peer: ROOT, reason, refused } => {
                let causes = match refused {
                    true => "its start-up is over, or the process that made it has ended",
                    false => {
                        "its start-up is over, or the host that made it cannot be reached at any of those addresses"
                    }
                };
                self.end(Err(Error::Failed(format!("nobody takes check-ins for this id ({reason}): {causes}"))));
            }
            Event::OutOfDescriptors { .. } => self.quit(Error::Failed(format!("rank {} {SHORTAGE}", self.name)), now),
            event => {
                if let Event::Unreachable { peer, reason, .. } = &event
                    && self.neighbours.contains_key(peer)
                {
                    let reason = format!("rank {} cannot reach it: {reason}", self.name);
                    self.quit(Error::Gone { rank: *peer, reason }, now);
                }
                self.overlay.handle(event, now);
            }
        }
        if let Err(error) = self.advance() {
            self.quit(error, now);
        }
    }

    /// Gives up. A timeout needs no list of ranks, since the root knows better.
    pub(crate) fn quit(&mut self, error: Error, now: Instant) {
        match self.root {
            _ if self.quit.is_some() || self.outcome.is_some() => {}
            Some(root) => {
                self.actions.push_back(Action::Send(root, Frame::Quit(error.clone().into())));
                self.quit = Some((error, now + RESULT_TIMEOUT));
            }
            None => self.quit = Some((error, now + LAST_DIAL)),
        }
    }

    /// Returns the root's answer once it has come, as the error of a start-up that timed out after so long.
    pub(crate) fn ask_who_is_missing(&mut self, waited: Duration) -> Option<Error> {
        if self.root.is_some() && !std::mem::replace(&mut self.has_asked, true) {
            self.tell_root(Frame::WhoIsMissing(waited));
        }
        self.missing.take()
    }

    /// Whether all ranks have checked in.
    pub(crate) fn is_welcomed(&self) -> bool {
        self.gather.is_some()
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front().or_else(|| self.overlay.poll_action())
    }

    /// How the start-up ended, once it has.
    pub(crate) fn outcome(&self, now: Instant) -> Option<Result<()>> {
        let unanswered = self.quit.as_ref().filter(|(_, until)| now >= *until);
        self.outcome.clone().or_else(|| unanswered.map(|(error, _)| Err(error.clone())))
    }

    pub(crate) fn seeks_root(&self) -> bool {
        self.root.is_none() && self.outcome.is_none()
    }

    /// Where this rank listens, beginning with the address that has reached the root.
    pub(crate) fn address(&self) -> &ListenAddress {
        &self.check_in.contact.listen
    }

    pub(crate) fn host(&self) -> Option<usize> {
        self.host
    }

    /// Only a neighbour's is known until this rank is ready.
    pub(crate) fn contact(&self, peer: usize) -> Option<Contact> {
        self.neighbours.get(&peer).cloned().or_else(|| self.directory().ok()?.0.into_iter().nth(peer))
    }

    /// Every rank's contact and process, once this one is ready.
    pub(crate) fn directory(&self) -> Result<(Vec<Contact>, Vec<Option<Process>>)> {
        let parts = self.gather.as_ref().map(Gather::parts).transpose()?.unwrap_or_default();
        let read = |(rank, part)| {
            let entry = postcard::from_bytes::<(Contact, Option<Process>)>(part)
                .ok()
                .filter(|(contact, _)| contact.listen.is_valid());
            entry.ok_or_else(|| Error::Failed(format!("rank {rank} sent malformed addresses")))
        };
        parts.into_iter().enumerate().map(read).collect()
    }

    /// The overlay, and what it has delivered that was not for the start-up.
    pub(crate) fn into_overlay(
        mut self,
        heartbeat: Option<HeartbeatTimeout>,
        now: Instant,
    ) -> (Overlay, Vec<Delivery>) {
        self.overlay.begin(heartbeat, now);
        (self.overlay, self.early)
    }

    fn arrive(&mut self, link: Link, version: u32, route: Route, now: Instant) {
        if !self.seeks_root() {
            return self.actions.push_back(Action::Close(link));
        }
        if version != WIRE_VERSION {
            return self.end(Err(Error::Failed(versions_differ(self.rank, WIRE_VERSION, version))));
        }
        // The address that reached the root is the likeliest to be reached by others.
        self.check_in.contact.listen.promote(route.local);
        self.check_in.remote_root = (!route.is_local()).then_some(route.remote);
        self.root = Some(link);
        self.tell_root(Frame::CheckIn(self.check_in.clone().into()));
        if let Some((error, _)) = self.quit.take() {
            self.quit(error, now);
        }
    }

    fn received(&mut self, frame: Frame) {
        let size = self.check_in.size;
        match (self.stage, frame) {
            (Stage::Arriving | Stage::CheckedIn, Frame::CheckedIn { host }) => {
                self.stage = Stage::CheckedIn;
                self.host = host;
            }
            (Stage::CheckedIn, Frame::Welcome { contacts, has_one_id, own_address })
                if contacts.len() == distances(size).count() =>
            {
                self.has_one_id = Some(has_one_id);
                if let Some(address) = own_address {
                    self.check_in.contact.listen.promote(address);
                }
                for (distance, contact) in distances(size).zip(contacts) {
                    let peer = (self.rank + distance) % size;
                    self.neighbours.insert(peer, contact);
                    self.overlay.reach(peer);
                }
                let entry =
                    postcard::to_stdvec(&(&self.check_in.contact, &self.process)).expect("a contact can be serialized");
                self.gather = Some(Gather::new(self.rank, size, Some(&entry)));
                self.stage = Stage::Linking;
                self.tell_root(Frame::Linking);
            }
            (_, Frame::Missing(error)) => self.missing = Some(*error),
            (Stage::Ready, Frame::Finished(Ok(()))) => self.end(Ok(())),
            (_, Frame::Finished(Err(error))) => {
                self.has_root_result = true;
                self.end(Err(*error))
            }
            _ => self.end(Err(Error::Failed("the process that takes check-ins sent a frame out of turn".into()))),
        }
    }

    fn root_closed(&mut self, reason: &str) {
        self.root = None;
        match (self.stage, &self.quit, self.host) {
            _ if self.outcome.is_some() => {}
            // The root of an earlier start-up was just closing.
            (Stage::Arriving, None, _) => self.actions.push_back(Action::Dial(ROOT)),
            // Its process may have heard the result first and exited. If it died, the overlay will say.
            (Stage::Ready, None, _) => self.end(Ok(())),
            (Stage::Arriving, Some((error, _)), _) => self.end(Err(error.clone())),
            (_, _, Some(rank)) => self.end(Err(Error::Gone { rank, reason: format!("{reason} during start-up") })),
            (_, _, None) => {
                self.end(Err(Error::Failed(format!("the process that takes check-ins has gone: {reason}"))))
            }
        }
    }

    fn advance(&mut self) -> Result<()> {
        while let Some(delivery) = self.overlay.poll_delivery() {
            match delivery {
                Delivery::Message { from, message: Message::Contacts(piece) } => {
                    self.pieces.entry(from).or_default().push_back(piece)
                }
                Delivery::News(News::Lost { rank, reason }) if self.stage != Stage::Ready => {
                    return Err(Error::Gone { rank, reason: format!("{reason} during start-up") });
                }
                other => self.early.push(other),
            }
        }
        let (Stage::Linking, Some(gather)) = (self.stage, &mut self.gather) else { return Ok(()) };
        while let Some(piece) = gather.awaited().and_then(|peer| self.pieces.get_mut(&peer)?.pop_front()) {
            gather.handle(piece)?;
        }
        while let Some((peer, piece)) = gather.poll_piece() {
            self.overlay.post(peer, Message::Contacts(piece));
        }
        if gather.awaited().is_none() {
            self.stage = Stage::Ready;
            self.tell_root(Frame::Ready);
        }
        Ok(())
    }

    fn tell_root(&mut self, frame: Frame) {
        self.actions.extend(self.root.map(|root| Action::Send(root, frame)));
    }

    fn end(&mut self, outcome: Result<()>) {
        self.outcome.get_or_insert(outcome);
        self.actions.extend(self.root.take().map(Action::Close));
    }
}
