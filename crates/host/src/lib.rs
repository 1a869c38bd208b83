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
//! | use your own memory, streams and graphs | [`Communicator::all_reduce_raw`] |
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
//! | feature | adds | links |
//! |---|---|---|
//! | `cuda` | NVIDIA GPUs | `libcuda` |
//! | `ib` | InfiniBand and RoCE | `libibverbs` |

mod abort;
mod agreement;
mod backend;
mod bootstrap;
mod buffer;
mod calls;
mod communicator;
mod config;
mod credentials;
mod device;
mod device_comm;
mod element;
mod error;
mod fp8;
mod group;
mod health;
mod holdings;
mod host_step;
mod job;
mod key_file;
mod lane;
mod launch;
mod meeting;
mod multicast;
mod name;
mod notice;
mod observe;
mod op;
mod plan;
mod properties;
mod proxy;
mod recovery;
#[cfg(test)]
#[path = "../../../tests/frozen/samples.rs"]
mod samples;
mod text_file;
#[doc(hidden)]
pub mod tools;
mod topology;
pub mod transport;
mod tuning;
mod window;

pub use abort::AbortHandle;
pub use bootstrap::Bootstrap;
pub use buffer::{Buffer, Slice, SliceMut};
pub use calls::Routing;
pub use communicator::Communicator;
pub use config::{Algorithm, Check, Config, OnFault, TransportKind};
pub use device::{Device, RawStream};
pub use device_comm::{DeviceCommunicator, HostChannel, Requirements};
pub use element::{DataType, Element};
pub use error::{Error, Result};
pub use fp8::{F8E4M3, F8E5M2};
pub use group::{Group, Member};
pub use half::{bf16, f16};
pub use holdings::{MemoryStats, Purpose};
pub use meeting::{Launcher, UniqueId};
pub use observe::{CallRecord, FlightRecord};
pub use op::{Op, Scalar};
pub use properties::Properties;
pub use proxy::NetworkStats;
pub use quoit_kernels::{DeviceHandle, Window as WindowHandle};
pub use recovery::Lineage;
pub use window::{ShareableMemory, Window, WindowOrdering};

use quoit_transport::lock;

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> i32;
}
