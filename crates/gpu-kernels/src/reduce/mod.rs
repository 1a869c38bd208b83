// SPDX-License-Identifier: Apache-2.0
//! Element types, operators, and the loops that move data.

mod arithmetic;
mod average;
mod combine;
mod copy_loop;
mod crew;
mod element;
mod fp8;
mod number;
mod packs;
mod red_op;
mod reduce_copy;
mod rows;
mod runs;
mod shifted;
mod span;
mod transfer;
mod words;

pub(crate) use arithmetic::Arithmetic;
pub(crate) use average::Total;
pub(crate) use copy_loop::{CopyLoop, NO_WORK_COUNTER};
pub use crew::Crew;
pub(crate) use element::{for_reduction, First, Float, Reduction, Sum, F32};
pub use element::{Bf16, F16};
pub use fp8::Fp8;
pub(crate) use number::{for_number, lanes, word_of, Lanes, Number};
pub(crate) use packs::{Offsets, Packs, ShortSpan, NOWHERE};
pub(crate) use red_op::{RedOp, RingStep};
pub(crate) use reduce_copy::{copy, copy_dynamic, reduce_copy, Places, Workers};
pub(crate) use rows::Rows;
pub(crate) use shifted::{copy_out_of_line, copy_tile};
pub(crate) use span::{Column, Span, Word};
pub(crate) use transfer::{reduce_chunk, reduce_pack, Transfer, CHUNK_BYTES, ROW_BYTES};
pub(crate) use words::{nothing_to_add, Reducer};

/// The words, or lines, that a thread has in flight at once.
pub(crate) const DEPTH: usize = 4;
