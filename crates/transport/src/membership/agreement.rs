// SPDX-License-Identifier: Apache-2.0
//! How the ranks that remain agree on who they are.
//!
//! This is Paxos, with a round for each set of ranks that are out. Calls go up a tree; the root proposes
//! once all members have called; acceptances go up; and the decision is news once all have accepted.
//! A root proposes the latest proposal that any member has accepted, so a decision outlives its bearers.
//!
//! A message never overtakes its sender's news. So a receiver knows of all who are out in the sender's round,
//! and two that count as many have the same ones in mind.

use std::collections::{HashSet, VecDeque};

use super::election::prevails;
use super::event_log::EventLog;
use super::tree::Tree;
use crate::base::{Error, Result};
use crate::wire::{Decision, Item, Message, Round, Vote};

/// What all ranks that succeed in one [`Mesh::agree`](crate::control::Mesh::agree) get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The ranks that took part, in rising order. This rank is among them.
    pub members: Vec<usize>,
    /// The least of their values.
    pub least: u64,
}

pub(super) enum Output {
    Post(usize, Message),
    Spread(Item),
    Awaited { ranks: Vec<usize>, by_root: bool },
}

/// What the root has of a round.
#[derive(Default)]
struct Tally {
    /// Who has called, or once there is a proposal, who has accepted it.
    heard: HashSet<usize>,
    least: Option<u64>,
    latest: Option<(usize, Decision)>,
    proposal: Option<Decision>,
    /// Whether all have called, and are a minority unless more deaths are proved.
    is_held: bool,
}

/// A rank's part in agreements. It passes votes on whether it has called or not.
#[derive(Default)]
pub(super) struct Consensus {
    rank: usize,
    size: usize,
    /// Of this rank's calls that are undecided. One that has timed out still counts.
    values: VecDeque<u64>,
    round: Round,
    has_called: bool,
    awaits_proofs: bool,
    accepted: Option<(usize, Decision)>,
    tally: Tally,
    pub(super) outputs: VecDeque<Output>,
}

impl Consensus {
    pub(super) fn new(rank: usize, size: usize) -> Consensus {
        Consensus { rank, size, ..Consensus::default() }
    }

    pub(super) fn call(&mut self, value: u64) {
        self.values.push_back(value);
    }

    /// Finds out whom the round waits for.
    pub(super) fn ask(&mut self, log: &EventLog) {
        self.handle(self.round, Vote::Asked { rank: self.rank }, log);
    }

    /// What a new decision means for this rank's oldest call.
    pub(super) fn conclude(&mut self, decision: &Decision) -> Option<Result<Agreement>> {
        self.accepted = None;
        self.values.pop_front()?;
        let members = (0..self.size).filter(|rank| decision.out.binary_search(rank).is_err()).collect();
        Some(match decision.least {
            Some(least) => Ok(Agreement { members, least }),
            None => Err(Error::Minority { reachable: members }),
        })
    }

    /// Catches up with the event log, and with this rank's calls. While it `awaits_proofs` of deaths, it finds no minority.
    pub(super) fn review(&mut self, log: &EventLog, awaits_proofs: bool) {
        self.awaits_proofs = awaits_proofs;
        if self.round != log.round() {
            self.round = log.round();
            self.has_called = false;
            self.tally = Tally::default();
        }
        if std::mem::take(&mut self.tally.is_held) {
            self.propose(&Tree { size: self.size, log });
        }
        if let (false, Some(&value)) = (self.has_called, self.values.front()) {
            self.has_called = true;
            self.handle(self.round, Vote::Called { rank: self.rank, value, accepted: self.accepted.clone() }, log);
        }
    }

    pub(super) fn handle(&mut self, round: Round, vote: Vote, log: &EventLog) {
        if round != self.round || log.is_out(self.rank) {
            return;
        }
        let tree = Tree { size: self.size, log };
        match (vote, tree.parent(self.rank)) {
            (Vote::Proposed(proposal), _) => {
                for child in tree.children(self.rank) {
                    self.post(child, Vote::Proposed(proposal.clone()));
                }
                self.accepted = Some((round.out, proposal));
                self.handle(round, Vote::Accepted { rank: self.rank }, log);
            }
            (Vote::Answered { rank, awaited, by_root }, _) => self.answer(rank, awaited, by_root, &tree),
            (Vote::Asked { rank }, Some(parent)) => {
                self.answer(rank, vec![parent], false, &tree);
                self.post(parent, Vote::Asked { rank });
            }
            (vote, Some(parent)) => self.post(parent, vote),
            (Vote::Asked { rank }, None) => {
                let awaited = tree.members().filter(|rank| !self.tally.heard.contains(rank)).collect();
                self.answer(rank, awaited, true, &tree);
            }
            (Vote::Called { rank, value, accepted }, None) => {
                let Tally { least, latest, .. } = &mut self.tally;
                *least = Some(least.map_or(value, |least| least.min(value)));
                *latest = latest.take().into_iter().chain(accepted).max_by_key(|(out, _)| *out);
                if self.completes_tally(rank) {
                    self.propose(&tree);
                }
            }
            (Vote::Accepted { rank }, None) => {
                if let (true, Some(decision)) = (self.completes_tally(rank), self.tally.proposal.clone()) {
                    self.decide(decision);
                }
            }
        }
    }

    fn completes_tally(&mut self, rank: usize) -> bool {
        self.tally.heard.insert(rank) && self.tally.heard.len() == self.size - self.round.out
    }

    fn propose(&mut self, tree: &Tree) {
        let out = || tree.log.out().collect();
        // The missing may be deciding among themselves. The root is the lowest member.
        let members = self.tally.heard.len();
        let missing = tree.log.missing().count();
        if !prevails(members, missing, || tree.log.missing().all(|rank| rank > self.rank)) {
            self.tally.is_held = self.awaits_proofs;
            if !self.tally.is_held {
                self.decide(Decision { out: out(), least: None });
            }
            return;
        }
        let proposal = self.tally.latest.take().map_or(Decision { out: out(), least: self.tally.least }, |(_, it)| it);
        self.tally = Tally { proposal: Some(proposal.clone()), ..Tally::default() };
        self.handle(self.round, Vote::Proposed(proposal), tree.log);
    }

    fn decide(&mut self, decision: Decision) {
        let item = Item::Decided { rank: self.rank, instance: self.round.instance, decision };
        self.outputs.push_back(Output::Spread(item));
    }

    fn answer(&mut self, rank: usize, awaited: Vec<usize>, by_root: bool, tree: &Tree) {
        match tree.children(self.rank).take_while(|&child| child <= rank).last() {
            Some(child) => self.post(child, Vote::Answered { rank, awaited, by_root }),
            None => self.outputs.push_back(Output::Awaited { ranks: awaited, by_root }),
        }
    }

    fn post(&mut self, peer: usize, vote: Vote) {
        self.outputs.push_back(Output::Post(peer, Message::Vote(self.round, vote)));
    }
}
