// SPDX-License-Identifier: Apache-2.0
//! What a rank's calls to agree, branch, shrink and grow wait for.

use std::collections::{HashMap, HashSet};

use crate::base::{Error, Result};
use crate::membership::Agreement;
use crate::wire::{BranchMessage, Invitation, Nonce};

/// A rank that has gone or resigned. Its messages may still be on the way.
#[derive(Clone)]
pub(super) struct Departure {
    pub(super) rank: usize,
    pub(super) reason: String,
    pub(super) is_lost: bool,
}

#[derive(Default)]
pub(super) struct View {
    /// In the order in which they were heard of. One that resigns and then goes is there twice.
    pub(super) departures: Vec<Departure>,
    pub(super) paused: HashSet<usize>,
    /// How many agreements this rank has called, and how many of their answers it has taken.
    pub(super) called: u64,
    pub(super) answered: u64,
    /// The latest agreement, after its number.
    pub(super) agreed: Option<(u64, Result<Agreement>)>,
    /// Whom an agreement waits for, and whether that is sure.
    pub(super) awaited: (Vec<usize>, bool),
    /// How this rank's latest claim has ended, after its number.
    pub(super) claim_outcome: Option<(u64, Result<()>)>,
    /// Each rank's latest wish to branch with this one: its ticket, and the attempt that it is done with.
    pub(super) requests: HashMap<usize, (u64, Option<Nonce>)>,
    /// The ticket of this rank's latest attempt to branch, and what has come for it.
    pub(super) ticket: u64,
    pub(super) invitation: Option<Invitation>,
    pub(super) cancellation: Option<Error>,
    /// For each first member, its last attempt that this rank was part of.
    pub(super) spent: HashMap<usize, Nonce>,
}

impl View {
    pub(super) fn depart(&mut self, rank: usize, reason: &str, is_lost: bool) {
        self.paused.remove(&rank);
        self.departures.push(Departure { rank, reason: reason.into(), is_lost });
    }

    /// The first of `ranks` to have departed, as an error.
    pub(super) fn gone(&self, mut ranks: impl FnMut(usize) -> bool) -> Option<Error> {
        let Departure { rank, reason, .. } = self.departures.iter().find(|it| ranks(it.rank))?.clone();
        Some(Error::Gone { rank, reason })
    }

    pub(super) fn has_lost(&self, rank: usize) -> bool {
        self.departures.iter().any(|it| it.rank == rank && it.is_lost)
    }

    pub(super) fn file(&mut self, from: usize, message: BranchMessage) {
        match message {
            BranchMessage::Request { ticket, spent } => _ = self.requests.insert(from, (ticket, spent)),
            BranchMessage::Invitation { ticket, invitation } if ticket == self.ticket => {
                self.invitation = Some(invitation)
            }
            BranchMessage::Cancelled { ticket, error } if ticket == self.ticket => self.cancellation = Some(error),
            BranchMessage::Invitation { .. } | BranchMessage::Cancelled { .. } => {}
        }
    }
}
