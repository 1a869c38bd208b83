// SPDX-License-Identifier: Apache-2.0
//! The schedules that `auto` picks across hosts, as programs: lists of steps that the kernel follows.
//!
//! `steps` writes them, and `replay` runs them with no data, both to prove them right and to forecast their time.

mod holds;
mod recipe;
mod replay;
mod steps;
mod symbols;
#[cfg(test)]
mod tests;
mod transcript;

pub(super) use holds::most_holds;
pub(super) use recipe::Recipe;
pub(super) use replay::{Call, Costs, Work, replay};
pub(crate) use steps::programs;
pub use transcript::Transcript;
