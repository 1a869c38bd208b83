// SPDX-License-Identifier: Apache-2.0
//! Collective communication for GPUs that never hangs, names the cause of a failure, and is never
//! silently wrong.
//!
//! A [`Communicator`] is one rank's end of a job. Its calls only queue work, so one thread can
//! drive several ranks; ranks in other processes come by [`Communicator::from_env`] or
//! [`Communicator::join`]. Without the `cuda` feature the same kernels run on the CPU.
//!
//! ```
//! use quoit::{Communicator, Config, Device, Op};
//!
//! let comms = Communicator::local(&[Device::cpu(); 4], &Config::default())?;
//! let mut buffers = Vec::new();
//! for comm in &comms {
//!     let mut values = comm.buffer_from(&[1.0f32, comm.rank() as f32])?;
//!     comm.all_reduce_in_place(&mut values, Op::Sum)?;
//!     buffers.push(values);
//! }
//! assert_eq!(buffers[0].to_vec()?, [4.0, 6.0]);
//! # for comm in &comms { comm.synchronize()?; }
//! # Ok::<(), quoit::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | poll, wait for or await one call | [`Completion`] |
//! | use host slices, or cudarc's slices and streams | [`Slice`] |
//! | use any other memory, and graphs | [`Communicator::all_reduce_raw`] |
//! | send and receive, or batch small calls | [`Group`] |
//! | spare large calls a copy between processes | [`Window`] |
//! | go on after a rank is lost | [`Communicator::shrink`] |
//! | communicate from your own kernels | [`DeviceCommunicator`] |
//! | bring your own network | [`transport`] |
//!
//! # Errors
//!
//! No function panics on bad input. A call that is refused for an argument returns [`Error::InvalidArgument`], and harms
//! nothing. One that fails as it runs fails the communicator: [`Communicator::synchronize`], the reading of its
//! result and all later calls return the same [`Error`].
//!
//! # Features
//!
//! | feature | adds | loads at run time |
//! |---|---|---|
//! | `cuda` | NVIDIA GPUs | `libcuda` |
//! | `cudarc` | the same, and safe calls on cudarc's slices | `libcuda` |
//! | `ib` | InfiniBand and RoCE | `libibverbs` |

mod api;
mod base;
mod device;
mod memory;
mod monitor;
mod plan;
mod proxy;
mod rank;
mod runtime;
#[cfg(test)]
#[path = "../../../tests/frozen/samples.rs"]
mod samples;
mod trace;

pub use api::bootstrap::Bootstrap;
pub use api::communicator::Communicator;
pub use api::completion::{Completion, CompletionFuture};
pub use api::device_comm::{DeviceCommunicator, HostChannel, Requirements};
pub use api::group::{Group, Member};
pub use api::properties::Properties;
#[doc(hidden)]
pub use api::tools;
pub use api::window::Window;
pub use base::abort::AbortHandle;
pub use base::config::{Algorithm, Check, Config, OnFault, PeerAccess, TransportKind};
pub use base::device_id::{Device, RawStream};
pub use base::element::{DataType, Element};
pub use base::error::{Error, Result};
pub use base::fp8::{F8E4M3, F8E5M2};
pub use base::op::{Op, Scalar};
pub use base::transport;
pub use half::{bf16, f16};
pub use memory::{MemoryStats, Purpose, ShareableMemory, WindowOrdering};
pub use rank::lineage::Lineage;

pub use quoit_kernels::{DeviceHandle, Window as WindowHandle};
pub use rank::buffer::Buffer;
pub use rank::join::rendezvous::{Launcher, UniqueId};
pub use rank::routing::Routing;
pub use rank::slice::{Slice, SliceMut};
pub use trace::{CallRecord, FlightRecord, NetworkStats};

use quoit_transport::lock;
