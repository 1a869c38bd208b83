// SPDX-License-Identifier: Apache-2.0
//! A call's life: how a block enters it, checks the headers, waits, fails and leaves.
//!
//! A kernel makes a [`Prologue`], which learns the call's number and runs the kernel's schedule with a [`Block`]. All the
//! schedule's waits go through that, and so end when the call fails.

mod admission;
mod await_peers;
mod barrier;
mod between_calls;
mod block;
mod failure;
mod faults;
mod header;
mod lease;
mod owner;
mod prologue;
mod small_headers;
mod trace;
mod trace_ring;

pub(crate) use await_peers::await_peers;
pub(crate) use barrier::Barrier;
pub(crate) use block::Block;
pub(crate) use lease::Lease;
pub(crate) use prologue::Prologue;
pub(crate) use small_headers::SmallHeaders;
pub use trace_ring::{Entry, TraceRing};
