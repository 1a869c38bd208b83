// SPDX-License-Identifier: Apache-2.0
//! How quoit's ranks find each other, watch each other and exchange bytes. It knows nothing of CUDA
//! or of collectives.
//!
//! Programs use the `quoit` crate. All that this one exports serves that crate alone, and may
//! change in any release.

mod bell;
#[doc(hidden)]
pub mod control;
#[doc(hidden)]
pub mod data;
mod hatch;
#[doc(hidden)]
pub mod launcher;
mod region;

#[doc(hidden)]
pub use {bell::Bell, hatch::Hatch, region::Region};

/// Locks a mutex whose contents stay valid even if a thread panicked while holding it.
#[doc(hidden)]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
