// SPDX-License-Identifier: Apache-2.0
//! The CUDA driver and NVML, as quoit's crates call them. It is for those crates alone, and may change in any release.
//!
//! | functions | are called by | are found |
//! |---|---|---|
//! | those of CUDA 11.4, which cust binds | `call!` and `status!`, with the feature `cuda` | by the linker |
//! | newer ones, and the queries that a build without `cuda` makes | [`driver`] | at run time |
//! | NVML's | [`nvml`] | at run time |
//!
//! A status is always an integer. cust has it as an enum, in which a newer driver's code would be undefined behaviour.

#[cfg(feature = "cuda")]
#[doc(hidden)]
pub mod bound;
pub mod codes;
pub mod driver;
mod library;
pub mod nvml;

#[cfg(feature = "cuda")]
pub use cust::sys;
