// SPDX-License-Identifier: Apache-2.0
//! Seeing inside a running job: the flight recorder, which is always on, and the timeline, which is asked for.
//! Once set up, neither makes a driver call or waits for a kernel.

mod event;
mod issued;
mod network_stats;
mod progress;
mod record;
mod recorder;
mod timeline;

pub(crate) use event::Activity;
pub use network_stats::NetworkStats;
pub(crate) use record::Stall;
pub use record::{CallRecord, FlightRecord};
pub(crate) use recorder::Recorder;
pub(crate) use timeline::{Clock, Timeline, TraceBuffer};
