// SPDX-License-Identifier: Apache-2.0
//! What is the same on every machine.

/// A place in memory, as the device that runs the code sees it.
pub type Address = u64;

/// Sixteen bytes of payload: the widest access.
pub(crate) type Pack = [u64; 2];

/// The elements that a switch can add up, which it does in `f32`.
#[derive(Clone, Copy)]
pub(crate) enum Addends {
    F32,
    F16,
    Bf16,
}

/// When payload will be wanted again. It must be a constant, as it chooses the instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reuse {
    Unknown,
    Soon,
    Never,
}

/// Whether 8-bit and 16-bit floats are converted by instructions. Doing it in software takes registers.
pub(crate) const CONVERTS_NARROW_FLOATS: bool = cfg!(feature = "sm90");

/// For how many ranks of a host a traced launch records its waits. On a GPU more would take a block's shared memory past
/// 8 KiB, and the next size up comes out of the L1 cache of untraced launches too.
pub(crate) const TRACED_RANKS: u32 = if cfg!(target_os = "cuda") { 16 } else { 64 };
/// The words of memory that a block's threads share.
pub(crate) const SHARED_WORDS: usize = 584 + 8 * TRACED_RANKS as usize;
/// More of them, for the kernels that reduce in shared memory.
pub const ROW_WORDS: usize = 4096;
/// And those that hold a copy of a large kernel's parameters.
pub(crate) const STASH_WORDS: usize = 129;
