// SPDX-License-Identifier: Apache-2.0
//! What ranks say to agree and to branch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::contact::ListenAddress;
use crate::base::Error;

/// One try at one agreement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Round {
    /// How many agreements went before.
    pub(crate) instance: u64,
    /// How many ranks are out.
    pub(crate) out: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decision {
    /// The ranks that are not members, in order.
    pub(crate) out: Arc<[usize]>,
    /// None if the members are a minority.
    pub(crate) least: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Vote {
    // Up the tree.
    /// `accepted` is the last proposal that the rank accepted, after the `out` of that round.
    Called {
        rank: usize,
        value: u64,
        accepted: Option<(usize, Decision)>,
    },
    Accepted {
        rank: usize,
    },
    /// The rank wants to know whom the round waits for.
    Asked {
        rank: usize,
    },

    // Down the tree.
    Proposed(Decision),
    /// Until the root answers, `awaited` is the rank that the question has been passed to.
    Answered {
        rank: usize,
        awaited: Vec<usize>,
        by_root: bool,
    },
}

/// Names an attempt to branch. With the parent's secret it gives the child's.
pub(crate) type Nonce = [u8; 16];

/// Between the first member of a branch and another. A ticket counts the latter's attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum BranchMessage {
    /// Asks into any attempt but `spent`, which the sender has been part of.
    Request {
        ticket: u64,
        spent: Option<Nonce>,
    },
    Invitation {
        ticket: u64,
        invitation: Invitation,
    },
    /// Why the root has closed.
    Cancelled {
        ticket: u64,
        error: Error,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) nonce: Nonce,
    pub(crate) root: ListenAddress,
    /// By the first member's list.
    pub(crate) rank: usize,
    pub(crate) size: usize,
}
