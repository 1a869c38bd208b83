// SPDX-License-Identifier: Apache-2.0
//! The receiving end: it puts notices in order, and counts them for each path.

use std::collections::BTreeMap;

use super::Notice;
use super::credit::CREDIT_STEP;

#[derive(Debug, Default)]
pub(crate) struct Receiver {
    /// The number of the next notice to carry out, and those that have come from there on.
    next: u64,
    held: BTreeMap<u64, Notice>,
    paths: BTreeMap<usize, Counts>,
}

/// Of the notices on a path since it was opened.
#[derive(Debug, Default)]
struct Counts {
    taken: u64,
    credited: u64,
    /// One credit travels at a time, so the queue for them cannot fill.
    is_crediting: bool,
}

impl Receiver {
    /// Refuses a notice that has come before.
    pub(crate) fn handle_notice(&mut self, path: usize, notice: Notice) -> Option<()> {
        self.paths.entry(path).or_default().taken += 1;
        (notice.number >= self.next && self.held.insert(notice.number, notice).is_none()).then_some(())
    }

    /// The next notice to carry out. The writes of its fragment and of all earlier ones have landed.
    pub(crate) fn poll(&mut self) -> Option<Notice> {
        let notice = self.held.remove(&self.next)?;
        self.next += 1;
        Some(notice)
    }

    /// The count to send back along `path`, if one is due.
    pub(crate) fn poll_credit(&mut self, path: usize) -> Option<u64> {
        let counts = self.paths.get_mut(&path)?;
        (!counts.is_crediting && counts.taken - counts.credited >= CREDIT_STEP as u64).then(|| {
            counts.credited = counts.taken;
            counts.is_crediting = true;
            counts.taken
        })
    }

    pub(crate) fn handle_credit_sent(&mut self, path: usize) {
        self.paths.entry(path).and_modify(|counts| counts.is_crediting = false);
    }

    /// Nothing more can come by `path`. Returns how many notices did.
    pub(crate) fn close(&mut self, path: usize) -> u64 {
        self.paths.remove(&path).map_or(0, |counts| counts.taken)
    }
}
