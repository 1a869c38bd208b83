// SPDX-License-Identifier: Apache-2.0
//! A rank's side of the start-up: it checks in, links up, gathers all cards, and awaits the verdict.
//!
//! A rank that cannot go on tells the desk and still awaits the verdict, so that all name one cause.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::desk::versions_differ;
use super::{Action, Delivery, Event, Gather, Link, News, Overlay, Route, distances};
use crate::control::wire::{Card, CheckIn, DESK, Frame, Mail, Piece, Process};
use crate::control::{Error, Result, WIRE_VERSION};

/// How long a rank that has quit still looks for the desk, and how long it then waits for the verdict.
const LAST_TRY: Duration = Duration::from_millis(100);
const LAST_WORD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arriving,
    Seated,
    Linking,
    Ready,
}

pub(crate) struct Guest {
    rank: usize,
    /// The number by which messages name this rank.
    pub(crate) name: usize,
    /// What this rank tells the others of its process, so that some may witness its death.
    pub(crate) process: Option<Process>,
    check_in: CheckIn,
    stage: Stage,
    desk: Option<Link>,
    /// The rank in whose process the desk is, if that is known.
    host: Option<usize>,
    neighbours: HashMap<usize, Card>,
    overlay: Overlay,
    gather: Option<Gather>,
    pieces: HashMap<usize, VecDeque<Piece>>,
    /// From ranks that have heard the verdict sooner.
    early: Vec<Delivery>,
    /// Why this rank has quit, and when it stops waiting for a better reason.
    quit: Option<(Error, Instant)>,
    outcome: Option<Result<()>>,
    /// What the welcome said, which decides the secret for the links that it brings.
    pub(crate) has_one_id: Option<bool>,
    /// Whether a failure is the desk's verdict.
    pub(crate) has_verdict: bool,
    actions: VecDeque<Action>,
}

impl Guest {
    pub(crate) fn new(rank: usize, check_in: CheckIn) -> Guest {
        Guest {
            rank,
            name: rank,
            process: None,
            overlay: Overlay::new(rank, check_in.size),
            check_in,
            stage: Stage::Arriving,
            desk: None,
            host: None,
            neighbours: HashMap::new(),
            gather: None,
            pieces: HashMap::new(),
            early: Vec::new(),
            quit: None,
            outcome: None,
            has_one_id: None,
            has_verdict: false,
            actions: [Action::Dial(DESK)].into(),
        }
    }

    pub(crate) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Linked { link, peer: DESK, version, dialed: Some(route), .. } => {
                self.arrive(link, version, route, now)
            }
            Event::Frame { link, frame } if Some(link) == self.desk => self.received(frame),
            Event::Closed { link, reason, .. } if Some(link) == self.desk => self.desk_closed(&reason),
            Event::Unreachable { peer: DESK, reason, .. } => {
                let causes = "its start-up is over, or the process that made it has ended";
                self.end(Err(Error::Failed(format!("nobody takes check-ins for this id ({reason}): {causes}"))));
            }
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

    /// Gives up. A timeout needs no list of ranks, since the desk knows better.
    pub(crate) fn quit(&mut self, error: Error, now: Instant) {
        match self.desk {
            _ if self.quit.is_some() || self.outcome.is_some() => {}
            Some(desk) => {
                self.actions.push_back(Action::Send(desk, Frame::Quit(error.clone().into())));
                self.quit = Some((error, now + LAST_WORD));
            }
            None => self.quit = Some((error, now + LAST_TRY)),
        }
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front().or_else(|| self.overlay.poll_action())
    }

    /// How the start-up ended, once it has.
    pub(crate) fn outcome(&self, now: Instant) -> Option<Result<()>> {
        let unanswered = self.quit.as_ref().filter(|(_, until)| now >= *until);
        self.outcome.clone().or_else(|| unanswered.map(|(error, _)| Err(error.clone())))
    }

    pub(crate) fn seeks_desk(&self) -> bool {
        self.desk.is_none() && self.outcome.is_none()
    }

    /// This rank, how many there are, and its card.
    pub(crate) fn seat(&self) -> (usize, usize, Card) {
        (self.rank, self.check_in.size, self.check_in.card.clone())
    }

    pub(crate) fn host(&self) -> Option<usize> {
        self.host
    }

    /// Only a neighbour's is known until this rank is ready.
    pub(crate) fn card(&self, peer: usize) -> Option<Card> {
        self.neighbours.get(&peer).cloned().or_else(|| self.directory().ok()?.0.into_iter().nth(peer))
    }

    /// Every rank's card and process, once this one is ready.
    pub(crate) fn directory(&self) -> Result<(Vec<Card>, Vec<Option<Process>>)> {
        let parts = self.gather.as_ref().map(Gather::parts).transpose()?.unwrap_or_default();
        let read = |(rank, part)| {
            let entry = postcard::from_bytes::<(Card, Option<Process>)>(part).ok().filter(|(card, _)| card.is_valid());
            entry.ok_or_else(|| Error::Failed(format!("rank {rank} sent malformed addresses")))
        };
        parts.into_iter().enumerate().map(read).collect()
    }

    /// The overlay, and what it has delivered that was not for the start-up.
    pub(crate) fn into_overlay(mut self, heartbeat: Duration, now: Instant) -> (Overlay, Vec<Delivery>) {
        self.overlay.begin(heartbeat, now);
        (self.overlay, self.early)
    }

    fn arrive(&mut self, link: Link, version: u32, route: Route, now: Instant) {
        if !self.seeks_desk() {
            return self.actions.push_back(Action::Close(link));
        }
        if version != WIRE_VERSION {
            return self.end(Err(Error::Failed(versions_differ(self.rank, WIRE_VERSION, version))));
        }
        // The address that reached the desk is the likeliest to be reached by others.
        self.check_in.card.addresses.sort_by_key(|&address| address != route.local);
        self.check_in.remote = !route.remote.is_loopback() && route.remote != route.local;
        self.desk = Some(link);
        self.tell_desk(Frame::CheckIn(self.check_in.clone().into()));
        if let Some((error, _)) = self.quit.take() {
            self.quit(error, now);
        }
    }

    fn received(&mut self, frame: Frame) {
        let size = self.check_in.size;
        match (self.stage, frame) {
            (Stage::Arriving | Stage::Seated, Frame::Seated { host }) => {
                (self.stage, self.host) = (Stage::Seated, host)
            }
            (Stage::Seated, Frame::Welcome { cards, has_one_id }) if cards.len() == distances(size).count() => {
                self.has_one_id = Some(has_one_id);
                for (distance, card) in distances(size).zip(cards) {
                    let peer = (self.rank + distance) % size;
                    self.neighbours.insert(peer, card);
                    self.overlay.reach(peer);
                }
                let entry =
                    postcard::to_stdvec(&(&self.check_in.card, &self.process)).expect("a card can be serialized");
                self.gather = Some(Gather::new(self.rank, size, Some(&entry)));
                self.stage = Stage::Linking;
                self.tell_desk(Frame::Linking);
            }
            (Stage::Ready, Frame::Verdict(Ok(()))) => self.end(Ok(())),
            (_, Frame::Verdict(Err(error))) => {
                self.has_verdict = true;
                self.end(Err(*error))
            }
            _ => self.end(Err(Error::Failed("the process that takes check-ins sent a frame out of turn".into()))),
        }
    }

    fn desk_closed(&mut self, reason: &str) {
        self.desk = None;
        match (self.stage, &self.quit, self.host) {
            _ if self.outcome.is_some() => {}
            // The desk of an earlier start-up was just closing.
            (Stage::Arriving, None, _) => self.actions.push_back(Action::Dial(DESK)),
            // Its process may have heard the verdict first and exited. If it died, the overlay will say.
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
                Delivery::Mail { from, mail: Mail::Cards(piece) } => {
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
            self.overlay.post(peer, Mail::Cards(piece));
        }
        if gather.awaited().is_none() {
            self.stage = Stage::Ready;
            self.tell_desk(Frame::Ready);
        }
        Ok(())
    }

    fn tell_desk(&mut self, frame: Frame) {
        self.actions.extend(self.desk.map(|desk| Action::Send(desk, frame)));
    }

    fn end(&mut self, outcome: Result<()>) {
        self.outcome.get_or_insert(outcome);
        self.actions.extend(self.desk.take().map(Action::Close));
    }
}
