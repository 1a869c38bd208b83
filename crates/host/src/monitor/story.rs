// SPDX-License-Identifier: Apache-2.0
//! What ranks tell each other about faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quoit_kernels::abi::{Header, Signature};
use quoit_transport::control::Ranks;
use serde::{Deserialize, Serialize};

use super::deadlock::Cycle;
use crate::Error;
use crate::base::call::{Summary, describe_header};
use crate::base::error::grouped;
use crate::memory::Placement;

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

    /// Adds the last call of each rank that a deadline found missing.
    pub(super) fn with_last_calls(mut self, standing: impl Fn(usize) -> Option<Standing>) -> Story {
        if let Plot::Timeout { missing, last_calls, .. } = &mut self.plot {
            let describe = |&rank| standing(rank).map_or("unknown, as it does not answer".into(), Standing::describe);
            *last_calls = missing.iter().map(describe).collect();
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Plot {
    Aborted {
        rank: usize,
        missing: Vec<usize>,
    },
    Revoked {
        rank: usize,
    },
    PeerLost {
        rank: usize,
        reason: String,
    },
    Timeout {
        timeout: Duration,
        missing: Vec<usize>,
        last_calls: Vec<String>,
    },
    Deadlock(Cycle),
    Network {
        rank: usize,
        reason: String,
    },
    /// The count and the signature of each rank that is known to have made the call.
    Mismatch {
        headers: BTreeMap<usize, [u64; 2]>,
        placements: BTreeMap<usize, Placement>,
    },
    MessageMismatch {
        sides: String,
    },
    Overlap {
        rank: usize,
    },
    FailedInput {
        rank: usize,
    },
    Suspended {
        rank: usize,
    },
    BadRouting {
        rank: usize,
    },
    Kernel {
        rank: usize,
        reason: String,
    },
}

impl From<Story> for Error {
    fn from(Story { call, plot, .. }: Story) -> Error {
        match plot {
            Plot::Aborted { rank, missing } => Error::Aborted { rank, call: Some(call), missing },
            Plot::PeerLost { rank, reason } => Error::PeerLost { rank, call, reason },
            Plot::Revoked { rank } => Error::Revoked { rank, call: Some(call) },
            Plot::Timeout { timeout, missing, last_calls } => Error::Timeout { call, timeout, missing, last_calls },
            Plot::Deadlock(cycle) => Error::Deadlock { call, ranks: cycle.ranks(), waits: cycle.to_string() },
            Plot::Network { rank, reason } => Error::Network { rank, reason },
            Plot::Mismatch { headers, placements } => Error::Mismatch { call, sides: sides(headers, &placements) },
            Plot::MessageMismatch { sides } => Error::Mismatch { call, sides },
            Plot::Overlap { rank } => Error::Overlap { rank, call },
            Plot::FailedInput { rank } => Error::FailedInput { rank, call },
            Plot::Suspended { rank } => Error::Suspended { rank },
            Plot::BadRouting { rank } => Error::BadRouting { rank, call },
            Plot::Kernel { rank, reason } => Error::Kernel { rank, reason },
        }
    }
}

/// Groups the ranks by what they gave, the smallest group first.
fn sides(headers: BTreeMap<usize, [u64; 2]>, placements: &BTreeMap<usize, Placement>) -> String {
    let mut digests = BTreeMap::<_, BTreeSet<_>>::new();
    for &words in headers.values() {
        digests.entry(describe_header(words)).or_default().extend(Header::counts_in(words).map(|(_, digest)| digest));
    }
    let describe = |(&rank, &[count, signature]): (&usize, &[u64; 2])| {
        let place = match placements.get(&rank) {
            Some(placement) => format!(" with {placement}"),
            None if Signature::placement_in(signature) != 0 => " on windows".into(),
            None if !placements.is_empty() => " on no window".into(),
            None => String::new(),
        };
        let call = describe_header([count, signature]);
        // Counts of the same total can be told apart only by their digests.
        let counts = match Header::counts_in([count, signature]) {
            Some((_, digest)) if digests[&call].len() > 1 => format!(" with counts that hash to {:08x}", digest as u32),
            _ => String::new(),
        };
        (rank, call + &counts + &place)
    };
    let mut groups = grouped(headers.iter().map(describe));
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let sides: Vec<_> = groups.iter().map(|(call, ranks)| format!("{} gave {call}", Ranks(ranks))).collect();
    sides.join(", ")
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
            Error::Revoked { rank, call } => Departure { call, plot: Plot::Revoked { rank } },
            Error::Timeout { call, timeout, missing, last_calls } => {
                Departure { call: Some(call), plot: Plot::Timeout { timeout, missing, last_calls } }
            }
            Error::Network { rank, reason } => Departure { call: None, plot: Plot::Network { rank, reason } },
            error => Departure::gone(rank, error.to_string()),
        }
    }

    pub(super) fn story(&self, call: u64) -> Story {
        Story::new(self.call.unwrap_or(call), self.plot.clone())
    }
}

/// How far a rank has got.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Standing {
    /// The latest collective that it is known to have begun, and the latest that it has finished.
    pub(super) begun: u64,
    pub(super) finished: u64,
    /// Its latest launch that succeeded.
    pub(super) last: Summary,
    pub(super) is_in_messages: bool,
    /// Whether it has issued a collective that has not begun.
    pub(super) has_queued: bool,
}

impl Standing {
    pub(super) fn describe(self) -> String {
        let since = match self {
            Standing { is_in_messages: true, .. } => " (now it waits in a send or a receive)",
            Standing { begun, finished, .. } if begun != finished => " (now it waits in the next)",
            Standing { has_queued: true, .. } => " (the next is queued behind other work)",
            _ => "",
        };
        self.last.describe(self.finished) + since
    }
}

/// A rank's one answer when a call has failed anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Testimony {
    /// The first call that it will not complete, and why, if it has failed and knows that.
    pub(super) finding: Option<(u64, Story)>,
    /// The collective that has failed on it, if any has, with its count and signature.
    pub(super) header: Option<(u64, [u64; 2])>,
    pub(super) placement: Option<Placement>,
    pub(super) standing: Standing,
}

/// What a rank announces.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Notice {
    Departed {
        first_unfinished: u64,
        departure: Departure,
    },
    /// What a neighbour has found in the memory of a rank that was lost.
    Examined {
        rank: usize,
        first_unfinished: u64,
    },
    /// Its device has died.
    Died,
    Testified(Testimony),
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Notice>("notice");
    crate::samples::check_message::<super::deadlock::Probe>("probe");
}
