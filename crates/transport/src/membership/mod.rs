// SPDX-License-Identifier: Apache-2.0
//! Who is in the job: the links that ranks keep, the news that floods them, agreements and elections.
//!
//! The state machines here have neither sockets nor a clock. They take events and the time, and give actions.

mod agreement;
mod election;
mod event_log;
mod gather;
mod links;
mod overlay;
mod process_watcher;
mod tree;

pub use agreement::Agreement;
pub use event_log::News;
pub(crate) use gather::Gather;
pub(crate) use overlay::{Delivery, Overlay};
pub(crate) use process_watcher::ProcessWatcher;
pub(crate) use tree::distances;
