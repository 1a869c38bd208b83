// SPDX-License-Identifier: Apache-2.0
//! What monitors tell each other.

use serde::{Deserialize, Serialize};

use super::deadlock::Probe;
use super::fault::{Departure, Fault};
use super::progress::{Progress, Steps};
use super::set_up::SetUpFailure;
use super::waits::Need;
use crate::memory::Placement;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    /// The sender will start no more calls.
    Departed {
        first_unfinished: u64,
        departure: Departure,
        /// How many steps of set-up calls it has finished.
        steps: Steps,
        /// Whether it will not even split, grow or shrink. A rank that comes to that later says so again.
        is_final: bool,
    },
    /// What the sender has found in the scratch of a rank of its host that was lost.
    Examined {
        rank: usize,
        first_unfinished: u64,
    },
    /// The sender's device has died.
    Died,
    Report(Report),
    SetUpFailed(SetUpFailure),
    /// To one rank, which the sender may be waiting for.
    Probe(Probe),
    /// The sender has waited long. Each rank that has yet to do what it needs answers, in the way that this came.
    WhoIsLate(Need),
    Late(Progress),
    /// It comes before `Departed`, from a rank that leaves with no call under way.
    Finished(Finish),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Finish {
    /// The first collective that it has not made.
    pub(super) next_call: u64,
    /// Whether all its kernels are known to have ended. No call that it made can then be waiting for it to do more.
    pub(super) is_certain: bool,
}

/// What each rank says, once, when a call has failed anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    /// Its own, or else the first that it has heard of. The finder may have died before all ranks heard it.
    pub(super) finding: Option<Finding>,
    /// The collective that has failed on it, if any has, with its count and signature.
    pub(super) header: Option<(u64, [u64; 2])>,
    pub(super) placement: Option<Placement>,
    pub(super) progress: Progress,
}

/// The first call that a rank will not complete, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Finding {
    pub(super) finder: usize,
    pub(super) call: u64,
    pub(super) fault: Fault,
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Notice>("notice");
}
