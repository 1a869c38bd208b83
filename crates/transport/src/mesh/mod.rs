// SPDX-License-Identifier: Apache-2.0
//! A rank's handle on the control plane, and how the ranks that remain after a fault make a new one.

mod agree;
mod branch;
mod handle;
mod mailbox;
mod service;
mod shrink;
mod stream_watcher;
mod streams;
mod view;

pub use handle::Mesh;
pub(crate) use stream_watcher::WatchedStream;
pub use streams::{StreamChannel, StreamMux};
