// SPDX-License-Identifier: Apache-2.0
//! The device that a caller means: as in NCCL, the one that is current on its thread.

use std::ffi::c_int;

use quoit::Device;

use crate::failure::{Result, invalid};

#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) device: Device,
    /// What CUDA calls it.
    pub(crate) ordinal: c_int,
}

impl Placement {
    pub(crate) fn numbered(ordinal: c_int) -> Result<Placement> {
        let index = usize::try_from(ordinal).map_err(|_| invalid!("{ordinal} is not a device"))?;
        if crate::IS_ON_CPU {
            return Ok(Placement { device: Device::cpu(), ordinal });
        }
        let gpus = Device::all_cuda()?;
        let device = gpus.get(index).ok_or_else(|| invalid!("device {ordinal} is not one of {} GPUs", gpus.len()))?;
        Ok(Placement { device: *device, ordinal })
    }
}

#[cfg(not(feature = "cuda"))]
impl Placement {
    pub(crate) fn current() -> Result<Placement> {
        Placement::numbered(0)
    }

    pub(crate) fn nvml_index(self) -> Option<c_int> {
        None
    }
}

#[cfg(feature = "cuda")]
impl Placement {
    /// A thread with no context means device 0, as it does to the CUDA runtime.
    pub(crate) fn current() -> Result<Placement> {
        use quoit_cuda_sys::call;
        let (mut context, mut ordinal) = (std::ptr::null_mut(), 0);
        // SAFETY: each writes one value. The manual asks that only a primary context is ever destroyed.
        unsafe {
            if call!(cuCtxGetCurrent(&raw mut context)).is_ok()
                && !context.is_null()
                && call!(cuCtxGetDevice(&raw mut ordinal)).is_ok()
            {
                return Ok(Placement { device: Device::from_cuda_context(context.cast()), ordinal });
            }
        }
        Placement::numbered(0)
    }

    /// What `nvidia-smi` calls it.
    pub(crate) fn nvml_index(self) -> Option<c_int> {
        let address = quoit_cuda_sys::driver::pci_address(self.ordinal).ok()?;
        quoit_cuda_sys::nvml::index(&address)?.try_into().ok()
    }
}
