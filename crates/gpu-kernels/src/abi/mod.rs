// SPDX-License-Identifier: Apache-2.0
//! What the host and the kernels share: a launch's parameters, and the layout of a rank's memory.

mod control;
mod directory;
mod fault;
mod flow;
mod fused;
mod handle;
mod header;
mod launch;
mod layout;
mod leases;
mod ledger;
mod message;
mod network;
mod port;
mod proxy_queue;
mod scratch;
mod status;
mod window;

pub use control::{Commands, Control, RemoteMismatch, Report};
pub use directory::Directory;
pub use fault::{CallNumber, Cause, Fault};
pub use flow::{Flow, RankSet, Uneven};
pub use fused::{FusedCall, FusedGroup};
pub use handle::{Handle, Roster};
pub use header::{Collective, DataType, Header, Operator, Schedule, Signature};
pub use launch::{Launch, Ring, Scalar, Upstream};
pub use layout::{Area, Layout, Shares};
pub use leases::Leases;
pub use ledger::Ledger;
pub use message::{Label, Message, Partners, Routes, ShortMessage};
pub(crate) use network::Track;
pub use network::{Network, WIRE_SLOTS};
pub use port::{Port, Request};
pub use proxy_queue::{ProxyContexts, ProxyQueue, ProxyRequest, WindowAddress};
pub(crate) use scratch::FifoFlags;
pub use scratch::Scratch;
pub use status::{DeviceError, DeviceStatus, NOBODY};
pub use window::Window;

/// The most ranks on a host.
pub const MAX_RANKS: u32 = 64;
/// The most blocks in a launch.
pub const MAX_BLOCKS: u32 = 128;
/// The size of an LL line, half of which is payload.
pub const LINE_BYTES: u64 = 16;
/// The slots in a ring's queue.
pub const FIFO_SLOTS: u64 = 4;
/// The slots in a queue of messages' tiles.
pub const PAIR_SLOTS: u64 = 2;
/// The most blocks that share a message's lines.
pub(crate) const LINE_BLOCKS: u32 = 16;
/// What a warp moves at a time in an aligned copy. It moves less than that slowly.
pub(crate) const PIECE_BYTES: u64 = 4096;
