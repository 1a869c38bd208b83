// SPDX-License-Identifier: Apache-2.0
//! Primitives for waiting. Every wait ends when the communicator fails, and then returns [`Aborted`].

mod flags;
mod line;
mod shared_table;
mod spin;

pub(crate) use flags::{has_reached, PostFlag, WaitFlag};
pub(crate) use line::{Line, LineValue};
pub(crate) use shared_table::SharedTable;
pub use spin::Aborted;
pub(crate) use spin::{is_due, sparingly, spin};
