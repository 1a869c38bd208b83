// SPDX-License-Identifier: Apache-2.0
//! Where the ranks of a communicator came from, if it was made out of another.

use serde::{Deserialize, Serialize};

/// What a rank brings from the communicator that a new one is made out of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ParentInfo {
    pub(crate) rank: usize,
    pub(crate) last_completed_call: u64,
}

/// Where the ranks of a communicator that was split, shrunk or grown from another came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    parent_ranks: Vec<usize>,
    last_completed_call: u64,
}

impl Lineage {
    pub(crate) fn of(parents: Vec<ParentInfo>) -> Lineage {
        Lineage {
            parent_ranks: parents.iter().map(|parent| parent.rank).collect(),
            last_completed_call: parents.iter().map(|parent| parent.last_completed_call).min().unwrap_or(0),
        }
    }

    /// The rank that each had in the parent. Newcomers come after these.
    pub fn parent_ranks(&self) -> &[usize] {
        &self.parent_ranks
    }

    /// The last of the parent's collectives that every one of them had completed, or 0. Some may have completed the next,
    /// or the rest of its group. The new communicator numbers its own from 1 again.
    pub fn last_completed_call(&self) -> u64 {
        self.last_completed_call
    }
}
