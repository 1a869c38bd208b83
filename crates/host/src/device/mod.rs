// SPDX-License-Identifier: Apache-2.0
//! What the rest of the crate needs from a device: memory, and queues that run kernels.

mod backend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod memory;
mod queue;

use std::sync::Arc;

#[cfg(feature = "ib")]
pub(crate) use backend::Readers;
pub(crate) use backend::{Backend, Capacity, GpuId};
pub(crate) use memory::{Copier, Export, Memory, Multicast, Pages, Reach};
pub(crate) use queue::{HostFunction, KeepAlive, KeepAlives, Queue, QueueObserver, QueueProxy, Ticket, Work};

use crate::base::device_id::Place;
use crate::{Device, Result};

#[cfg(feature = "cuda")]
pub(crate) use cuda::gpu_count;

#[cfg(not(feature = "cuda"))]
pub(crate) fn gpu_count() -> Result<usize> {
    Err(built_without_cuda())
}

#[cfg(not(feature = "cuda"))]
fn built_without_cuda() -> crate::Error {
    crate::Error::unavailable("this program was built without quoit's `cuda` feature")
}

/// Returns the same backend for devices that share memory.
pub(crate) fn open(device: Device) -> Result<Arc<dyn Backend>> {
    match device.0 {
        Place::Cpu => Ok(cpu::open()),
        #[cfg(feature = "cuda")]
        Place::Cuda { ordinal } => Ok(cuda::Context::primary(ordinal)?),
        #[cfg(feature = "cuda")]
        // SAFETY: the handle's validity was promised to `Device::from_cuda_context`.
        Place::CudaContext { handle } => Ok(unsafe { cuda::Context::adopt(handle) }?),
        #[cfg(not(feature = "cuda"))]
        _ => Err(built_without_cuda()),
    }
}
