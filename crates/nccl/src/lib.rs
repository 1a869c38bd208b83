// SPDX-License-Identifier: Apache-2.0
//! NCCL's C interface, translated onto `quoit`'s public API. `include/nccl.h` declares it, and `docs/nccl.md` is the
//! manual.
//!
//! A function of `api` checks its arguments into an item of a `group`: a call, a one-sided operation, or a job that
//! blocks. Outside a group the item runs at once. An error comes back as a `Failure`, whose code is the result.

mod abi;
mod api;
mod arguments;
mod call;
mod call_config;
mod channels;
mod comm;
mod config;
mod export;
mod failure;
mod group;
mod handles;
mod job;
mod log;
mod one_sided;
mod options;
mod placement;
mod pointers;
mod uneven;
mod window;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Whether calls run on the CPU device, where there are no streams to wait for.
const IS_ON_CPU: bool = !cfg!(feature = "cuda");

/// No lock here guards anything that a panic could leave half made.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
