// SPDX-License-Identifier: Apache-2.0
//! Whole-system tests. They run on the CPU device, or with `--features cuda` on every GPU in sight,
//! where a missing GPU is a failure.

mod arguments;
mod buffers;
#[cfg(feature = "cuda")]
mod capacity;
mod faults;
#[cfg(feature = "cuda")]
mod graphs;
#[cfg(feature = "cuda")]
mod group_streams;
mod groups;
mod headers;
mod messages;
mod numerics;
mod properties;
mod results;
mod revocation;
mod routing;
#[cfg(feature = "cuda")]
mod streams;
mod support;
