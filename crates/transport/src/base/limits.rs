// SPDX-License-Identifier: Apache-2.0
//! What all ranks of a job keep to.

/// Changes with anything that ranks send each other. All ranks of a job must have the same.
pub const WIRE_VERSION: u32 = 3;
/// The most ranks in a job.
pub const MAX_RANKS: usize = 16_384;
/// The most bytes in a message, an announcement, or one rank's part of an all-gather.
pub const MAX_MESSAGE: usize = 64 << 10;
