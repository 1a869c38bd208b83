// SPDX-License-Identifier: Apache-2.0
//! The threads that all of a process's communicators share. Each exists only while it has tasks.
//!
//! The third is [`MONITOR_THREAD`](quoit_transport::event_loop::MONITOR_THREAD).

use quoit_transport::event_loop::EventLoop;

use super::topology::NumaNode;

/// For work that calls the GPU's driver, which can block for seconds. No deadline depends on this thread.
pub(crate) static DRIVER_THREAD: EventLoop = EventLoop::new("quoit-driver");

/// Moves the data of calls between hosts, for the ranks whose GPUs are on one NUMA `node`. It makes no driver call, so no stream
/// or capture can hold it up.
pub(crate) fn network_thread(node: Option<NumaNode>) -> &'static EventLoop {
    /// Nodes beyond so many share the threads of the first.
    const NODES: usize = 64;
    static THREADS: [EventLoop; 1 + NODES] = [const { EventLoop::new("quoit-network") }; 1 + NODES];
    &THREADS[node.map_or(0, |node| 1 + node.number % NODES)]
}

/// Serves the shared proxy contexts of users' kernels on the CPU device.
pub(crate) static CHANNEL_THREAD: EventLoop = EventLoop::new("quoit-channels");

/// Wakes the futures of calls that have ended. It asks the driver about events, which does not block, and runs executors' wakers.
pub(crate) static WAKER_THREAD: EventLoop = EventLoop::new("quoit-wakers");
