// SPDX-License-Identifier: Apache-2.0
//! How to combine a transfer's sources, for any type and operator.

use super::element::{Bf16, F16, F32};
use super::number::{Arithmetic, Number};
use super::{Crew, Fp8};
use crate::abi::{DataType, Launch, Operator};
use crate::arch::{Strided, Thread};
use crate::sync::SharedTable;

/// It fits one register, as an argument must if it is to stay out of local memory.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(crate) struct Recipe {
    pub(super) data_type: DataType,
    operator: Operator,
    /// The rank of the first source that is an input. The others follow it.
    first_rank: u8,
    /// Whether the first source is a partial result.
    carries: bool,
    /// Whether the result is final.
    finishes: bool,
    ranks: u16,
}

impl Recipe {
    /// For sources that are every rank's input, in rank order.
    #[inline(always)]
    pub(crate) fn whole(launch: &Launch) -> Recipe {
        let (data_type, operator) = (launch.signature.data_type, launch.signature.operator);
        Recipe { data_type, operator, ranks: launch.ranks as u16, first_rank: 0, carries: false, finishes: true }
    }

    /// For a partial result, this rank's input, or both in that order.
    #[inline(always)]
    pub(crate) fn partial(launch: &Launch, carries: bool, finishes: bool) -> Recipe {
        Recipe { first_rank: launch.rank as u8, carries, finishes, ..Recipe::whole(launch) }
    }

    /// The same across hosts. The inputs are those of consecutive ranks, as their factors are numbered.
    #[inline(always)]
    pub(crate) fn across_hosts(launch: &Launch, first_rank: u32, carries: bool, finishes: bool) -> Recipe {
        let ranks = launch.network.directory.ranks as u16;
        Recipe { ranks, first_rank: first_rank as u8, carries, finishes, ..Recipe::whole(launch) }
    }

    /// For sources that are all partial results, and so have had their factors applied.
    #[inline(always)]
    pub(crate) fn without_factors(self) -> Recipe {
        Recipe { operator: if self.operator == Operator::PreMulSum { Operator::Sum } else { self.operator }, ..self }
    }

    /// Whether the result of so many sources is the first, bit for bit.
    #[inline(always)]
    pub(super) fn copies(self, sources: u32) -> bool {
        sources == 1 && (self.carries || self.operator != Operator::PreMulSum)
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
        let (operator, carries) = (recipe.operator, u32::from(recipe.carries));
        match operator {
            Operator::Product => self.fold::<T>(|_, value| value, Arithmetic::times, |product| product),
            Operator::Min | Operator::Max => {
                self.fold::<T>(|_, value| value, |a, b| a.extreme(b, operator == Operator::Max), |extreme| extreme);
            }
            Operator::Sum | Operator::Average | Operator::PreMulSum => {
                let scalar = |row| SharedTable::Scalars.get(self.thread, u32::from(recipe.first_rank) + row - carries);
                let scales = |row| operator == Operator::PreMulSum && row >= carries;
                let divides = operator == Operator::Average && recipe.finishes;
                self.fold::<T>(
                    |row, value| if scales(row) { value.times(T::widen(scalar(row))) } else { value },
                    Arithmetic::plus,
                    |sum| if divides { sum.over(recipe.ranks.into()) } else { sum },
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn fold<T: Number>(
        self,
        term: impl Fn(u32, T::Wide) -> T::Wide,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
        finish: impl Fn(T::Wide) -> T::Wide,
    ) {
        let crew = Crew::block(self.thread);
        for at in Strided::new(crew.index * T::BYTES, crew.size * T::BYTES, self.width) {
            let mut result = T::widen(0);
            for row in Strided::below(self.rows) {
                let value = term(row, T::widen(self.thread.row_bytes(row * self.pitch + at, T::BYTES)));
                result = if row == 0 { value } else { combine(result, value) };
            }
            self.thread.set_row_bytes(at, T::BYTES, T::narrow(finish(result)));
        }
    }
}
