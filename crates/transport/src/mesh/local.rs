// SPDX-License-Identifier: Apache-2.0
//! Ranks that are threads of one process, and need no network.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};

use super::mailbox::Mailbox;
use crate::base::{Error, Result, lock};
use crate::membership::{Agreement, are_rivals, prevails};

pub(super) struct Household {
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// For each rank that is not out, the values of its undecided calls to agree.
    values: BTreeMap<usize, VecDeque<u64>>,
    decided: u64,
    /// The sides that have gone on, and the ranks that live on in one.
    sides: Vec<Arc<[usize]>>,
    living_on: BTreeSet<usize>,
}

impl Household {
    pub(super) fn new(mailboxes: Vec<Arc<Mailbox>>) -> Household {
        let values = (0..mailboxes.len()).map(|rank| (rank, VecDeque::new())).collect();
        Household { mailboxes, table: Mutex::new(Table { values, ..Table::default() }) }
    }

    /// `rank` has left or resigned.
    pub(super) fn depart(&self, rank: usize, reason: &str) {
        let mut table = lock(&self.table);
        if table.values.remove(&rank).is_some() {
            for mailbox in &self.mailboxes {
                mailbox.amend(|view| view.depart(rank, reason, false));
                mailbox.mark_drained(rank, reason.into());
            }
            self.decide(&mut table);
        }
    }

    pub(super) fn agree(&self, rank: usize, value: u64) {
        let mut table = lock(&self.table);
        table.values.entry(rank).and_modify(|values| values.push_back(value));
        self.decide(&mut table);
    }

    /// The ranks that have yet to make their call of this number.
    pub(super) fn awaited(&self, call: u64) -> Vec<usize> {
        let table = lock(&self.table);
        let late = table.values.iter().filter(|(_, values)| table.decided + (values.len() as u64) < call);
        late.map(|(&rank, _)| rank).collect()
    }

    pub(super) fn set_lives_on(&self, rank: usize, lives_on: bool) {
        let living_on = &mut lock(&self.table).living_on;
        _ = if lives_on { living_on.insert(rank) } else { living_on.remove(&rank) };
    }

    /// Gives the outcome that an election would have. Here claims come one at a time, and no rank is silent.
    pub(super) fn claim(&self, members: Arc<[usize]>, is_forced: bool) -> Result<()> {
        let table = &mut *lock(&self.table);
        let has_loss = table.values.len() < self.mailboxes.len();
        let objects = |rank: &&usize| has_loss && table.living_on.contains(rank) && !members.contains(rank);
        let side = Vec::from_iter(table.values.keys().filter(|rank| !objects(rank)));
        let rest = Vec::from_iter(table.living_on.iter().filter(objects));
        let has_rival = table.sides.iter().any(|other| are_rivals(&members, other));
        if !is_forced && (has_rival || !prevails(side.len(), rest.len(), || side < rest)) {
            return Err(Error::left_out());
        }
        table.sides.push(members);
        Ok(())
    }

    fn decide(&self, table: &mut Table) {
        // A rank that has not called has `None`, which is less than any value.
        while let Some(least) = table.values.values().map(|values| values.front().copied()).min().flatten() {
            table.decided += 1;
            let agreement = Agreement { members: table.values.keys().copied().collect(), least };
            for (&rank, values) in &mut table.values {
                values.pop_front();
                self.mailboxes[rank].amend(|view| view.agreed = Some((table.decided, Ok(agreement.clone()))));
            }
        }
    }
}
