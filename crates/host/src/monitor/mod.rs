// SPDX-License-Identifier: Apache-2.0
//! Decides when a rank's wait is over, and agrees with the other ranks on the cause of a fault.
//!
//! [`Monitor`] is a state machine with no I/O and no clock. It takes [`Event`]s and the time, and gives [`Action`]s.
//! The runtime drives it for a real rank, and the tests drive it in virtual time.

mod cycle;
mod deadlock;
mod events;
mod fault;
mod kernels;
mod machine;
mod notice;
mod progress;
mod ranks;
mod refusals;
mod root_cause;
mod set_up;
#[cfg(test)]
mod simulation;
mod stall;
#[cfg(test)]
mod tests;
mod timers;
mod waits;

pub(crate) use cycle::Place;
pub(crate) use deadlock::{Blocker, End, Query};
pub(crate) use events::{Action, Event, KernelError, QueueState};
pub(crate) use kernels::KernelState;
pub(crate) use machine::Monitor;
pub use refusals::Refused;
pub(crate) use stall::{StallWarning, Stalled};
pub(crate) use timers::{CORRECTION, Limits, POLL_GAP, POLL_INTERVAL};
