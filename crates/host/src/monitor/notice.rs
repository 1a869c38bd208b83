// SPDX-License-Identifier: Apache-2.0
//! What monitors announce to each other.

use serde::{Deserialize, Serialize};

use super::fault::{Departure, Fault};
use crate::base::call::Summary;
use crate::memory::Placement;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    /// The sender will start no more calls.
    Departed {
        first_unfinished: u64,
        departure: Departure,
    },
    /// What the sender has found in the scratch of a rank of its host that was lost.
    Examined {
        rank: usize,
        first_unfinished: u64,
    },
    /// The sender's device has died.
    Died,
    Report(Report),
}

/// What each rank says, once, when a call has failed anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    /// The first call that it will not complete, and why, if it has failed and knows that.
    pub(super) finding: Option<(u64, Fault)>,
    /// The collective that has failed on it, if any has, with its count and signature.
    pub(super) header: Option<(u64, [u64; 2])>,
    pub(super) placement: Option<Placement>,
    pub(super) progress: Progress,
}

/// How far a rank has got.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The latest collective that it is known to have begun, and the latest that it has finished.
    pub(super) begun: u64,
    pub(super) finished: u64,
    /// Its latest launch that succeeded.
    pub(super) last: Summary,
    pub(super) is_in_messages: bool,
    /// Whether it has issued a collective that has not begun.
    pub(super) has_queued: bool,
}

impl Progress {
    pub(super) fn describe(self) -> String {
        let since = match self {
            Progress { is_in_messages: true, .. } => " (now it waits in a send or a receive)",
            Progress { begun, finished, .. } if begun != finished => " (now it waits in the next)",
            Progress { has_queued: true, .. } => " (the next is queued behind other work)",
            _ => "",
        };
        self.last.describe(self.finished) + since
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Notice>("notice");
    crate::samples::check_message::<super::deadlock::Probe>("probe");
}
