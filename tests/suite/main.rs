// SPDX-License-Identifier: Apache-2.0
//! Whole-system tests that run in any layout. They run on the CPU device, or with `--features cuda` on every GPU
//! in sight, where a missing GPU is a failure.

mod arguments;
mod bootstrap;
mod buffered_sends;
mod buffers;
mod completions;
#[cfg(feature = "cuda")]
mod cudarc_slices;
mod deadlocks;
mod device_api;
mod device_faults;
mod device_versions;
mod faults;
mod flight_record;
mod fused_groups;
#[cfg(feature = "cuda")]
mod graphs;
mod group_buffers;
#[cfg(feature = "cuda")]
mod group_streams;
mod groups;
mod headers;
mod host_channels;
mod host_slices;
mod idle_workers;
mod in_place;
mod late_peers;
mod messages;
mod multicast;
mod numerics;
mod pitfalls;
mod properties;
mod proxy_channels;
mod proxy_faults;
mod recovery;
mod refusals;
mod results;
mod revocation;
mod routing;
mod set_up_order;
#[cfg(feature = "cuda")]
mod streams;
mod suspension;
mod two_communicators;
mod uneven;
mod untyped_bytes;
mod window_calls;
mod window_sizes;
mod windows;
