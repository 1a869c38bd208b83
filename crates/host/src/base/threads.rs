// SPDX-License-Identifier: Apache-2.0
//! The threads that all of a process's communicators share. Each exists only while it has tasks.
//!
//! The third is [`MONITOR_THREAD`](quoit_transport::event_loop::MONITOR_THREAD).

use quoit_transport::event_loop::EventLoop;

/// For work that calls the GPU's driver, which can block for seconds. No deadline depends on this thread.
pub(crate) static DRIVER_THREAD: EventLoop = EventLoop::new("quoit-driver");

/// Moves the data of calls between hosts. It makes no driver call, so no stream or capture can hold it up.
pub(crate) static NETWORK_THREAD: EventLoop = EventLoop::new("quoit-network");

/// Serves the shared proxy contexts of users' kernels on the CPU device.
pub(crate) static CHANNEL_THREAD: EventLoop = EventLoop::new("quoit-channels");
