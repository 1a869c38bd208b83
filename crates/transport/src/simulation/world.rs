// SPDX-License-Identifier: Apache-2.0
//! The state machines of a whole job, joined by a network in virtual time.

use std::collections::BTreeMap;
use std::iter;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use crate::base::Error;
use crate::bootstrap::{Client, Root};
use crate::membership::{Delivery, News, Overlay};
use crate::socket::{Event, FailureDetector, HeartbeatTimeout, Link, Probe};
use crate::wire::{Beat, CheckIn, Contact, ListenAddress, Provenance, ROOT};

pub(super) const TICK: Duration = Duration::from_micros(100);

/// Rounded up.
pub(super) fn ticks(time: Duration) -> u64 {
    time.as_micros().div_ceil(TICK.as_micros()) as u64
}

pub(super) enum Packet {
    /// The end of a handshake with this dialer.
    Dial(usize),
    Beat(Link, Beat),
    Event(Event),
    Timer,
}

/// One end of a connection. `Link(n)` is joined to `Link(n ^ 1)`.
pub(super) struct End {
    pub(super) owner: usize,
    pub(super) open: bool,
    pub(super) latency: u64,
    /// When the last packet for this end arrives.
    pub(super) busy_until: u64,
}

pub(super) enum Rank {
    Absent,
    Starting(Box<Client>),
    Running(Box<Overlay>),
    #[cfg_attr(not(test), expect(dead_code, reason = "only tests run a start-up that fails"))]
    Failed(Error),
}

pub(super) struct World {
    pub(super) ranks: Vec<Rank>,
    pub(super) root: Option<Root>,
    pub(super) delivered: Vec<Vec<Delivery>>,
    pub(super) ends: Vec<End>,
    pub(super) in_flight: BTreeMap<u64, Vec<(usize, Packet)>>,
    pub(super) timers: BTreeMap<usize, Instant>,
    pub(super) epoch: Instant,
    pub(super) tick: u64,
    /// Each connection has a latency of its own, from one tick to this many.
    pub(super) slowest: u64,
    pub(super) seed: u64,
    /// One frame in this many is lost, and holds its connection up until it is sent again.
    pub(super) loss: u64,
    /// Whether packets from one rank do not reach another, and those that wait for that to end.
    pub(super) is_cut: Box<dyn Fn(usize, usize) -> bool>,
    pub(super) held: Vec<(usize, Packet)>,
    /// The ranks that do not run, and what their kernels have taken for them.
    pub(super) stopped: BTreeMap<usize, Vec<Packet>>,
    /// The ranks that have died where a process watcher could see it, which is from wherever they were not cut off.
    pub(super) seen_dead: BTreeMap<usize, Vec<bool>>,
    pub(super) heartbeat: Option<HeartbeatTimeout>,
    /// Those of the ranks that are up, if there are heartbeats. Each link has a connection of its own.
    pub(super) detectors: BTreeMap<usize, FailureDetector<Link>>,
    /// How many frames have been sent.
    pub(super) frames: usize,
    /// A rank that is of another wire version.
    pub(super) foreign: Option<usize>,
    /// The ranks whose contacts are checked as they finish starting.
    pub(super) sample: fn(usize) -> bool,
}

pub(super) fn contact(rank: usize) -> Contact {
    let listen = ListenAddress {
        port: 1000 + rank as u16,
        addresses: vec![Ipv4Addr::from_bits(0x0a00_0000 + rank as u32).into()],
    };
    Contact { listen, listener: rank as u64, endpoint: rank as u32 }
}

pub(super) fn check_in(rank: usize, size: usize) -> CheckIn {
    CheckIn {
        size,
        terms: Vec::new(),
        contact: contact(rank),
        hosts_root: rank == 0,
        remote_root: None,
        provenance: Provenance::default(),
    }
}

impl World {
    pub(super) fn new(size: usize, slowest: u64, seed: u64) -> World {
        World {
            ranks: (0..size).map(|_| Rank::Absent).collect(),
            root: Some(Root::new(None, Vec::new())),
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
            seen_dead: BTreeMap::new(),
            heartbeat: None,
            detectors: BTreeMap::new(),
            frames: 0,
            foreign: None,
            sample: |_| true,
        }
    }

    pub(super) fn started(size: usize, slowest: u64, seed: u64, heartbeat: Duration) -> World {
        let mut world = World::new(size, slowest, seed);
        world.sample = |rank| rank % 997 < 64;
        world.heartbeat = HeartbeatTimeout::new(heartbeat);
        for rank in 0..size {
            world.arrive(rank);
        }
        while !world.ranks.iter().all(|rank| matches!(rank, Rank::Running(_))) {
            assert!(world.step(u64::MAX));
        }
        world.run_for(2 * slowest);
        world
    }

    pub(super) fn now(&self) -> Instant {
        self.epoch + TICK * self.tick as u32
    }

    pub(super) fn random(&mut self, below: u64) -> u64 {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.seed >> 33) % below
    }

    pub(super) fn arrive(&mut self, rank: usize) {
        if let Some(timeout) = self.heartbeat {
            self.detectors.insert(rank, FailureDetector::new(timeout, self.epoch, self.now()));
        }
        self.ranks[rank] = Rank::Starting(Client::new(rank, check_in(rank, self.ranks.len())).into());
        self.drive(rank, None);
    }

    pub(super) fn with_overlay(&mut self, rank: usize, act: impl FnOnce(&mut Overlay, Instant)) {
        let now = self.now();
        let Rank::Running(overlay) = &mut self.ranks[rank] else { panic!("rank {rank} is not running") };
        act(overlay, now);
        self.drive(rank, None);
    }

    pub(super) fn allow_pauses(&mut self) {
        for rank in 0..self.ranks.len() {
            self.with_overlay(rank, |overlay, _| overlay.allows_pauses = true);
        }
    }

    /// Resets all that `who` has open.
    pub(super) fn exit(&mut self, who: usize, then: Rank) {
        self.ranks[who] = then;
        self.detectors.remove(&who);
        let links: Vec<_> = (0..self.ends.len()).filter(|&end| self.ends[end].owner == who).collect();
        for end in links {
            self.close(Link(end));
        }
    }

    /// Ends a rank in sight of all that are in touch with it.
    pub(super) fn kill(&mut self, victim: usize) {
        let has_lost = |one: usize, other| {
            self.delivered[one].iter().any(|it| matches!(it, Delivery::News(News::Lost { rank, .. }) if *rank == other))
        };
        let is_in_touch = |rank| {
            !(self.is_cut)(rank, victim)
                && !(self.is_cut)(victim, rank)
                && !has_lost(rank, victim)
                && !has_lost(victim, rank)
        };
        let observers = (0..self.ranks.len()).map(is_in_touch).collect();
        self.seen_dead.entry(victim).or_insert(observers);
        self.exit(victim, Rank::Absent);
    }

    pub(super) fn run_for(&mut self, ticks: u64) {
        let end = self.tick + ticks;
        while self.step(end) {}
        self.tick = end;
    }

    pub(super) fn is_up(&self, who: usize) -> bool {
        if who == ROOT { self.root.is_some() } else { matches!(self.ranks[who], Rank::Starting(_) | Rank::Running(_)) }
    }

    /// Does for one machine what its reactor would, and adds the events that come of that to `event`.
    fn take_turn(&mut self, who: usize, mut event: Option<Event>) -> Vec<Event> {
        let now = self.now();
        let Some(detector) = self.detectors.get_mut(&who) else { return Vec::from_iter(event) };
        match &mut event {
            Some(Event::Linked { link, peer, liveness, .. }) if *peer != ROOT => {
                *liveness = Some(detector.watch(*link))
            }
            Some(Event::Frame { link, .. }) => detector.hear(*link, None, now),
            _ => {}
        }
        let mut events = Vec::from_iter(detector.resume(now).map(Event::Paused).into_iter().chain(event));
        if let Some(probes) = detector.tick(now) {
            // The kernel of a rank that is stopped still answers.
            let answers = |peer| self.is_up(peer) && !(self.is_cut)(who, peer) && !(self.is_cut)(peer, who);
            let doubtful = probes.iter().filter(|probe| probe.is_in_doubt).map(|probe| probe.connection);
            let answered = Vec::from_iter(doubtful.filter(|link| answers(self.ends[link.0 ^ 1].owner)));
            for (&peer, inbox) in self.stopped.iter().filter(|(peer, _)| answers(**peer)) {
                let is_dialed = inbox.iter().any(|packet| matches!(*packet, Packet::Dial(from) if from == who));
                events.extend(is_dialed.then_some(Event::HostAnswers { peer }));
            }
            if let Some(detector) = self.detectors.get_mut(&who) {
                answered.into_iter().for_each(|link| detector.hear_host(link));
            }
            let wants_ticks = matches!(&self.ranks[who], Rank::Running(overlay) if overlay.wants_ticks());
            if wants_ticks || probes.iter().any(|probe| probe.is_in_doubt) {
                events.push(Event::Tick);
            }
            for Probe { connection, beat, .. } in probes {
                self.transmit(connection, |other_end| Packet::Beat(other_end, beat));
            }
        }
        events
    }

    /// Does for one machine what its event loop would.
    pub(super) fn drive(&mut self, who: usize, event: Option<Event>) {
        let now = self.now();
        let events = self.take_turn(who, event);
        let mut actions = Vec::new();
        let mut timer = None;
        let mut exit = None;
        match (self.ranks.get_mut(who), &mut self.root) {
            (None, Some(root)) => {
                for event in events {
                    root.handle(event, now);
                }
                root.handle_timeout(now);
                actions.extend(iter::from_fn(|| root.poll_action()));
                timer = root.poll_timeout();
                self.root.take_if(|root| root.is_finished(now));
            }
            (Some(Rank::Starting(client)), _) => {
                for event in events {
                    client.handle(event, now);
                }
                actions.extend(iter::from_fn(|| client.poll_action()));
                match client.outcome(now) {
                    Some(Ok(())) => self.promote(who),
                    Some(Err(error)) => exit = Some(Rank::Failed(error)),
                    None => {}
                }
            }
            (Some(Rank::Running(overlay)), _) => {
                for event in events {
                    overlay.handle(event, now);
                }
                overlay.handle_timeout(now);
                for (&rank, _) in self.seen_dead.iter().filter(|(_, observers)| observers[who]) {
                    if overlay.awaits_proof(rank) {
                        overlay.certify_death(rank, now);
                    }
                }
                actions.extend(iter::from_fn(|| overlay.poll_action()));
                self.delivered[who].extend(iter::from_fn(|| overlay.poll_delivery()));
                timer = overlay.poll_timeout();
                exit = overlay.has_left(now).then_some(Rank::Absent);
            }
            _ => {}
        }
        for action in actions {
            self.act(who, action);
        }
        let next_tick = self.detectors.get(&who).map(|detector| detector.next_tick);
        if let Some(time) = timer.into_iter().chain(next_tick).min()
            && self.timers.insert(who, time) != Some(time)
        {
            self.send(who, ticks(time - now), Packet::Timer);
        }
        if let Some(then) = exit {
            self.exit(who, then);
        }
    }

    pub(super) fn promote(&mut self, rank: usize) {
        let Rank::Starting(client) = std::mem::replace(&mut self.ranks[rank], Rank::Absent) else { unreachable!() };
        if (self.sample)(rank) {
            assert!(client.directory().unwrap().0.into_iter().eq((0..self.ranks.len()).map(contact)));
        }
        let (overlay, early) = client.into_overlay(self.heartbeat, self.now());
        (self.ranks[rank], self.delivered[rank]) = (Rank::Running(overlay.into()), early);
        self.send(rank, 0, Packet::Timer);
    }
}
