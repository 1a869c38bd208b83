// SPDX-License-Identifier: Apache-2.0
//! Sizes that the host and the kernels agree on.

/// The most ranks on a host.
pub const MAX_RANKS: u32 = 64;
/// The most blocks in a launch.
pub const MAX_BLOCKS: u32 = 128;
/// The size of an LL line, half of which is payload.
pub const LINE_BYTES: u64 = 16;
/// The slots in a ring's FIFO within one host.
pub const FIFO_SLOTS: u64 = 4;
/// The slots in a FIFO of messages' tiles within a host.
pub const PAIR_SLOTS: u64 = 2;
/// The most blocks in a launch of messages.
pub(crate) const MESSAGE_BLOCKS: u32 = 32;
/// The most blocks that share a message's lines.
pub(crate) const LINE_BLOCKS: u32 = 16;
/// The most bytes that are buffered for a pair of ranks, in each direction.
pub const BUFFERED_BYTES: u64 = 1 << 20;
/// The most messages that are.
pub const BUFFERED_MESSAGES: u64 = 15;
/// What a warp moves at a time in an aligned copy. It moves less than that slowly.
pub(crate) const PIECE_BYTES: u64 = 4096;
