// SPDX-License-Identifier: Apache-2.0
//! CUDA's multicast objects. They are newer than cust's bindings, and no GPU has run this.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cust::sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as DESCRIPTOR;
use quoit_cuda_sys::driver::MulticastProperties;
use quoit_kernels::Kernel;
use quoit_kernels::abi::Launch;

use super::driver::{call, status};
use super::pages::{Location, Physical};
use super::{Context, cleanup};
use crate::device::{Memory, Multicast};
use crate::{Error, Result, lock};

/// `CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED`.
const IS_SUPPORTED: u32 = 132;
/// `CU_MULTICAST_GRANULARITY_MINIMUM`.
const LEAST_GRANULE: u32 = 0;

/// A range of addresses, and the object that is mapped there.
pub(super) struct Range {
    context: Arc<Context>,
    properties: MulticastProperties,
    granule: usize,
    address: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    object: Option<Physical>,
    /// This GPU's pages while they are bound. Registered ones must not be freed before they are unbound.
    pages: Option<Physical>,
    is_mapped: bool,
}

impl Range {
    pub(super) fn reserve(context: Arc<Context>, bytes: usize, gpus: usize) -> Result<Range> {
        let (_current, device) = (context.enter()?, context.device);
        let (mut is_supported, mut granule, mut address) = (0, 0, 0);
        let size = Location::gpu(device).in_whole_pages(bytes, true)?;
        let mut properties =
            MulticastProperties { devices: gpus as u32, size, handle_types: DESCRIPTOR as u64, flags: 0 };
        // SAFETY: each writes one integer.
        unsafe {
            call!(driver::cuDeviceGetAttribute(&raw mut is_supported, IS_SUPPORTED, device))?;
            if is_supported == 0 {
                return Err(Error::unavailable(format_args!("cuda:{device} is on no NVSwitch that can multicast")));
            }
            call!(driver::cuMulticastGetGranularity(&raw mut granule, &properties, LEAST_GRANULE))?;
            granule = granule.max(1);
            properties.size = size.next_multiple_of(granule);
            call!(cuMemAddressReserve(&raw mut address, properties.size, granule, 0, 0))?;
        }
        Ok(Range { context, properties, granule, address, state: Mutex::default() })
    }

    /// The pages that are mapped from `address` on, and its offset in them.
    fn pages_at(&self, address: u64) -> Result<(Physical, usize)> {
        let (pages, mut start, mut mapped) = (Physical::behind(address)?, 0, 0);
        // SAFETY: it writes two integers.
        unsafe { call!(cuMemGetAddressRange_v2(&raw mut start, &raw mut mapped, address)) }?;
        let (offset, granule) = ((address - start) as usize, self.granule);
        if !offset.is_multiple_of(granule) || offset + self.properties.size > mapped {
            return Err(Error::invalid(format_args!("its memory is not in whole granules of {granule} bytes")));
        }
        Ok((pages, offset))
    }
}

impl State {
    fn object(&self) -> Result<u64> {
        self.object.as_ref().map(|object| object.0).ok_or_else(|| Error::invalid("there is no multicast object"))
    }
}

impl Memory for Range {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Multicast for Range {
    fn create(&self) -> Result<OwnedFd> {
        let (_current, mut handle) = (self.context.enter()?, 0);
        // SAFETY: it writes one handle.
        unsafe { call!(driver::cuMulticastCreate(&raw mut handle, &self.properties)) }?;
        lock(&self.state).object.insert(Physical(handle)).export()
    }

    fn join(&self, object: Option<BorrowedFd>) -> Result<()> {
        let (_current, mut state) = (self.context.enter()?, lock(&self.state));
        if let Some(descriptor) = object {
            state.object = Some(Physical::import(descriptor)?);
        }
        let object = state.object()?;
        // SAFETY: the handle is live.
        unsafe { call!(driver::cuMulticastAddDevice(object, self.context.device)) }
    }

    fn bind(&self, own: u64, _: Vec<u64>) -> Result<()> {
        let (_current, mut state) = (self.context.enter()?, lock(&self.state));
        let (object, size, (pages, offset)) = (state.object()?, self.properties.size, self.pages_at(own)?);
        // SAFETY: the handles are live, and the range is reserved and has nothing mapped.
        unsafe {
            call!(driver::cuMulticastBindMem(object, 0, pages.0, offset, size, 0))?;
            state.pages = Some(pages);
            call!(cuMemMap(self.address, size, 0, object, 0))?;
        }
        state.is_mapped = true;
        Location::gpu(self.context.device).admit_to(self.address, size)
    }

    fn unbind(&self) {
        // If the context has died, so has all of this.
        let (_current, state) = (self.context.enter(), std::mem::take(&mut *lock(&self.state)));
        let (device, size) = (self.context.device, self.properties.size);
        // SAFETY: each undoes a call of `bind`, with the same offset and size.
        unsafe {
            if state.is_mapped {
                status!(cuMemUnmap(self.address, size));
            }
            if let (Some(Physical(object)), Some(_)) = (&state.object, &state.pages)
                && let Err(error) = call!(driver::cuMulticastUnbind(*object, device, 0, size))
            {
                tracing::warn!(%error, "a window's pages may still be bound");
            }
        }
    }

    unsafe fn sum_and_store(&self, from: u64, to: u64) -> Result<()> {
        let (_current, stream) = (self.context.enter()?, self.context.service.0);
        let mut launch = Launch::of_proof(self.address + from, self.address + to);
        let (proof, mut parameters) =
            (self.context.kernels.function(Kernel::MulticastProof, false)?, [(&raw mut launch).cast()]);
        // SAFETY: the caller answers for the packs, and the kernel waits for nothing.
        unsafe {
            call!(cuLaunchKernel(proof, 1, 1, 1, 1, 1, 1, 0, stream, parameters.as_mut_ptr(), null_mut()))?;
            call!(cuStreamSynchronize(stream))
        }
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // A proxy may be its last owner.
        let freed = cleanup::unless_exiting(|| {
            let _current = self.context.enter();
            self.unbind();
            // SAFETY: the range was reserved whole, and has nothing mapped.
            unsafe { status!(cuMemAddressFree(self.address, self.properties.size)) }
        });
        if freed.is_none() {
            // Dropping its handles would call the driver.
            std::mem::forget(std::mem::take(&mut *lock(&self.state)));
        }
    }
}
