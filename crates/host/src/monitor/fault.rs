// SPDX-License-Identifier: Apache-2.0
//! The errors of calls, in a form that ranks can send each other and add to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quoit_kernels::abi::{Header, Signature};
use quoit_transport::control::Ranks;
use serde::{Deserialize, Serialize};

use super::cycle::Cycle;
use super::waits::Waiter;
use crate::Error;
use crate::base::call::describe_header;
use crate::base::error::grouped;
use crate::memory::Placement;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fault {
    pub(super) call: u64,
    pub(super) kind: FaultKind,
    /// Whether its missing ranks are to be found from all ranks' reports, as a kernel sees only its own host.
    pub(super) is_partial: bool,
}

impl Fault {
    pub(super) fn new(call: u64, kind: FaultKind) -> Fault {
        Fault { call, kind, is_partial: false }
    }

    /// Whether a set-up call is one of the sides of a mismatch or a deadlock.
    pub(super) fn concerns_set_up(&self) -> bool {
        match &self.kind {
            FaultKind::Mismatch { set_ups, .. } => !set_ups.is_empty(),
            FaultKind::Deadlock(cycle) => cycle.has(Waiter::Step) || cycle.has(Waiter::Meeting),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum FaultKind {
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
        /// The ranks that came to a set-up call in its place, and the name of that.
        set_ups: BTreeMap<usize, String>,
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
    Refused {
        rank: usize,
        reason: String,
    },
}

impl From<Fault> for Error {
    fn from(Fault { call, kind, .. }: Fault) -> Error {
        match kind {
            FaultKind::Aborted { rank, missing } => Error::Aborted { rank, call: Some(call), missing },
            FaultKind::PeerLost { rank, reason } => Error::PeerLost { rank, call, reason },
            FaultKind::Revoked { rank } => Error::Revoked { rank, call: Some(call) },
            FaultKind::Timeout { timeout, missing, last_calls } => {
                Error::Timeout { call, timeout, missing, last_calls }
            }
            FaultKind::Deadlock(cycle) => Error::Deadlock { call, ranks: cycle.ranks(), waits: cycle.to_string() },
            FaultKind::Network { rank, reason } => Error::Network { rank, reason },
            FaultKind::Mismatch { headers, placements, set_ups } => {
                Error::Mismatch { call, sides: sides(headers, &placements, set_ups) }
            }
            FaultKind::Refused { rank, reason } => Error::Refused { rank, call, reason },
            FaultKind::MessageMismatch { sides } => Error::Mismatch { call, sides },
            FaultKind::Overlap { rank } => Error::Overlap { rank, call },
            FaultKind::FailedInput { rank } => Error::FailedInput { rank, call },
            FaultKind::Suspended { rank } => Error::Suspended { rank },
            FaultKind::BadRouting { rank } => Error::BadRouting { rank, call },
            FaultKind::Kernel { rank, reason } => Error::Kernel { rank, reason },
        }
    }
}

/// Groups the ranks by what they gave, the smallest group first.
fn sides(
    headers: BTreeMap<usize, [u64; 2]>,
    placements: &BTreeMap<usize, Placement>,
    set_ups: BTreeMap<usize, String>,
) -> String {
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
        (rank, format!("gave {call}{counts}{place}"))
    };
    let set_ups = set_ups.into_iter().map(|(rank, name)| (rank, format!("came to {name}")));
    let mut groups = grouped(BTreeMap::from_iter(set_ups.chain(headers.iter().map(describe))));
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let sides: Vec<_> = groups.iter().map(|(call, ranks)| format!("{} {call}", Ranks(ranks))).collect();
    sides.join(", ")
}

/// Why a rank will start no more calls: what to say of a call that needs it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Departure {
    /// The call to name in place of that one.
    call: Option<u64>,
    kind: FaultKind,
}

impl Departure {
    pub(super) fn gone(rank: usize, reason: impl Into<String>) -> Departure {
        Departure { call: None, kind: FaultKind::PeerLost { rank, reason: reason.into() } }
    }

    pub(super) fn failed(rank: usize, error: &Error) -> Departure {
        match error.clone() {
            Error::Aborted { rank, call, missing } => Departure { call, kind: FaultKind::Aborted { rank, missing } },
            Error::Revoked { rank, call } => Departure { call, kind: FaultKind::Revoked { rank } },
            Error::Timeout { call, timeout, missing, last_calls } => {
                Departure { call: Some(call), kind: FaultKind::Timeout { timeout, missing, last_calls } }
            }
            Error::Network { rank, reason } => Departure { call: None, kind: FaultKind::Network { rank, reason } },
            error => Departure::gone(rank, error.to_string()),
        }
    }

    /// The rank that a set-up call which needs `rank` is to name, and why. That is another if `rank` has stopped for want of it.
    pub(super) fn blame(&self, rank: usize) -> (usize, String) {
        match &self.kind {
            FaultKind::PeerLost { rank, reason } => (*rank, reason.clone()),
            FaultKind::Aborted { rank, .. } => (*rank, "it was aborted".into()),
            FaultKind::Revoked { rank } => (*rank, "it revoked the communicator".into()),
            _ => (rank, Error::from(self.fault_in(0)).to_string()),
        }
    }

    pub(super) fn fault_in(&self, call: u64) -> Fault {
        Fault::new(self.call.unwrap_or(call), self.kind.clone())
    }
}
