// SPDX-License-Identifier: Apache-2.0
//! How quoit's ranks find each other, watch each other and exchange bytes. It knows nothing of CUDA
//! or of collectives.
//!
//! Programs use the `quoit` crate. The items shown here are those of `quoit::transport`. Hidden
//! ones serve that crate alone, and may change in any release.

mod bell;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod data;
#[doc(hidden)]
pub mod event_loop;
#[doc(hidden)]
pub mod fork;
mod hatch;
#[doc(hidden)]
pub mod launcher;
mod region;
#[cfg(test)]
#[path = "../../../tests/frozen/samples.rs"]
mod samples;
mod threads;

#[doc(inline)]
pub use data::{Event, Key, Payload, Put, Segment, Signal, Transport};
#[doc(hidden)]
pub use {bell::Bell, hatch::Hatch, region::Region, threads::Thread};

/// Locks a mutex whose contents stay valid even if a thread panicked while holding it.
#[doc(hidden)]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
