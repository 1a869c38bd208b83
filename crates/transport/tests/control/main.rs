// SPDX-License-Identifier: Apache-2.0
//! The control plane over real sockets, on loopback.

mod job;
mod messages;
mod news;
mod processes;
mod start_up;
mod strangers;
mod streams;
