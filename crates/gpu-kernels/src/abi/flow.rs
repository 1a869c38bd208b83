// SPDX-License-Identifier: Apache-2.0
//! The shape of a collective, as data. Every schedule carries out any shape.

/// A set of ranks, as seen from the owner of a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RankSet {
    /// Every rank.
    All,
    /// The call's root.
    Root,
    /// The owner.
    Own,
}

/// The buffer, if any, that has a part of any size and at any offset for each rank. The launch lists those, and the
/// other buffer is as large as this rank's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Uneven {
    Neither,
    Input,
    Output,
}

/// Each owner has a piece of the work. It takes that piece of its sources' inputs, reduces them if
/// there are several, and gives the result to its destinations' outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Flow {
    /// The size of a source's input. The last pieces may be cut short by it.
    pub bytes: u64,
    /// The size of a piece; or of the largest, if they are uneven.
    pub piece: u64,
    /// From one owner's piece to the next in an input.
    pub input_stride: u64,
    /// The same in an output; or, if it `concatenates`, from one source's piece to the next.
    pub output_stride: u64,
    /// Whose inputs an owner takes.
    pub sources: RankSet,
    /// `All` or `Root`.
    pub owners: RankSet,
    /// Whose outputs an owner fills.
    pub destinations: RankSet,
    /// Whether an owner lays its sources' pieces side by side in its own output, unreduced.
    pub concatenates: bool,
    /// Whether the pieces are numbered from the rank after the root, which leaves the root the last and empty one.
    pub spares_root: bool,
    /// How many steps after it was sent a staged tile is read: 1, or 2 if the layout has a `staging_depth` of 4. With 2, a step's
    /// fence and flags travel during the next step, and no rank stops for them.
    pub lag: u8,
    /// Where the launch's list takes the place of `bytes` and of the strides, which are then 0.
    pub uneven: Uneven,
}

impl Flow {
    /// Whether no rank sends another both inputs and results, so that a staged tile can fill the slots of both.
    #[inline(always)]
    pub fn has_one_phase(&self) -> bool {
        (self.sources == RankSet::Own) | (self.destinations == RankSet::Own) | self.spares_root
    }
}
