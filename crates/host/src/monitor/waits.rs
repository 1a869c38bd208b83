// SPDX-License-Identifier: Apache-2.0
//! What a rank can wait in, and what it then needs of other ranks.

use quoit_kernels::abi::CallNumber;
use serde::{Deserialize, Serialize};

use super::progress::{Progress, StepId};

/// A rank can wait in one of each at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Waiter {
    Kernel,
    /// A step of a set-up call that all ranks make.
    Step,
    /// A set-up call that only some ranks make.
    Meeting,
}

impl Waiter {
    pub(super) const ALL: [Waiter; 3] = [Waiter::Kernel, Waiter::Step, Waiter::Meeting];
}

/// A launch or a set-up call that is waiting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Blocked {
    /// What tells it from its waiter's other waits.
    pub(super) id: u64,
    /// Its collective, or else the rank's next.
    pub(super) call: u64,
    pub(super) need: Need,
    /// The ranks that it is known to wait for. Only for messages are they all.
    pub(super) awaited: Vec<usize>,
}

/// What a rank needs another to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Need {
    /// To begin the collective with this number.
    Collective(u64),
    /// To begin a send or a receive.
    Messages,
    /// To begin this step. The name reads like "make a window".
    Step { step: StepId, name: String },
    /// To come to the meeting of these ranks, which are in rising order.
    Meeting { name: String, members: Vec<usize>, purpose: Purpose },
}

/// What ranks meet for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Purpose {
    Shrink,
    Connect,
    FindSurvivors,
}

impl Need {
    pub(super) fn waiter(&self) -> Waiter {
        match self {
            Need::Collective(_) | Need::Messages => Waiter::Kernel,
            Need::Step { .. } => Waiter::Step,
            Need::Meeting { .. } => Waiter::Meeting,
        }
    }

    pub(super) fn step(&self) -> Option<StepId> {
        match self {
            Need::Step { step, .. } => Some(*step),
            _ => None,
        }
    }

    /// Whether a late rank's refused call ends the wait. Survivors wait for all that live, whatever befell those before.
    pub(super) fn heeds_refusals(&self) -> bool {
        !matches!(self, Need::Meeting { purpose: Purpose::FindSurvivors, .. })
    }

    /// Whether `rank` takes part.
    pub(super) fn concerns(&self, rank: usize) -> bool {
        match self {
            Need::Meeting { members, .. } => members.binary_search(&rank).is_ok(),
            _ => true,
        }
    }

    /// Whether a rank that has got so far has yet to do it. For messages that takes a look at its connections too.
    pub(super) fn is_unmet_by(&self, progress: &Progress) -> bool {
        match self {
            Need::Collective(call) => CallNumber::new(progress.begun).is_before(CallNumber::new(*call)),
            Need::Messages => true,
            Need::Step { step, .. } => progress.steps.lacks(*step),
            Need::Meeting { name, .. } => progress.set_up.as_ref() != Some(name),
        }
    }
}
