// SPDX-License-Identifier: Apache-2.0
//! The schedules, and the kernels that run them. Each unsafe function here needs what [`Kernel::run`] needs.

mod across;
mod direct;
mod general;
mod host_step;
mod kernel;
mod lines;
mod message_list;
mod messages;
mod multicast;
mod pieces;
mod ring;
mod ring_order;
mod routes;
mod small;
mod staged;
mod staged_aligned;
mod steps;

pub use kernel::{bodies, Family, Kernel};
use pieces::Pieces;
use steps::Step;
