// SPDX-License-Identifier: Apache-2.0
//! Whole-system tests. They run on the CPU device, or with `--features cuda` on every GPU in sight,
//! where a missing GPU is a failure.

mod arguments;
mod buffers;
mod faults;
#[cfg(feature = "cuda")]
mod graphs;
mod results;
mod revocation;
#[cfg(feature = "cuda")]
mod streams;
mod support;
