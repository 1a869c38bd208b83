// SPDX-License-Identifier: Apache-2.0
//! The CUDA driver and NVML, as quoit's crates call them. It is for those crates alone, and may change in any release.
//!
//! | functions | are called by |
//! |---|---|
//! | those of CUDA 11.4, which cust binds | `call!` and `status!`, with the feature `cuda` |
//! | newer ones, and the queries that a build without `cuda` makes | [`driver`] |
//! | NVML's | [`nvml`] |
//!
//! All are found at run time, so a program starts where there is no driver.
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
pub use library::{Address, StandIn, interpose};
