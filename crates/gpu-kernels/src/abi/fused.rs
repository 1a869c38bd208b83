// SPDX-License-Identifier: Apache-2.0
//! Small all-reduces that the first of them can carry out together.

use super::{DataType, Operator};
use crate::arch::Address;

/// The second parameter of a launch whose chain holds the same calls.
///
/// It is sound if the calls are one-shot all-reduces without factors among at most eight ranks, none writes
/// what another reads or writes, their words are numbered on from 0, their lines fit a slot, and equal offers
/// in the first's headers imply equal calls, phases and grids.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FusedGroup {
    /// How many calls there are.
    pub count: u32,
    /// 0 if all ranks sum every word, which has the line of its number. Otherwise the later calls' words are shared among
    /// owners by their numbers, a warp's at a time. After the first call's lines, each phase then has so many.
    pub second_phase: u32,
    /// The [`summary`](super::Launch::summary) of the last.
    pub last_summary: u64,
    /// The calls, in their order.
    pub calls: [FusedCall; FusedGroup::MAX_CALLS],
}

impl FusedGroup {
    /// The most calls in one.
    pub const MAX_CALLS: usize = 127;
}

// Every driver passes this much to a kernel.
const _: () = assert!(core::mem::size_of::<super::Launch>() + core::mem::size_of::<FusedGroup>() <= 4096);

/// One of them.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct FusedCall {
    pub input: Address,
    pub output: Address,
    pub first_word: u32,
    pub bytes: u16,
    pub data_type: DataType,
    pub operator: Operator,
}
