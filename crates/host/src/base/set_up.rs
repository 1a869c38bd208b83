// SPDX-License-Identifier: Apache-2.0
//! A set-up call as its rank's monitor is told of it. In such a call the ranks' hosts wait for each other.

use std::time::Duration;

use quoit_transport::control::Interrupt;

#[derive(Clone, Debug)]
pub(crate) struct SetUpCall {
    /// It reads like "make a window".
    pub(crate) name: String,
    pub(crate) takers: Takers,
    pub(crate) timeout: Duration,
}

/// Who takes part. Lists of ranks rise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Takers {
    /// All ranks, unless a call has failed.
    Healthy,
    /// All ranks, even then.
    All,
    Members(Vec<usize>),
    /// Two that connect. Unlike a shrink, that is no way to recover.
    Pair(Vec<usize>),
    /// Those of so many ranks that have not gone, to agree on who they are.
    Survivors(usize),
    /// The same ranks, to try to link up. One such attempt follows each agreement but their last.
    AgreedSurvivors(usize),
}

/// What the monitor gives a caller that has begun one.
pub(crate) struct Ticket {
    pub(crate) id: u64,
    /// Its number, if it is a step that all ranks take.
    pub(crate) step: u64,
    /// It is raised if the call cannot succeed.
    pub(crate) interrupt: Interrupt,
}
