// SPDX-License-Identifier: Apache-2.0
//! Loom models, which run the device code itself on `arch::model_memory`:
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test --release -p quoit-kernels --lib models
//! ```
//!
//! A model fails on a race for payload, on a use of freed memory, on a wrong result, and on a wait
//! that never ends. Each has two ranks, of one block of one thread. Loom knows no scopes, and never
//! lets a load see a store that is made after it.

extern crate std;

mod abort;
mod fifos;
mod flags;
mod inboxes;
mod lines;
mod messages;
mod proxy_fifos;
mod rank;
mod readiness;
mod revocation;
mod routes;
mod search;
mod users;
