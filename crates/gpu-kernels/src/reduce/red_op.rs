// SPDX-License-Identifier: Apache-2.0
//! How to combine a transfer's sources, for any type and operator.

use super::crew::ceiling_log2;
use super::{Arithmetic, Number};
use crate::abi::{DataType, Launch, Operator};
use crate::arch::{self, Thread};
use crate::sync::SharedTable;
use core::mem::transmute;

/// It fits one register, as an argument must if it is to stay out of local memory.
///
/// Between two steps of a ring or levels of a tree, a float's average travels as the sum so far over the least power of two that is at least
/// its number of terms. So it fits the element type as its terms do, and is rounded as the plain sum would be.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct RedOp {
    pub(super) data_type: DataType,
    pub(super) operator: Operator,
    /// The rank of the first source that is an input. The others follow it.
    first_rank: u8,
    /// How many of the first sources are partial results: at most two.
    partials: u8,
    /// The exponent by which each of those has been scaled down, in four bits.
    partial_shifts: u8,
    /// An average is divided by two to this power, and by `divisor`.
    pub(super) shift: u8,
    pub(super) divisor: u16,
}

/// What one step of a ring combines.
#[derive(Clone, Copy)]
pub(crate) struct RingStep {
    /// How many ranks' inputs are in the partial result that is its first source, or 0 if it has none.
    pub(crate) earlier: u32,
    /// How many inputs follow. They are those of consecutive ranks, as their factors are numbered.
    pub(crate) inputs: u32,
    pub(crate) first_rank: u32,
    /// Whether the result is final.
    pub(crate) finishes: bool,
}

impl RedOp {
    /// For sources that are every rank's input, in rank order.
    #[inline(always)]
    pub(crate) fn whole(launch: &Launch) -> RedOp {
        RedOp::of_inputs(launch, launch.ranks)
    }

    /// The same for so many ranks, which may be on several hosts.
    #[inline(always)]
    pub(crate) fn of_inputs(launch: &Launch, ranks: u32) -> RedOp {
        RedOp::new(launch.signature.data_type, launch.signature.operator, ranks)
    }

    /// The same for a call that has no launch of its own.
    #[inline(always)]
    pub(crate) fn new(data_type: DataType, operator: Operator, ranks: u32) -> RedOp {
        RedOp { data_type, operator, first_rank: 0, partials: 0, partial_shifts: 0, shift: 0, divisor: ranks as u16 }
    }

    #[inline(always)]
    pub(crate) fn at_ring_step(launch: &Launch, RingStep { earlier, inputs, first_rank, finishes }: RingStep) -> RedOp {
        RedOp {
            first_rank: first_rank as u8,
            partials: (earlier != 0).into(),
            partial_shifts: ceiling_log2(earlier) as u8,
            shift: if finishes { 0 } else { ceiling_log2(earlier + inputs) as u8 },
            ..RedOp::of_inputs(launch, if finishes { earlier + inputs } else { 1 })
        }
    }

    /// For one or two partial results, which hold so many ranks' inputs each.
    #[inline(always)]
    pub(crate) fn of_partials(launch: &Launch, first: u32, second: u32, finishes: bool) -> RedOp {
        let partial_shifts = (ceiling_log2(first) | ceiling_log2(second) << 4) as u8;
        let step = RingStep { earlier: first, inputs: second, first_rank: 0, finishes };
        RedOp { partials: 2, partial_shifts, ..RedOp::at_ring_step(launch, step) }
    }

    /// Whether the result of so many sources is the first, bit for bit.
    #[inline(always)]
    pub(super) fn copies(self, sources: u32) -> bool {
        sources == 1 && (self.partials != 0 || self.operator != Operator::PreMulSum)
    }

    /// The same reduction. Its fields are taken apart here and not ahead of a loop, where each would hold a register.
    #[inline(always)]
    pub(super) fn pinned(self) -> RedOp {
        // SAFETY: it has eight bytes and no padding, and gets its own bytes back.
        unsafe { transmute::<u64, RedOp>(arch::pinned(transmute::<RedOp, u64>(self))) }
    }

    /// The exponent by which a source of an average has been scaled down.
    #[inline(always)]
    pub(super) fn shift_of(self, source: u32) -> i32 {
        i32::from(self.partial_shifts) >> (4 * source.min(2)) & 15
    }

    /// What a source is multiplied by, if anything.
    ///
    /// # Safety
    /// If the call has factors, the block has received them.
    #[inline(always)]
    pub(super) unsafe fn factor_of<T: Number>(self, thread: Thread, source: u32) -> Option<T::Wide> {
        let partials = u32::from(self.partials);
        match self.operator {
            Operator::PreMulSum if source >= partials => {
                Some(T::widen(SharedTable::Scalars.get(thread, u32::from(self.first_rank) + source - partials)))
            }
            Operator::Average if T::Wide::IS_FLOAT && source < partials => {
                Some(T::Wide::ONE.shifted(self.shift_of(source)))
            }
            _ => None,
        }
    }
}
