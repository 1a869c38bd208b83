// SPDX-License-Identifier: Apache-2.0
//! Decides when a rank's wait is over, and agrees with the other ranks on the cause of a fault.
//!
//! [`Monitor`] is a state machine with no I/O and no clock. It takes [`Event`]s and the time, and gives [`Action`]s.
//! The runtime drives it for a real rank, and the tests drive it in virtual time.

mod deadlock;
mod events;
mod fault;
mod kernels;
mod machine;
mod notice;
mod ranks;
mod root_cause;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use deadlock::{End, Query};
pub(crate) use events::{Action, Event, KernelError};
pub(crate) use kernels::KernelState;
pub(crate) use machine::Monitor;
pub(crate) use timers::{Limits, POLL_INTERVAL};
