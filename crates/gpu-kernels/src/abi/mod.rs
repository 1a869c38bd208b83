// SPDX-License-Identifier: Apache-2.0
//! What the host and the kernels share: a launch's parameters, and the layout of a rank's memory.

mod control;
mod fault;
mod flow;
mod header;
mod inbox;
mod launch;
mod message;

pub use control::{Control, Orders, Report};
pub use fault::{CallNumber, Cause, Fault};
pub use flow::{Flow, Party};
pub use header::{Collective, DataType, Header, Operator, Schedule, Signature};
pub(crate) use inbox::FifoFlags;
pub use inbox::{Area, Inbox, Layout};
pub use launch::{Launch, Ring, Scalar, Upstream};
pub use message::{Label, Message, Routes};

/// The most ranks in a communicator.
pub const MAX_RANKS: u32 = 64;
/// The most blocks in a launch.
pub const MAX_BLOCKS: u32 = 128;
/// The size of an LL line, half of which is payload.
pub const LINE_BYTES: u64 = 16;
/// The slots in a ring's queue.
pub const FIFO_SLOTS: u64 = 4;
/// The slots in a queue of messages' tiles.
pub const PAIR_SLOTS: u64 = 2;
