// SPDX-License-Identifier: Apache-2.0
//! What ranks tell each other about faults.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// An [`Error`] of a call, in a form that can travel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Story {
    pub(super) call: u64,
    pub(super) plot: Plot,
    /// Whether the plot's missing ranks are to be found from all ranks' testimony, as a kernel sees only its own host.
    pub(super) needs_roll_call: bool,
}

impl Story {
    pub(super) fn new(call: u64, plot: Plot) -> Story {
        Story { call, plot, needs_roll_call: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Plot {
    Aborted { rank: usize, missing: Vec<usize> },
    PeerLost { rank: usize, reason: String },
    Timeout { timeout: Duration, missing: Vec<usize> },
    Network { rank: usize, reason: String },
    Mismatch { sides: String },
    Overlap { rank: usize },
    FailedInput { rank: usize },
    BadRouting { rank: usize },
}

impl From<Story> for Error {
    fn from(Story { call, plot, .. }: Story) -> Error {
        match plot {
            Plot::Aborted { rank, missing } => Error::Aborted { rank, call: Some(call), missing },
            Plot::PeerLost { rank, reason } => Error::PeerLost { rank, call, reason },
            Plot::Timeout { timeout, missing } => Error::Timeout { call, timeout, missing },
            Plot::Network { rank, reason } => Error::Network { rank, reason },
            Plot::Mismatch { sides } => Error::Mismatch { call, sides },
            Plot::Overlap { rank } => Error::Overlap { rank, call },
            Plot::FailedInput { rank } => Error::FailedInput { rank, call },
            Plot::BadRouting { rank } => Error::BadRouting { rank, call },
        }
    }
}

/// Why a rank will start no more calls: what to say of a call that needs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Departure {
    /// The call to name in place of that one.
    call: Option<u64>,
    plot: Plot,
}

impl Departure {
    pub(super) fn gone(rank: usize, reason: impl Into<String>) -> Departure {
        Departure { call: None, plot: Plot::PeerLost { rank, reason: reason.into() } }
    }

    pub(super) fn failed(rank: usize, error: &Error) -> Departure {
        match error.clone() {
            Error::Aborted { rank, call, missing } => Departure { call, plot: Plot::Aborted { rank, missing } },
            Error::Timeout { call, timeout, missing } => {
                Departure { call: Some(call), plot: Plot::Timeout { timeout, missing } }
            }
            Error::Network { rank, reason } => Departure { call: None, plot: Plot::Network { rank, reason } },
            error => Departure::gone(rank, error.to_string()),
        }
    }

    pub(super) fn story(&self, call: u64) -> Story {
        Story::new(self.call.unwrap_or(call), self.plot.clone())
    }
}

/// A rank's one answer when a call has failed anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Testimony {
    /// The first call that it will not complete, and why, if it has failed and knows that.
    pub(super) finding: Option<(u64, Story)>,
    /// The latest collective that it is known to have begun.
    pub(super) begun: u64,
}

/// What a rank announces.
#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    Departed { first_unfinished: u64, departure: Departure },
    Testified(Testimony),
}
