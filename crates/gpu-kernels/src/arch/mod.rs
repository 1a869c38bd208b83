// SPDX-License-Identifier: Apache-2.0
//! The machine. This layer has the only `asm!` and the only `cfg` on the target.
//!
//! Memory is of two kinds. *Flags* are 64-bit words that several threads touch at once, always
//! atomically, and at system scope but for a rank's additions and claims among its own threads. *Payload* is
//! accessed plainly, and ordered by flags.

#[cfg(not(target_os = "cuda"))]
mod cpu;
mod flag;
#[cfg(target_os = "cuda")]
mod gpu;
mod loops;
#[cfg(not(all(target_os = "cuda", feature = "sm90")))]
mod soft_float;
mod state_address;
mod types;

pub(crate) use crate::unroll;
#[cfg(not(target_os = "cuda"))]
pub use cpu::*;
pub use flag::Flag;
#[cfg(target_os = "cuda")]
pub use gpu::*;
pub(crate) use loops::{opaque, Strided};
pub(crate) use state_address::StateAddress;
pub use types::*;
