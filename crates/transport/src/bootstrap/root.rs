// SPDX-License-Identifier: Apache-2.0
//! The root takes check-ins, introduces neighbours, and gives all ranks one result of the start-up.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::job_check::{JobCheck, NAME_THE_JOBS, secrets_differ};
use crate::base::descriptors::SHORTAGE;
use crate::base::{Digest, Error, Result, WIRE_VERSION};
use crate::membership::distances;
use crate::socket::{Action, Event, Link};
use crate::wire::{CheckIn, Contact, Frame};

/// How long after a failure the root stays to tell ranks that have yet to come.
const LINGER: Duration = Duration::from_secs(10);
/// How long a disagreement is kept from the root's own process, which may exit on hearing of it.
const HOLD: Duration = Duration::from_secs(2);
/// The same if two jobs have come, so that the root is there to tell the ranks of both.
const LONG_HOLD: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    CheckedIn,
    Linking,
    Ready,
}

struct Registration {
    link: Link,
    contact: Contact,
    is_remote: bool,
    progress: Progress,
}

#[derive(Default)]
pub(crate) struct Root {
    /// The numbers by which a disagreement names the ranks, if not their own.
    names: Vec<usize>,
    callers: HashMap<Link, usize>,
    registrations: BTreeMap<usize, Registration>,
    /// The first rank to check in. All others must agree with it.
    first: Option<(usize, CheckIn)>,
    /// Every rank that has shown up, agreeing or not, and the largest size that one gave.
    seen: BTreeSet<usize>,
    expected: usize,
    ready: usize,
    /// A rank in the root's process, one on another host with where it has reached this one, and one that offers only loopback.
    host: Option<(usize, Link)>,
    remote: Option<(usize, IpAddr)>,
    loopback_only: Option<usize>,
    job_check: JobCheck,
    /// At an address: how long to wait, once all have come, for ranks of another job that would show a mix-up.
    pause: Option<Duration>,
    welcome_time: Option<Instant>,
    /// Other ranks 0 that wait for the port, and their ids.
    rivals: HashMap<Link, Option<Digest>>,
    /// Whether two jobs have come, and how many ranks of either.
    is_contested: bool,
    arrivals: usize,
    result: Option<Result<()>>,
    /// Until when the host is not told the result.
    hold: Option<Instant>,
    closing_time: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Root {
    /// The root closes at `closing_time` if nobody has come.
    pub(crate) fn new(closing_time: Option<Instant>, names: Vec<usize>) -> Root {
        Root { closing_time, names, ..Root::default() }
    }

    /// Rank 0's, to which other jobs may come. Unless its ranks have one id, it welcomes them only after `pause`.
    pub(crate) fn at_address(pause: Duration) -> Root {
        Root { pause: Some(pause), ..Root::default() }
    }

    pub(crate) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Linked { link, peer, version: WIRE_VERSION, .. } => _ = self.callers.insert(link, peer),
            Event::Linked { peer, version, .. } => {
                self.seen.insert(peer);
                self.disagree(versions_differ(peer, version, WIRE_VERSION), now);
            }
            Event::Frame { link, frame } => {
                self.received(link, frame, now);
                self.judge_rivals(now);
            }
            Event::Closed { link, reason, .. } => {
                self.rivals.remove(&link);
                if let Some(rank) = self.callers.remove(&link).filter(|&rank| self.is_checked_in(rank, link)) {
                    self.fail(Error::Gone { rank, reason: format!("{reason} during start-up") }, now);
                }
            }
            Event::LockedOut { peer } => self.job_check.note_locked_out(peer, now),
            Event::OutOfDescriptors { .. } => {
                self.disagree(format!("the process that takes check-ins {SHORTAGE}"), now)
            }
            Event::Unreachable { .. } | Event::HostAnswers { .. } | Event::Tick | Event::Paused(_) => {}
        }
        self.handle_timeout(now);
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if let Some(rank) =
            self.job_check.overdue(now, |rank| rank < self.expected && !self.registrations.contains_key(&rank))
        {
            self.disagree(secrets_differ(rank), now);
        }
        if self.welcome_time.take_if(|time| now >= *time).is_some() && self.result.is_none() {
            self.welcome();
        }
        if self.hold.is_some_and(|until| now >= until || self.all_have_come()) {
            self.release_host();
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        [self.hold.or(self.closing_time), self.welcome_time, self.job_check.poll_timeout()].into_iter().flatten().min()
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(crate) fn is_finished(&self, now: Instant) -> bool {
        (self.result.is_some() && self.all_have_come()) || self.closing_time.is_some_and(|time| now >= time)
    }

    /// Fails the start-up for a cause that ranks yet to come should hear too.
    pub(crate) fn disagree(&mut self, problem: String, now: Instant) {
        if self.result.is_none() {
            self.hold = Some(now + HOLD);
            self.fail(Error::Failed(problem), now);
        }
    }

    /// Fails the start-up of two jobs that both have `rank`. What is left of them could otherwise make up a third.
    fn contest(&mut self, rank: usize, now: Instant) {
        if self.result.is_none() {
            self.is_contested = true;
            self.hold = Some(now + LONG_HOLD);
            self.fail(Error::Failed(format!("duplicate rank: rank {rank} came twice; {NAME_THE_JOBS}")), now);
        }
    }

    /// A rival that has another id than all the ranks here is only waiting for its turn.
    fn judge_rivals(&mut self, now: Instant) {
        if self.rivals.values().any(|&id| self.job_check.could_be_of(id)) {
            self.contest(0, now);
        }
        if self.is_contested {
            self.arrivals += self.rivals.len();
            for link in std::mem::take(&mut self.rivals).into_keys() {
                self.tell(link);
            }
        }
    }

    fn all_have_come(&self) -> bool {
        self.expected > 0
            && (!self.is_contested || self.arrivals >= 2 * self.expected)
            && self.seen.len() >= self.expected
            && self.seen.range(..self.expected).count() == self.expected
    }

    fn is_checked_in(&self, rank: usize, link: Link) -> bool {
        self.registrations.get(&rank).is_some_and(|registration| registration.link == link)
    }

    fn received(&mut self, link: Link, frame: Frame, now: Instant) {
        let Some(&rank) = self.callers.get(&link) else { return };
        let all_checked_in = self.registrations.len() == self.expected;
        match (self.registrations.get_mut(&rank).filter(|registration| registration.link == link), frame) {
            _ if self.result == Some(Ok(())) => {}
            (None, Frame::CheckIn(check_in)) => self.check_in(link, rank, *check_in, now),
            (None, Frame::Rival(provenance)) => _ = self.rivals.insert(link, provenance.id),
            (_, Frame::Quit(_)) if self.host == Some((rank, link)) && self.hold.is_some() => self.release_host(),
            _ if self.result.is_some() => {}
            (Some(registration), Frame::Linking) if all_checked_in && registration.progress == Progress::CheckedIn => {
                registration.progress = Progress::Linking;
            }
            (Some(registration), Frame::Ready) if registration.progress == Progress::Linking => {
                registration.progress = Progress::Ready;
                self.ready += 1;
                if self.ready == self.expected {
                    self.conclude(Ok(()));
                }
            }
            (Some(_), Frame::WhoIsMissing(waited)) => {
                self.actions.push_back(Action::Send(link, Frame::Missing(self.timed_out(waited).into())));
            }
            (Some(_), Frame::Quit(error)) => match *error {
                Error::TimedOut { timeout, .. } => self.fail(self.timed_out(timeout), now),
                error => self.fail(error.for_peers_of(rank), now),
            },
            _ => self.fail(Error::Failed(format!("rank {rank} sent a frame that has no place in a check-in")), now),
        }
    }

    fn check_in(&mut self, link: Link, rank: usize, check_in: CheckIn, now: Instant) {
        self.seen.insert(rank);
        self.arrivals += 1;
        self.expected = self.expected.max(check_in.size);
        if check_in.hosts_root && self.host.is_none() {
            self.host = Some((rank, link));
            let checked_in = self
                .registrations
                .values()
                .map(|registration| Action::Send(registration.link, Frame::CheckedIn { host: Some(rank) }));
            self.actions.extend(checked_in);
        }
        self.actions.push_back(Action::Send(link, Frame::CheckedIn { host: self.host.map(|(rank, _)| rank) }));
        let other_job = self.job_check.objection(rank, check_in.provenance);
        if self.pause.is_some() && self.registrations.contains_key(&rank) && !self.job_check.has_one_id() {
            self.contest(rank, now);
        } else if let Some(problem) = other_job.or_else(|| self.objection(rank, &check_in)) {
            self.disagree(problem, now);
        }
        if self.result.is_some() {
            return self.tell(link);
        }
        self.closing_time = None;
        let is_remote = check_in.remote_root.is_some();
        self.registrations
            .insert(rank, Registration { link, contact: check_in.contact, is_remote, progress: Progress::CheckedIn });
        if self.registrations.len() == self.expected {
            let pause = self.pause.filter(|_| self.expected > 1 && !self.job_check.has_one_id());
            self.welcome_time = Some(now + pause.unwrap_or_default());
        }
    }

    fn welcome(&mut self) {
        let has_one_id = self.job_check.has_one_id();
        // Any address of this host leads to the root from here, so its own ranks cannot tell which are of use to others.
        let reached_at = self.remote.map(|(_, address)| address);
        if let Some(address) = reached_at {
            for registration in self.registrations.values_mut().filter(|registration| !registration.is_remote) {
                registration.contact.listen.promote(address);
            }
        }
        for (rank, registration) in &self.registrations {
            let own_address = reached_at.filter(|_| !registration.is_remote);
            let ahead = distances(self.expected).map(|distance| (rank + distance) % self.expected);
            let contacts = ahead.map(|peer| self.registrations[&peer].contact.clone()).collect();
            self.actions
                .push_back(Action::Send(registration.link, Frame::Welcome { contacts, has_one_id, own_address }));
        }
    }

    fn objection(&mut self, rank: usize, theirs: &CheckIn) -> Option<String> {
        let (first, ours) = self.first.get_or_insert_with(|| (rank, theirs.clone()));
        let name = |rank: usize| self.names.get(rank).copied().unwrap_or(rank);
        let differ = |what: &str, ours: &str, theirs: &str| {
            let first = name(*first);
            let rank = name(rank);
            Some(format!("ranks disagree on {what}: rank {first} has {ours}, rank {rank} has {theirs}"))
        };
        if theirs.size != ours.size {
            return differ("the world size", &ours.size.to_string(), &theirs.size.to_string());
        }
        if rank >= theirs.size {
            return Some(format!("rank {rank} is out of range for {} ranks", theirs.size));
        }
        if self.registrations.contains_key(&rank) {
            return Some(format!("duplicate rank: rank {} checked in twice", name(rank)));
        }
        for (name, _) in ours.terms.iter().chain(&theirs.terms) {
            let [ours, theirs] = [&*ours, theirs].map(|side| side.terms.iter().find(|term| term.0 == *name));
            if ours != theirs {
                let [ours, theirs] = [ours, theirs].map(|term| term.map_or("none", |(_, value)| value));
                return differ(name, ours, theirs);
            }
        }
        self.remote = self.remote.or(theirs.remote_root.map(|address| (rank, address)));
        self.loopback_only = self.loopback_only.or(theirs.contact.listen.is_loopback().then_some(rank));
        let (loopback_only, remote) = self.loopback_only.map(name).zip(self.remote.map(|(rank, _)| name(rank)))?;
        Some(format!(
            "rank {loopback_only} has only a loopback interface, but rank {remote} checked in from another host"
        ))
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        let absent: Vec<_> = (0..self.expected).filter(|rank| !self.registrations.contains_key(rank)).collect();
        if !absent.is_empty() {
            return Error::TimedOut { timeout, missing: absent, detail: String::new() };
        }
        let least = self.registrations.values().map(|registration| registration.progress).min();
        let missing = self
            .registrations
            .iter()
            .filter(|(_, registration)| Some(registration.progress) == least)
            .map(|(&rank, _)| rank);
        let detail = "all ranks checked in, but not all linked up".into();
        Error::TimedOut { timeout, missing: missing.collect(), detail }
    }

    fn fail(&mut self, error: Error, now: Instant) {
        if self.result.is_none() {
            self.closing_time = Some(now + LINGER);
            self.conclude(Err(error));
        }
    }

    fn conclude(&mut self, result: Result<()>) {
        self.result = Some(result);
        let mut links: Vec<_> = self.registrations.values().map(|registration| registration.link).collect();
        links.sort_by_key(|&link| self.is_host(link));
        for link in links {
            self.tell(link);
        }
    }

    fn is_host(&self, link: Link) -> bool {
        self.host.is_some_and(|(_, host)| host == link)
    }

    fn release_host(&mut self) {
        self.hold = None;
        if let Some((_, link)) = self.host {
            self.tell(link);
        }
    }

    fn tell(&mut self, link: Link) {
        if let Some(result) = self.result.as_ref().filter(|_| self.hold.is_none() || !self.is_host(link)) {
            self.actions.push_back(Action::Send(link, Frame::Finished(result.clone().map_err(Box::new))));
        }
    }
}

pub(super) fn versions_differ(rank: usize, its: u32, roots: u32) -> String {
    format!("ranks disagree on the wire version: rank {rank} has {its}, the process that takes check-ins has {roots}")
}
