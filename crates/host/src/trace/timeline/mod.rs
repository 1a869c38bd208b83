// SPDX-License-Identifier: Apache-2.0
//! The timeline that `QUOIT_TRACE` asks for. Threads put events in a queue and kernels in a ring, and a writer takes
//! both to the file.

mod buffer;
mod clock;
mod device_clock;

mod file;
mod format;
mod phases;
mod tracer;
mod writer;

pub(crate) use buffer::TraceBuffer;
pub(crate) use clock::Clock;

pub(crate) use writer::Timeline;
