// SPDX-License-Identifier: Apache-2.0
//! The control plane, and the puts that use its streams, over real sockets, on loopback.

mod agreements;
mod allocations;
mod branches;
mod children;
mod faults;
mod job;
mod messages;
mod news;
mod processes;
mod puts;
mod sharing;
mod start_up;
mod strangers;
mod streams;
mod stripes;
