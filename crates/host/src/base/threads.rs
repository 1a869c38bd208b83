// SPDX-License-Identifier: Apache-2.0
//! The threads that all of a process's communicators share. Each exists only while it has tasks.
//!
//! The third is [`MONITOR_THREAD`](quoit_transport::event_loop::MONITOR_THREAD).

use quoit_transport::event_loop::EventLoop;

/// For work that calls the GPU's driver, which can block for seconds. No deadline depends on this thread.
pub(crate) static DRIVER_THREAD: EventLoop = EventLoop::new("quoit-driver");

/// Moves the data of calls between hosts. It makes no driver call, so no stream or capture can hold it up.
pub(crate) static NETWORK_THREAD: EventLoop = EventLoop::new("quoit-network");

/// The thread that serves the shared proxy contexts of the GPU with this `ordinal`, or of any other device. It waits for
/// its copies, so GPUs do not share one.
pub(crate) fn channel_thread(ordinal: Option<usize>) -> &'static EventLoop {
    static THREADS: [EventLoop; 16] = [const { EventLoop::new("quoit-channels") }; 16];
    &THREADS[ordinal.unwrap_or(0) % THREADS.len()]
}
