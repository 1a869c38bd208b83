// SPDX-License-Identifier: Apache-2.0
//! The news that a rank has heard.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::wire::{Item, Round};

/// The first member of a side, and the number of its claim.
pub(super) type ClaimId = (usize, u64);

/// What a rank hears, once. Nothing about a rank follows `Lost`, and only `Told` can follow `Left`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum News {
    /// It had something to tell everybody.
    Announced {
        /// Which rank.
        rank: usize,
        /// What it announced.
        bytes: Vec<u8>,
    },
    /// It closed its mesh.
    Left {
        /// Which rank.
        rank: usize,
        /// What it gave as the reason.
        reason: String,
    },
    /// It hung up with no goodbye, or fell silent. Either way it may be alive.
    Lost {
        /// Which rank.
        rank: usize,
        /// How that showed.
        reason: String,
    },
    /// Its process has not run for a heartbeat timeout, but its host answers. This comes only where pauses are allowed.
    Paused {
        /// Which rank.
        rank: usize,
    },
    /// It runs again after that.
    Woke {
        /// Which rank.
        rank: usize,
    },
    /// It had something to tell this rank.
    Told {
        /// Which rank.
        rank: usize,
        /// What it told.
        bytes: Vec<u8>,
    },
    /// The others have declared this rank lost. No news follows.
    Expelled {
        /// Why they did.
        reason: String,
    },
}

/// Every link carries the whole event log in order, so nothing overtakes what its sender had heard.
#[derive(Default)]
pub(super) struct EventLog {
    items: Vec<Item>,
    announced: HashMap<usize, u64>,
    /// For each rank that has gone, the item that says so.
    ends: HashMap<usize, usize>,
    /// For each rank that has gone or resigned, the first item that says so.
    out: BTreeMap<usize, usize>,
    /// The lost ranks that a process watcher has seen dead.
    dead: HashSet<usize>,
    /// The members of each claim, unless it is withdrawn.
    claims: HashMap<ClaimId, Option<Arc<[usize]>>>,
    decided: u64,
    /// For each rank that has been paused, how often it has woken, and whether it is paused now.
    pauses: HashMap<usize, (u64, bool)>,
}

impl EventLog {
    /// Keeps `item` if it is new.
    pub(super) fn record(&mut self, item: &Item) -> bool {
        let rank = item.rank();
        let index = self.items.len();
        match item {
            Item::Decided { instance, .. } if *instance != self.decided => return false,
            Item::Decided { .. } => self.decided += 1,
            Item::Dead { .. } if !self.awaits_proof(rank) => return false,
            Item::Dead { .. } => _ = self.dead.insert(rank),
            Item::Claimed { number, .. } if self.claims.contains_key(&(rank, *number)) => return false,
            Item::Claimed { number, members, .. } => _ = self.claims.insert((rank, *number), Some(members.clone())),
            Item::Withdrawn { number, .. } if self.claim((rank, *number)).is_none() => return false,
            Item::Withdrawn { number, .. } => _ = self.claims.insert((rank, *number), None),
            _ if self.has_gone(rank) => return false,
            Item::Announced { number, .. } if *number != self.announced(rank) => return false,
            Item::Announced { .. } => *self.announced.entry(rank).or_default() += 1,
            Item::Paused { number, .. } if self.pauses_of(rank) != (*number, false) => return false,
            Item::Paused { number, .. } => _ = self.pauses.insert(rank, (*number, true)),
            Item::Woke { number, .. } if self.pauses_of(rank) != (*number, true) => return false,
            Item::Woke { number, .. } => _ = self.pauses.insert(rank, (number + 1, false)),
            Item::Resigned { .. } if self.is_out(rank) => return false,
            Item::Resigned { .. } => _ = self.out.insert(rank, index),
            Item::Left { .. } | Item::Lost { .. } => {
                self.ends.insert(rank, index);
                self.out.entry(rank).or_insert(index);
            }
        }
        self.items.push(item.clone());
        true
    }

    pub(super) fn items(&self) -> &[Item] {
        &self.items
    }

    pub(super) fn announced(&self, rank: usize) -> u64 {
        self.announced.get(&rank).copied().unwrap_or(0)
    }

    pub(super) fn pauses_of(&self, rank: usize) -> (u64, bool) {
        self.pauses.get(&rank).copied().unwrap_or_default()
    }

    pub(super) fn round(&self) -> Round {
        Round { instance: self.decided, out: self.out.len() }
    }

    pub(super) fn has_gone(&self, rank: usize) -> bool {
        self.ends.contains_key(&rank)
    }

    pub(super) fn is_lost(&self, rank: usize) -> bool {
        self.ends.get(&rank).is_some_and(|&index| matches!(self.items[index], Item::Lost { .. }))
    }

    /// Whether it has gone or resigned.
    pub(super) fn is_out(&self, rank: usize) -> bool {
        self.out.contains_key(&rank)
    }

    pub(super) fn out(&self) -> impl Iterator<Item = usize> {
        self.out.keys().copied()
    }

    /// Whether it is lost, and no process watcher has seen it dead.
    pub(super) fn awaits_proof(&self, rank: usize) -> bool {
        self.is_lost(rank) && !self.dead.contains(&rank)
    }

    /// Whether it is sure to be on no side: it is dead, or has said goodbye and does not live on.
    pub(super) fn is_out_of_job(&self, rank: usize) -> bool {
        let first = self.out.get(&rank).map(|&index| &self.items[index]);
        self.dead.contains(&rank)
            || matches!(first, Some(Item::Left { lives_on: false, .. } | Item::Resigned { lives_on: false, .. }))
    }

    /// Those that are out but may not know it, in order.
    pub(super) fn missing(&self) -> impl Iterator<Item = usize> {
        let items = self.out.values().map(|&index| &self.items[index]);
        items.filter(|item| matches!(item, Item::Lost { rank, .. } if !self.dead.contains(rank))).map(Item::rank)
    }

    /// The members of a claim that stands.
    pub(super) fn claim(&self, claim: ClaimId) -> Option<&[usize]> {
        self.claims.get(&claim)?.as_deref()
    }

    pub(super) fn claims(&self) -> impl Iterator<Item = &[usize]> {
        self.claims.values().filter_map(Option::as_deref)
    }

    /// Why it has resigned, or else why it has gone.
    pub(super) fn why_out(&self, rank: usize) -> Option<String> {
        self.items[*self.out.get(&rank)?].reason()
    }

    pub(super) fn why_lost(&self, rank: usize) -> Option<String> {
        self.items[*self.ends.get(&rank)?].reason()
    }
}

impl Item {
    /// Whom it is about.
    pub(super) fn rank(&self) -> usize {
        let (Item::Announced { rank, .. }
        | Item::Left { rank, .. }
        | Item::Lost { rank, .. }
        | Item::Resigned { rank, .. }
        | Item::Decided { rank, .. }
        | Item::Dead { rank }
        | Item::Claimed { rank, .. }
        | Item::Withdrawn { rank, .. }
        | Item::Paused { rank, .. }
        | Item::Woke { rank, .. }) = self;
        *rank
    }

    /// Why that rank is out, as the others put it.
    fn reason(&self) -> Option<String> {
        match self {
            Item::Lost { reason, has_hung_up: false, .. } => Some(format!("{reason}, and it may still be alive")),
            Item::Left { reason, .. } | Item::Lost { reason, .. } | Item::Resigned { reason, .. } => {
                Some(reason.to_string())
            }
            _ => None,
        }
    }
}
