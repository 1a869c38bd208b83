// SPDX-License-Identifier: Apache-2.0
//! What the host hands to a launch.

use quoit_kernels::{DeviceHandle, Window, PACKET_BYTES};

/// The most ranks, all of which are on one host.
pub const MAX_RANKS: u32 = 8;

/// A launch's parameters. A *word* is four elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Layer {
    /// It has a barrier and a stamp counter for each block, and all launches that use them have as many blocks.
    pub comm: DeviceHandle,
    /// This rank's term of the sum, with `MAX_RANKS` words to spare.
    pub partial: Window,
    /// The same on all ranks.
    pub residual: Window,
    /// One row, the same on all ranks.
    pub weights: Window,
    /// An output.
    pub hidden: Window,
    /// The other output.
    pub normed: Window,
    /// Scratch, of [`packet_bytes`].
    pub packets: Window,
    /// How many rows there are.
    pub rows: u32,
    /// The words in each.
    pub width: u32,
    /// What keeps a row of zeroes finite.
    pub epsilon: f32,
}

/// The scratch for so many words: two sides, each with room for all that every rank sends.
pub fn packet_bytes(words: u32, ranks: u32) -> u64 {
    2 * u64::from(ranks) * u64::from(words + MAX_RANKS) * PACKET_BYTES
}
