// SPDX-License-Identifier: Apache-2.0
//! One peer's puts to this rank: it opens and closes their paths, and carries out their notices.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::address::{Address, Endpoint};
use super::common::{Common, Owner};
use super::connector::OwnedPair;
use super::oob::{Answer, OobSocket, Question};
use super::sys::{Outcome, Request};
use crate::data::Key;
use crate::failover::{DEPTH, Receiver};

/// One credit at a time, and a slot for each notice.
const SHAPE: (usize, usize) = (1, DEPTH);

#[derive(Default)]
pub(super) struct Inbound {
    peer: usize,
    receiver: Receiver,
    pub(super) oob: OobSocket,
    ends: BTreeMap<u8, End>,
    /// The segments that the peer has been told of.
    shown: BTreeSet<Key>,
}

struct End {
    pair: OwnedPair,
    /// What the sender is to be told once it is connected.
    welcome: Option<Answer>,
    port: usize,
    address: Address,
    /// The port that it would be on, if that had not been down.
    stands_in_for: Option<usize>,
    /// Once it has been halted, the fault for which that was done, if any.
    halted_for: Option<Option<String>>,
}

impl Inbound {
    pub(super) fn new(peer: usize) -> Inbound {
        Inbound { peer, ..Inbound::default() }
    }

    pub(super) fn hear(&mut self, common: &mut Common) -> io::Result<()> {
        for question in self.oob.hear()? {
            match question {
                Question::Open { path, .. } if self.ends.contains_key(&path) => {
                    return Err(io::Error::other("it opened a path twice"));
                }
                Question::Open { path, port, attempt, from } => {
                    if let Err(error) = self.open(path, (port.into(), attempt), &from, common) {
                        self.oob.say(&Answer::Closed { path, taken: 0, fault: Some(error.to_string()) });
                    }
                }
                Question::Close { path } => self.halt(path, None, common),
                Question::Warn { path } => {
                    if let Some(end) = self.ends.get(&path) {
                        common.stats.warn(self.peer, end.port);
                    }
                }
                Question::Find(key) => {
                    self.shown.insert(key);
                    self.oob.say(&Answer::Found(key, common.memory.target(key)));
                }
            }
        }
        Ok(())
    }

    /// The sender's nearest port gets this rank's nearest, and so on by its `place`. Each failed attempt moves on to the next.
    fn open(
        &mut self,
        path: u8,
        (place, attempt): (usize, u32),
        from: &Endpoint,
        common: &mut Common,
    ) -> io::Result<()> {
        common.nics.refresh();
        let ports = &common.nics.ports;
        let mut partners = from.address.partners(ports.iter().map(|port| &port.addresses[..]));
        let turn = |steps: usize, count: usize| steps % count.max(1);
        let first_choice = partners.get(turn(place, partners.len())).map(|&(port, _)| port);
        let start = turn(place + attempt as usize, partners.len());
        partners.rotate_left(start);
        if partners.is_empty() {
            return Err(io::Error::other(format!("no port has an address for {}", from.address.kind)));
        }
        let Some(&(port, address)) = partners.iter().find(|&&(port, _)| ports[port].is_active) else {
            let faults = Vec::from_iter(partners.iter().filter_map(|(port, address)| ports[*port].fault(address)));
            return Err(io::Error::other(faults.join(", ")));
        };
        let stands_in_for = first_choice.filter(|&first| !ports[first].is_active);
        let name = ports[port].name.clone();
        let device = ports[port].device as u8;
        let connect = |pair: OwnedPair| common.connector.begin(&pair, address.route_to(from)).map(|()| pair);
        let pair = common.nics.queue_pair(port, SHAPE).map(OwnedPair::new).and_then(connect);
        let pair = pair.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        let welcome = Some(Answer::Opened { path, at: Endpoint::new(&name, address, &pair), device });
        common.owners.insert(pair.name, (Owner::Inbound(self.peer), path.into()));
        self.ends.insert(path, End { pair, welcome, port, address, stands_in_for, halted_for: None });
        Ok(())
    }

    /// Begins to close a path. Its notices must all be taken first, as a sender whose puts were acknowledged may
    /// have left. A path that is closed already has had its answer.
    fn halt(&mut self, path: u8, fault: Option<String>, common: &mut Common) {
        if let Some(end) = self.ends.get_mut(&path).filter(|end| end.halted_for.is_none()) {
            end.pair.halt();
            end.halted_for = Some(fault);
            common.halted.push((self.peer, path));
        }
    }

    /// The completions have been taken since the path was halted.
    pub(super) fn close(&mut self, path: u8, common: &mut Common) {
        if let Some(End { pair, halted_for, .. }) = self.ends.remove(&path) {
            common.owners.remove(&pair.name);
            drop(pair);
            let taken = self.receiver.close(path.into());
            let fault = halted_for.flatten();
            self.oob.say(&Answer::Closed { path, taken, fault });
        }
    }

    /// An error is the end of it.
    pub(super) fn complete(&mut self, path: usize, outcome: Outcome, common: &mut Common) -> Result<(), String> {
        let Some(End { pair, welcome, port, halted_for, .. }) = self.ends.get_mut(&(path as u8)) else { return Ok(()) };
        let mut health = Ok(());
        match outcome {
            Outcome::Connected => {
                if let Some(welcome) = welcome.take() {
                    self.oob.say(&welcome);
                }
            }
            Outcome::Received(slot) => {
                let notice;
                (notice, health) = pair.take(slot);
                self.receiver.handle_notice(path, bytemuck::cast(notice)).ok_or("it sent a notice twice")?;
                while let Some(notice) = self.receiver.poll() {
                    common.memory.carry_out(&notice)?;
                }
            }
            Outcome::Sent(_) => self.receiver.handle_credit_sent(path),
            Outcome::Failed(reason) => health = Err(io::Error::other(reason)),
        }
        if halted_for.is_some() {
            return Ok(());
        }
        let credit = |count| pair.post(&[Request::Send { message: [count; 8], tag: Some(0) }]);
        if let Err(error) = health.and_then(|()| self.receiver.poll_credit(path).map_or(Ok(()), credit)) {
            let fault = format!("{}: {error}", common.nics.ports[*port].name);
            if welcome.is_none() {
                common.stats.warn(self.peer, *port);
            }
            self.halt(path as u8, Some(fault), common);
        }
        Ok(())
    }

    /// The ports have been surveyed after an event.
    pub(super) fn review(&mut self, common: &mut Common) {
        let ports = &common.nics.ports;
        let closing = |(&path, end): (&u8, &End)| {
            let fault = ports[end.port].fault(&end.address);
            (fault.is_some() || end.stands_in_for.is_some_and(|port| ports[port].is_active)).then_some((path, fault))
        };
        for (path, fault) in Vec::from_iter(self.ends.iter().filter_map(closing)) {
            self.halt(path, fault, common);
        }
    }

    pub(super) fn withdraw(&mut self, key: Key) {
        if self.shown.remove(&key) {
            self.oob.say(&Answer::Withdrawn(key));
        }
    }
}
