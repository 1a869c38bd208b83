// SPDX-License-Identifier: Apache-2.0
//! The state machines of a whole job, joined by a network in virtual time.

mod agreements;
mod departures;
mod elections;
mod network;
mod silences;
mod start_up;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use self::network::{End, HANDSHAKE, Packet};
use super::{Action, Delivery, Desk, Event, Guest, Link, Overlay, Route};
use crate::control::wire::{Card, CheckIn, DESK, Provenance};
use crate::control::{Error, News, WIRE_VERSION};

const TICK: Duration = Duration::from_micros(100);
/// The heartbeat timeout, in ticks.
const HEARTBEAT: u64 = 16_000;

enum Rank {
    Absent,
    Starting(Box<Guest>),
    Running(Box<Overlay>),
    Failed(Error),
}

struct World {
    ranks: Vec<Rank>,
    desk: Option<Desk>,
    delivered: Vec<Vec<Delivery>>,
    ends: Vec<End>,
    in_flight: BTreeMap<u64, Vec<(usize, Packet)>>,
    timers: BTreeMap<usize, Instant>,
    epoch: Instant,
    tick: u64,
    /// Each connection has a latency of its own, from one tick to this many.
    slowest: u64,
    seed: u64,
    /// One frame in this many is lost, and holds its connection up until it is sent again.
    loss: u64,
    /// Whether packets from one rank do not reach another, and those that wait for that to end.
    is_cut: Box<dyn Fn(usize, usize) -> bool>,
    held: Vec<(usize, Packet)>,
    /// The ranks that do not run, and what their kernels have taken for them.
    stopped: BTreeMap<usize, Vec<Packet>>,
    /// The ranks that have died where a witness could see it, which is from wherever they were not cut off.
    witnessed: BTreeMap<usize, Vec<bool>>,
    heartbeat: Duration,
    /// How many frames have been sent.
    frames: usize,
    /// A rank that is of another wire version.
    foreign: Option<usize>,
    /// The ranks whose cards are checked as they finish starting.
    sample: fn(usize) -> bool,
}

fn card(rank: usize) -> Card {
    Card { port: 1000 + rank as u16, addresses: vec![Ipv4Addr::from_bits(0x0a00_0000 + rank as u32).into()] }
}

fn check_in(rank: usize, size: usize) -> CheckIn {
    CheckIn {
        size,
        terms: Vec::new(),
        card: card(rank),
        hosts_desk: rank == 0,
        remote: false,
        provenance: Provenance::default(),
    }
}

impl World {
    fn new(size: usize, slowest: u64, seed: u64) -> World {
        World {
            ranks: (0..size).map(|_| Rank::Absent).collect(),
            desk: Some(Desk::new(None, Vec::new())),
            delivered: (0..size).map(|_| Vec::new()).collect(),
            ends: Vec::new(),
            in_flight: BTreeMap::new(),
            timers: BTreeMap::new(),
            epoch: Instant::now(),
            tick: 0,
            slowest,
            seed,
            loss: u64::MAX,
            is_cut: Box::new(|_, _| false),
            held: Vec::new(),
            stopped: BTreeMap::new(),
            witnessed: BTreeMap::new(),
            heartbeat: Duration::MAX,
            frames: 0,
            foreign: None,
            sample: |_| true,
        }
    }

    /// A job that has started, with heartbeats or without.
    fn running(size: usize, slowest: u64, seed: u64, beats: bool) -> World {
        let mut world = World::new(size, slowest, seed);
        world.sample = |rank| rank % 997 < 64;
        if beats {
            world.heartbeat = TICK * HEARTBEAT as u32;
        }
        (0..size).for_each(|rank| world.arrive(rank));
        while !world.ranks.iter().all(|rank| matches!(rank, Rank::Running(_))) {
            assert!(world.step(HEARTBEAT));
        }
        world.run_for(2 * slowest);
        world
    }

    fn now(&self) -> Instant {
        self.epoch + TICK * self.tick as u32
    }

    fn random(&mut self, below: u64) -> u64 {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.seed >> 33) % below
    }

    fn arrive(&mut self, rank: usize) {
        self.ranks[rank] = Rank::Starting(Guest::new(rank, check_in(rank, self.ranks.len())).into());
        self.drive(rank, None);
    }

    fn quit(&mut self, rank: usize, error: Error) {
        let now = self.now();
        if let Rank::Starting(guest) = &mut self.ranks[rank] {
            guest.quit(error, now);
        }
        self.drive(rank, None);
    }

    fn with_overlay(&mut self, rank: usize, act: impl FnOnce(&mut Overlay, Instant)) {
        let now = self.now();
        let Rank::Running(overlay) = &mut self.ranks[rank] else { panic!("rank {rank} is not running") };
        act(overlay, now);
        self.drive(rank, None);
    }

    /// Resets all that `who` has open.
    fn exit(&mut self, who: usize, then: Rank) {
        self.ranks[who] = then;
        let links: Vec<_> = (0..self.ends.len()).filter(|&end| self.ends[end].owner == who).collect();
        links.into_iter().for_each(|end| self.close(Link(end)));
    }

    /// Ends a rank in sight of all that are in touch with it.
    fn kill(&mut self, victim: usize) {
        let has_lost = |one: usize, other| {
            self.delivered[one].iter().any(|it| matches!(it, Delivery::News(News::Lost { rank, .. }) if *rank == other))
        };
        let is_near = |rank| {
            !(self.is_cut)(rank, victim)
                && !(self.is_cut)(victim, rank)
                && !has_lost(rank, victim)
                && !has_lost(victim, rank)
        };
        let witnesses = (0..self.ranks.len()).map(is_near).collect();
        self.witnessed.entry(victim).or_insert(witnesses);
        self.exit(victim, Rank::Absent);
    }

    fn most_links(&self) -> usize {
        let mut counts = vec![0; self.ranks.len()];
        self.ends.iter().filter(|end| end.open && end.owner != DESK).for_each(|end| counts[end.owner] += 1);
        counts.into_iter().max().unwrap()
    }

    fn run_for(&mut self, ticks: u64) {
        let end = self.tick + ticks;
        while self.step(end) {}
        self.tick = end;
    }

    /// Runs until nothing more happens, which must be within a minute.
    fn settle(&mut self) {
        let end = self.tick + 600_000;
        while self.step(end) {}
        assert!(self.in_flight.is_empty());
    }

    fn is_up(&self, who: usize) -> bool {
        if who == DESK { self.desk.is_some() } else { matches!(self.ranks[who], Rank::Starting(_) | Rank::Running(_)) }
    }

    /// Does for one machine what its event loop would.
    fn drive(&mut self, who: usize, event: Option<Event>) {
        let now = self.now();
        let (mut actions, mut timer, mut exit) = (Vec::new(), None, None);
        match (self.ranks.get_mut(who), &mut self.desk) {
            (None, Some(desk)) => {
                event.into_iter().for_each(|event| desk.handle(event, now));
                desk.handle_timeout(now);
                actions.extend(std::iter::from_fn(|| desk.poll_action()));
                timer = desk.poll_timeout();
                self.desk.take_if(|desk| desk.is_finished(now));
            }
            (Some(Rank::Starting(guest)), _) => {
                event.into_iter().for_each(|event| guest.handle(event, now));
                actions.extend(std::iter::from_fn(|| guest.poll_action()));
                match guest.outcome(now) {
                    Some(Ok(())) => self.promote(who),
                    Some(Err(error)) => exit = Some(Rank::Failed(error)),
                    None => {}
                }
            }
            (Some(Rank::Running(overlay)), _) => {
                event.into_iter().for_each(|event| overlay.handle(event, now));
                overlay.handle_timeout(now);
                for (&rank, _) in self.witnessed.iter().filter(|(_, witnesses)| witnesses[who]) {
                    if overlay.awaits_proof(rank) {
                        overlay.certify_death(rank, now);
                    }
                }
                actions.extend(std::iter::from_fn(|| overlay.poll_action()));
                self.delivered[who].extend(std::iter::from_fn(|| overlay.poll_delivery()));
                timer = overlay.poll_timeout();
                exit = overlay.has_left(now).then_some(Rank::Absent);
            }
            _ => {}
        }
        actions.into_iter().for_each(|action| self.act(who, action));
        if let Some(time) = timer.filter(|&time| self.timers.insert(who, time) != Some(time)) {
            self.send(who, (time - now).as_micros().div_ceil(TICK.as_micros()) as u64, Packet::Timer);
        }
        exit.into_iter().for_each(|then| self.exit(who, then));
    }

    fn promote(&mut self, rank: usize) {
        let Rank::Starting(guest) = std::mem::replace(&mut self.ranks[rank], Rank::Absent) else { unreachable!() };
        if (self.sample)(rank) {
            assert!(guest.directory().unwrap().0.into_iter().eq((0..self.ranks.len()).map(card)));
        }
        let (overlay, early) = guest.into_overlay(self.heartbeat, self.now());
        (self.ranks[rank], self.delivered[rank]) = (Rank::Running(overlay.into()), early);
        self.send(rank, 0, Packet::Timer);
    }
}
