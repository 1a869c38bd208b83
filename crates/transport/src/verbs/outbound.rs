// SPDX-License-Identifier: Apache-2.0
//! This rank's puts to one peer: it does what their [`Sender`] wants.

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use super::address::{Address, Endpoint};
use super::common::{Common, Owner};
use super::connector::OwnedPair;
use super::memory::{TRESPASS, Target};
use super::oob::{Answer, OobSocket, Question};
use super::sys::{Outcome, Request};
use crate::base::event_loop;
use crate::data::{Event, Key};
use crate::failover::{Action, CREDIT_STEP, DEPTH, Fragment, Sender, Write};

/// Two requests for each fragment, and a slot for each credit that they can earn.
const SHAPE: (usize, usize) = (2 * DEPTH, DEPTH / CREDIT_STEP + 1);
/// Other tags are the low bits of a count of fragments.
const PROBE: u16 = u16::MAX;
const COUNT_MASK: u64 = (1 << 15) - 1;

pub(super) struct Outbound {
    peer: usize,
    pub(super) sender: Sender,
    pub(super) oob: OobSocket,
    /// One for each path.
    ends: Vec<Option<End>>,
    /// The peer's segments that have been asked for, once it has answered.
    targets: BTreeMap<Key, Option<Target>>,
}

struct End {
    pair: OwnedPair,
    address: Address,
    /// Its ports, for messages.
    name: String,
    their_device: usize,
    batch: Vec<Request>,
}

impl Outbound {
    pub(super) fn new(peer: usize, common: &Common) -> Outbound {
        let paths = 0..common.nics.ports.len() * common.queue_pairs;
        let nearness = paths.clone().map(|path| common.nics.ports[common.port_of(path)].is_near);
        let (sender, ends) = (Sender::new(nearness, common.outage_timeout), paths.map(|_| None).collect());
        Outbound { peer, sender, oob: OobSocket::default(), ends, targets: BTreeMap::new() }
    }

    /// Tells whether it did anything. An error is the end of it.
    pub(super) fn step(&mut self, common: &mut Common, events: &mut Vec<Event>) -> Result<bool, Event> {
        let mut has_worked = self.post(common).map_err(|reason| Event::Broken { peer: self.peer, reason })?;
        while let Some(action) = self.sender.poll(common.now) {
            has_worked = true;
            match action {
                Action::Sent(id) => events.push(Event::Sent(id)),
                Action::Open { path, attempt } => {
                    if let Err(error) = self.open(path, attempt, common) {
                        self.sender.handle_closed(path, 0, Some(error.to_string()), common.now);
                    }
                }
                Action::Close { path } => {
                    self.shut(path, common);
                    self.oob.say(&Question::Close { path: path as u8 });
                }
                Action::Lost(reason) => common.note_failover(self.peer, &reason),
                Action::Regained { path } => common.note_recovery(self.peer, common.port_of(path)),
                Action::GiveUp(reason) => return Err(Event::Unreachable { peer: self.peer, reason }),
            }
        }
        Ok(has_worked)
    }

    fn open(&mut self, path: usize, attempt: u32, common: &mut Common) -> io::Result<()> {
        common.nics.refresh();
        let index = common.port_of(path);
        let port = &common.nics.ports[index];
        let name = port.name.clone();
        let address = port.addresses.first().copied().filter(|_| port.is_active);
        let address = address.ok_or_else(|| io::Error::other(format!("{name} is down")))?;
        let pair =
            common.nics.queue_pair(index, SHAPE).map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        let from = Endpoint::new(&name, address, &pair);
        self.oob.say(&Question::Open { path: path as u8, port: index as u8, attempt, from });
        common.owners.insert(pair.name, (Owner::Outbound(self.peer), path));
        self.ends[path] = Some(End { pair: OwnedPair::new(pair), address, name, their_device: 0, batch: Vec::new() });
        Ok(())
    }

    /// Returns the path's name, if it was open.
    fn shut(&mut self, path: usize, common: &mut Common) -> Option<String> {
        let End { pair, name, .. } = self.ends[path].take()?;
        common.owners.remove(&pair.name);
        Some(name)
    }

    fn fail(&mut self, path: usize, reason: impl std::fmt::Display, now: Instant) {
        if let Some(end) = &self.ends[path] {
            self.sender.handle_error(path, format!("{} ({reason})", end.name), now);
        }
    }

    fn post(&mut self, common: &Common) -> Result<bool, String> {
        let mut has_posted = false;
        while let Some(&Fragment { write, notice }) = self.sender.peek() {
            if write.is_some() && !self.targets.contains_key(&notice.key) {
                self.targets.insert(notice.key, None);
                self.oob.say(&Question::Find(notice.key));
            }
            let target = self.targets.get(&notice.key).and_then(Option::as_ref);
            if write.is_some() && target.is_none() {
                break;
            }
            let Some((path, fragment)) = self.sender.post() else { break };
            let end = self.ends[path].as_mut().ok_or("a path is up without a queue pair")?;
            if let Some((Write { source, offset, bytes }, target)) = write.zip(target) {
                let key = common.memory.source_key(source, bytes, common.nics.ports[common.port_of(path)].device);
                let source = (source, key.ok_or("a put's source is not registered")?);
                let target =
                    target.locate(offset, bytes, end.their_device).ok_or_else(|| format!("this rank {TRESPASS}"))?;
                end.batch.push(Request::Write { source, target, bytes, tag: None });
            }
            let tag = fragment.is_large().then(|| tag_of(self.sender.posted(path)));
            end.batch.push(Request::Send { message: bytemuck::cast(notice), tag });
            has_posted = true;
        }
        for path in 0..self.ends.len() {
            let Some(End { pair, batch, .. }) = &mut self.ends[path] else { continue };
            // One completion vouches for the whole batch.
            let Some(Request::Send { tag, .. }) = batch.last_mut() else { continue };
            *tag = Some(tag_of(self.sender.posted(path)));
            let outcome = pair.post(batch);
            batch.clear();
            outcome.unwrap_or_else(|error| self.fail(path, error, common.now));
        }
        Ok(has_posted)
    }

    pub(super) fn complete(&mut self, path: usize, outcome: Outcome, common: &Common) {
        let (Some(end), now) = (&self.ends[path], common.now) else { return };
        match outcome {
            Outcome::Connected => {
                // A write of nothing needs no key.
                let probe = Request::Write { source: (0, 0), target: (0, 0), bytes: 0, tag: Some(PROBE) };
                end.pair.post(&[probe]).unwrap_or_else(|error| self.fail(path, error, now));
            }
            Outcome::Sent(PROBE) => self.sender.handle_probed(path),
            Outcome::Sent(tag) => {
                let posted = self.sender.posted(path);
                self.sender.handle_acknowledged(path, posted - (posted.wrapping_sub(tag.into()) & COUNT_MASK));
            }
            Outcome::Received(slot) => {
                let ([count, ..], freed) = end.pair.take(slot);
                self.sender.handle_credit(path, count);
                freed.unwrap_or_else(|error| self.fail(path, error, now));
            }
            Outcome::Failed(reason) => {
                if self.sender.is_up(path) {
                    common.stats.warn(self.peer, common.port_of(path));
                    self.oob.say(&Question::Warn { path: path as u8 });
                }
                self.fail(path, reason, now);
            }
        }
    }

    /// The paths from `port` will be probed, and are soon back if the warning was groundless.
    pub(super) fn heed_warning(&mut self, port: usize, common: &Common) {
        for path in common.paths_from(port) {
            if common.outage_timeout.is_some() && self.sender.is_up(path) {
                self.fail(path, "another connection has lost it", common.now);
            }
        }
    }

    pub(super) fn hear(&mut self, common: &mut Common) -> io::Result<()> {
        for answer in self.oob.hear()? {
            match answer {
                Answer::Opened { path, at, device } => {
                    let Some(Some(end)) = self.ends.get_mut(usize::from(path)) else { continue };
                    end.name = format!("{} to {}", end.name, at.port);
                    end.their_device = device.into();
                    event_loop::log_debug(format_args!(
                        "probing {} to rank {} by {:?}",
                        end.name, self.peer, at.address.kind
                    ));
                    let outcome = common.connector.begin(&end.pair, end.address.route_to(&at));
                    outcome.unwrap_or_else(|error| self.fail(path.into(), error, common.now));
                }
                Answer::Closed { path, taken, fault } if usize::from(path) < self.ends.len() => {
                    if fault.is_some() && self.sender.is_up(path.into()) {
                        common.stats.warn(self.peer, common.port_of(path.into()));
                    }
                    let name = self.shut(path.into(), common).unwrap_or_default();
                    let fault = fault.map(|reason| format!("{name} (at the far end, {reason})"));
                    self.sender.handle_closed(path.into(), taken, fault, common.now);
                }
                Answer::Found(key, Some(target)) => drop(self.targets.insert(key, Some(target))),
                Answer::Withdrawn(key) => drop(self.targets.remove(&key)),
                Answer::Found(..) | Answer::Closed { .. } => {
                    return Err(io::Error::other(format!("this rank {TRESPASS}")));
                }
            }
        }
        Ok(())
    }

    /// The ports have been surveyed after an event.
    pub(super) fn review(&mut self, common: &Common) {
        for path in 0..self.ends.len() {
            let port = &common.nics.ports[common.port_of(path)];
            match &self.ends[path] {
                Some(end) => {
                    if let Some(fault) = port.fault(&end.address) {
                        self.fail(path, fault, common.now);
                    }
                }
                None if port.is_active => self.sender.handle_port_up(path),
                None => {}
            }
        }
    }
}

fn tag_of(count: u64) -> u16 {
    (count & COUNT_MASK) as u16
}
