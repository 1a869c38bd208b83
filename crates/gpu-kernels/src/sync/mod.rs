// SPDX-License-Identifier: Apache-2.0
//! Primitives for waiting. Every wait ends when the communicator fails, and then returns [`Aborted`].

mod flags;
mod line;
mod shared_table;
mod spin;

pub(crate) use crate::abi::has_reached;
pub(crate) use flags::{PostFlag, WaitFlag};
pub(crate) use line::{refreshes_lines, Line, LineValue};
pub(crate) use shared_table::{SharedTable, SharedWord, FIRST_TRACE_WORD};
pub use spin::Aborted;
pub(crate) use spin::{is_due, rest, sparingly, spin, spin_with_mask, Waiter};
