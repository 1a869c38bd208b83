// SPDX-License-Identifier: Apache-2.0
//! How far a rank has got, as it tells the others.

use serde::{Deserialize, Serialize};

use crate::base::call::Summary;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The latest collective that it is known to have begun, and the latest that it has finished.
    pub(super) begun: u64,
    pub(super) finished: u64,
    /// Its latest launch that succeeded.
    pub(super) last: Summary,
    pub(super) is_in_messages: bool,
    /// Whether it has issued a collective that has not begun.
    pub(super) has_queued: bool,
    /// How many steps of set-up calls it has begun, and the name of the set-up call that it is in.
    pub(super) steps: Steps,
    pub(super) set_up: Option<String>,
    /// Why it has not made a call that it tried to.
    pub(super) refusal: Option<String>,
}

/// A step of a set-up call that all ranks make. Splits and grows are numbered apart, as they go on after a fault, which
/// may have left the ranks at different points among the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StepId {
    pub(super) needs_health: bool,
    pub(super) number: u64,
}

/// The number of a latest step of each sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Steps([u64; 2]);

impl Steps {
    pub(super) fn lacks(self, step: StepId) -> bool {
        self.0[usize::from(step.needs_health)] < step.number
    }

    pub(super) fn next(self, needs_health: bool) -> StepId {
        StepId { needs_health, number: self.0[usize::from(needs_health)] + 1 }
    }

    pub(super) fn set(&mut self, step: StepId) {
        self.0[usize::from(step.needs_health)] = step.number;
    }
}

impl Progress {
    pub(super) fn describe(&self) -> String {
        let since = match self {
            Progress { is_in_messages: true, .. } => " (now it waits in a send or a receive)".into(),
            Progress { begun, finished, .. } if begun != finished => " (now it waits in the next)".into(),
            Progress { has_queued: true, .. } => " (the next is queued behind other work)".into(),
            Progress { set_up: Some(name), .. } => format!(" (now it waits to {name})"),
            Progress { refusal: Some(refusal), .. } => format!(" (then {refusal})"),
            _ => String::new(),
        };
        self.last.describe(self.finished) + &since
    }
}
