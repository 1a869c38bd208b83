// SPDX-License-Identifier: Apache-2.0
//! How to combine a transfer's sources, for any type and operator.

use super::crew::ceiling_log2;
use super::element::{Bf16, F16, F32};
use super::number::{Arithmetic, Number};
use super::{Crew, Fp8, Total};
use crate::abi::{DataType, Launch, Operator};
use crate::arch::{Strided, Thread};
use crate::sync::SharedTable;

/// It fits one register, as an argument must if it is to stay out of local memory.
///
/// Between two stops of a ring, a float's average travels as the sum so far over the least power of two that is at least
/// its number of terms. So it fits the element type as its terms do, and is rounded as the plain sum would be.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Recipe {
    pub(super) data_type: DataType,
    operator: Operator,
    /// The rank of the first source that is an input. The others follow it.
    first_rank: u8,
    /// How many of the first sources are partial results: at most two.
    partials: u8,
    /// The exponent by which each of those has been scaled down, in four bits.
    partial_shifts: u8,
    /// An average is divided by two to this power, and by `divisor`.
    shift: u8,
    divisor: u16,
}

/// What one stop of a ring combines.
#[derive(Clone, Copy)]
pub(crate) struct Stop {
    /// How many ranks' inputs are in the partial result that is its first source, or 0 if it has none.
    pub(crate) earlier: u32,
    /// How many inputs follow. They are those of consecutive ranks, as their factors are numbered.
    pub(crate) inputs: u32,
    pub(crate) first_rank: u32,
    /// Whether the result is final.
    pub(crate) finishes: bool,
}

impl Recipe {
    /// For sources that are every rank's input, in rank order.
    #[inline(always)]
    pub(crate) fn whole(launch: &Launch) -> Recipe {
        Recipe::of_inputs(launch, launch.ranks)
    }

    /// The same for so many ranks, which may be on several hosts.
    #[inline(always)]
    pub(crate) fn of_inputs(launch: &Launch, ranks: u32) -> Recipe {
        let (data_type, operator) = (launch.signature.data_type, launch.signature.operator);
        Recipe { data_type, operator, first_rank: 0, partials: 0, partial_shifts: 0, shift: 0, divisor: ranks as u16 }
    }

    #[inline(always)]
    pub(crate) fn at_stop(launch: &Launch, Stop { earlier, inputs, first_rank, finishes }: Stop) -> Recipe {
        Recipe {
            first_rank: first_rank as u8,
            partials: (earlier != 0).into(),
            partial_shifts: ceiling_log2(earlier) as u8,
            shift: if finishes { 0 } else { ceiling_log2(earlier + inputs) as u8 },
            ..Recipe::of_inputs(launch, if finishes { earlier + inputs } else { 1 })
        }
    }

    /// For the final result of two partial ones, which hold so many ranks' inputs each.
    #[inline(always)]
    pub(crate) fn of_two_partials(launch: &Launch, first: u32, second: u32) -> Recipe {
        let partial_shifts = (ceiling_log2(first) | ceiling_log2(second) << 4) as u8;
        Recipe { partials: 2, partial_shifts, ..Recipe::of_inputs(launch, first + second) }
    }

    /// Whether the result of so many sources is the first, bit for bit.
    #[inline(always)]
    pub(super) fn copies(self, sources: u32) -> bool {
        sources == 1 && (self.partials != 0 || self.operator != Operator::PreMulSum)
    }

    /// Whether it has loops of its own, which work on whole words.
    #[inline(always)]
    pub(super) fn is_hot(self) -> bool {
        self.operator.is_hot(self.data_type)
    }
}

/// The cells of [`Rows`](super::Rows), with its sizes in bytes.
#[derive(Clone, Copy)]
struct Table {
    thread: Thread,
    rows: u32,
    pitch: u32,
    width: u32,
}

/// Reduces each column into the first row, an element at a time. That needs so little code that
/// every type and operator has its loop here.
#[inline(never)]
pub(super) unsafe fn reduce_elements(thread: Thread, recipe: Recipe, rows: u32, pitch: u32, columns: u32) {
    let table = Table { thread, rows, pitch: pitch * 8, width: columns * 8 };
    match recipe.data_type {
        DataType::I8 => table.reduce::<i8>(recipe),
        DataType::U8 => table.reduce::<u8>(recipe),
        DataType::I32 => table.reduce::<i32>(recipe),
        DataType::U32 => table.reduce::<u32>(recipe),
        DataType::I64 => table.reduce::<i64>(recipe),
        DataType::U64 => table.reduce::<u64>(recipe),
        DataType::F16 => table.reduce::<F16>(recipe),
        DataType::Bf16 => table.reduce::<Bf16>(recipe),
        DataType::F32 => table.reduce::<F32>(recipe),
        DataType::F64 => table.reduce::<f64>(recipe),
        DataType::F8E4M3 => table.reduce::<Fp8<3>>(recipe),
        DataType::F8E5M2 => table.reduce::<Fp8<2>>(recipe),
    }
}

impl Table {
    #[inline(always)]
    unsafe fn reduce<T: Number>(self, recipe: Recipe) {
        let (operator, partials) = (recipe.operator, u32::from(recipe.partials));
        match operator {
            Operator::Product => self.fold::<T, _>(|_, value| value, Arithmetic::times, T::narrow),
            Operator::Min | Operator::Max => {
                self.fold::<T, _>(|_, value| value, |a, b| a.extreme(b, operator == Operator::Max), T::narrow);
            }
            Operator::Sum | Operator::PreMulSum => {
                let scalar = |row| SharedTable::Scalars.get(self.thread, u32::from(recipe.first_rank) + row - partials);
                let scales = |row| operator == Operator::PreMulSum && row >= partials;
                let term = |row, value: T::Wide| if scales(row) { value.times(T::widen(scalar(row))) } else { value };
                self.fold::<T, _>(term, Arithmetic::plus, T::narrow);
            }
            Operator::Average => self.fold::<T, _>(
                |row, value| Total::of(value, i32::from(recipe.partial_shifts) >> (4 * row.min(2)) & 15),
                Total::plus,
                |total| total.share::<T>(recipe.divisor.into(), recipe.shift.into()),
            ),
        }
    }

    #[inline(always)]
    unsafe fn fold<T: Number, V: Copy>(
        self,
        term: impl Fn(u32, T::Wide) -> V,
        combine: impl Fn(V, V) -> V,
        finish: impl Fn(V) -> u64,
    ) {
        let crew = Crew::block(self.thread);
        for at in Strided::new(crew.index * T::BYTES, crew.size * T::BYTES, self.width) {
            let term = |row| term(row, T::widen(self.thread.row_bytes(row * self.pitch + at, T::BYTES)));
            let result = Strided::new(1, 1, self.rows).fold(term(0), |so_far, row| combine(so_far, term(row)));
            self.thread.set_row_bytes(at, T::BYTES, finish(result));
        }
    }
}
