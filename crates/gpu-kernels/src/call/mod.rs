// SPDX-License-Identifier: Apache-2.0
//! A call's life: how a block enters it, checks the headers, waits, fails and leaves.

mod admission;
mod barrier;
mod between_calls;
mod block;
mod failure;
mod faults;
mod fusion;
mod header;
mod lease;
mod owner;
mod readiness;
mod scalars;
mod small_headers;
mod trace_ring;

pub(crate) use barrier::Barrier;
pub(crate) use block::{Block, Prologue};
pub(crate) use lease::Lease;
pub(crate) use readiness::await_peers;
pub(crate) use small_headers::SmallHeaders;
pub use trace_ring::{Entry, TraceRing};
