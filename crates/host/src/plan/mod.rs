// SPDX-License-Identifier: Apache-2.0
//! Chooses how each call runs. [`select`] is the only way to a [`Plan`], and nothing changes one afterwards.
//!
//! A plan's schedule, flow and tiles follow from the call and the [`Planner`], which all ranks share, so all ranks get the
//! same. What is local to a rank, such as its buffers and its groups, only chooses among kernels that peers cannot tell
//! apart, and what its header offers them.

mod across;
mod capacity;
mod choices;
mod flows;
mod forecast;
mod fusion_room;
mod group;
mod ll128;
mod messages;
mod model;
mod one_host;
mod planner;
mod pool;
mod programs;
mod select;
mod shares;
mod small;
#[cfg(test)]
mod tests;
mod through_host;
mod types;

pub(crate) use forecast::{forecast, transcribe};
pub(crate) use model::Model;
pub(crate) use planner::Planner;
pub use programs::Transcript;
pub(crate) use programs::programs;
pub(crate) use select::select;
pub(crate) use types::{CollectiveCall, Lending, Local, MessageGroup, Plan, RemoteTraffic, Shape, Task, Windows};
