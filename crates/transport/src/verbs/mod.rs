// SPDX-License-Identifier: Apache-2.0
//! Puts over InfiniBand and RoCE.
//!
//! As with TCP, a connection carries one direction only, and is made at its first put. It has a reliable queue pair
//! (or several) for each of the sender's ports that is in use, and an out-of-band TCP socket on which the ends arrange those.
//!
//! | module | job |
//! |---|---|
//! | `devices`, `probe` | start-up: opening the devices, and trying their ports out |
//! | `address` | which two ports to join |
//! | `common`, `nics`, `memory`, `connector`, `path_stats` | what all connections share |
//! | `gpu`, `gpu_proof` | GPUDirect |
//! | `outbound`, `inbound`, `oob` | the I/O of the two ends of `failover`, which has the protocol |
//! | `driver` | takes completions, events and messages to the end that they are for |
//! | `sys` | libibverbs |

mod address;
mod common;
mod connector;
mod devices;
mod driver;
mod gpu;
mod gpu_proof;
mod inbound;
mod memory;
mod nics;
mod oob;
mod outbound;
mod path_stats;
mod probe;
mod sys;

pub use common::Options;
pub use devices::Devices;
pub use driver::Verbs;
pub use gpu::Gpu;
pub use path_stats::PathStats;
pub use probe::Probe;
pub use sys::Fabric;
