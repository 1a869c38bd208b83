// SPDX-License-Identifier: Apache-2.0
//! What the driver's documents allow between GPUs. Nothing here calls the driver.

mod handles;
mod launch;
mod memory;
pub(crate) mod refusal;
#[cfg(test)]
mod tests;

pub(crate) use handles::{Contexts, Handles, Kind};
pub(crate) use launch::Addresses;
pub(crate) use memory::{Access, Delivery, Home, Memory, Source};
