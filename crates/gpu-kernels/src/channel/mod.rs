// SPDX-License-Identifier: Apache-2.0
//! The ways in which data reaches a peer, for the built-in calls and for users' kernels.

mod block_lines;
mod connection;
mod context;
mod debug;
mod element;
mod exchange;
mod fifo;
mod header_check;
mod lines;
mod ll128;
mod memory_channel;
mod message_end;
mod multicast;
mod operator;
mod packets;
mod peer_buffers;
mod port;
mod proxy;
mod proxy_channel;
mod remote_connection;
mod semaphore;
mod signal;
mod staging;
mod team;
mod thread_lines;
mod timeout;
mod transfer;
mod wire;

pub use context::{Context, DeviceHandle};
pub use element::{Element, F8E4M3, F8E5M2};
pub use memory_channel::MemoryChannel;
pub use multicast::MulticastChannel;
pub use operator::Op;
pub use packets::PACKET_BYTES;
pub use proxy::Proxy;
pub use proxy_channel::ProxyChannel;
pub use signal::{Count, Signal};
pub use team::{Scope, Team};
pub use transfer::Places;

pub(crate) use block_lines::BlockLines;
pub(crate) use connection::{End, STATE_WORDS};
pub(crate) use exchange::{exchange, Messages};
pub(crate) use fifo::{Hop, LinePipe, Pipe, SimplePipe};
pub(crate) use header_check::RemoteHeaderCheck;
use lines::Lines;
pub(crate) use ll128::Ll128Tile;
pub(crate) use message_end::MessageEnd;
pub(crate) use multicast::{addends, in_rank_order};
pub(crate) use peer_buffers::PeerBuffers;
pub(crate) use port::{PortChannel, PortSignal};
pub(crate) use staging::Staging;
pub(crate) use thread_lines::ThreadLines;
pub(crate) use wire::{between_wires, Wire, LEAD};

/// The rank `hops` places after `rank`, for `hops` up to `ranks`. Ranks that visit their peers in
/// this order spread the load over the links.
#[inline(always)]
pub(crate) fn rank_after(rank: u32, hops: u32, ranks: u32) -> u32 {
    if rank + hops < ranks {
        rank + hops
    } else {
        rank + hops - ranks
    }
}

/// Which of a schedule's two transfers some scratch serves.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    First,
    Second,
}
