// SPDX-License-Identifier: Apache-2.0
//! Device memory and pinned host memory, both of which are given back without waiting for the GPU.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cust::sys;

use super::driver::{OUT_OF_MEMORY, call, check, status};
use super::{Context, cleanup};
use crate::base::topology::NumaNode;
use crate::device::{Backend, Memory};
use crate::{Error, Result, lock};

pub(super) struct Allocation {
    context: Arc<Context>,
    address: u64,
}

impl Allocation {
    pub(super) fn zeroed(context: Arc<Context>, bytes: usize) -> Result<Allocation> {
        let _current = context.enter()?;
        let (stream, size, mut address, mut total) = (context.service.0, bytes.max(1), 0, 0);
        // SAFETY: each writes one integer, and the handles are the context's own.
        let status = unsafe {
            call!(cuDeviceTotalMem_v2(&raw mut total, context.device))?;
            // The driver has several names for a size that is absurd.
            if size > total {
                OUT_OF_MEMORY
            } else {
                status!(cuMemAllocFromPoolAsync(&raw mut address, size, context.pool.0, stream))
            }
        };
        if status == OUT_OF_MEMORY {
            trim(context.clone());
            return Err(Error::OutOfMemory { bytes, device: crate::Device::cuda(context.device as usize) });
        }
        check("cuMemAllocFromPoolAsync", status)?;
        let allocation = Allocation { context, address };
        // SAFETY: the memory is new and that large.
        unsafe {
            call!(cuMemsetD8Async(address, 0, size, stream))?;
            call!(cuStreamSynchronize(stream))?;
        }
        Ok(allocation)
    }
}

impl Memory for Allocation {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A proxy may be its last owner.
        cleanup::unless_exiting(|| {
            // If the context has died, so has its memory.
            let Ok(_current) = self.context.enter() else { return };
            // SAFETY: queued work holds a reference to the allocation, so none is left.
            unsafe { status!(cuMemFreeAsync(self.address, self.context.service.0)) };
            trim(Arc::clone(&self.context));
        });
    }
}

/// Soon returns what the pool has spare to the driver, for others to allocate.
fn trim(context: Arc<Context>) {
    cleanup::defer(move || {
        if let Ok(_current) = context.enter() {
            // SAFETY: the handles are the context's own.
            unsafe {
                status!(cuStreamSynchronize(context.service.0));
                status!(cuMemPoolTrimTo(context.pool.0, 0));
            }
        }
        true
    });
}

/// Copies between the host and the device, and waits for that.
///
/// # Safety
/// Both ranges are valid, and nothing else writes to either or reads the destination.
pub(super) unsafe fn copy(context: &Context, to: u64, from: u64, bytes: usize) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let _current = context.enter()?;
    // SAFETY: the caller answers for the ranges, and the copy is over before this returns.
    unsafe {
        call!(cuMemcpyAsync(to, from, bytes, context.service.0))?;
        call!(cuStreamSynchronize(context.service.0))
    }
}

/// Pinned host memory that every context maps.
pub(super) struct Pinned {
    address: u64,
    /// One of few, so that blocks can be reused.
    size: usize,
    /// The id of the context that allocated it, whose reset would free it.
    context: u64,
}

/// Addresses that are free for reuse, by context and size.
static SPARE: Mutex<BTreeMap<(u64, usize), Vec<u64>>> = Mutex::new(BTreeMap::new());

impl Pinned {
    pub(super) fn zeroed(context: &Context, bytes: usize) -> Result<Pinned> {
        let size = bytes.max(512).next_power_of_two().min(bytes.max(1).next_multiple_of(2 << 20));
        let spare = lock(&SPARE).get_mut(&(context.id, size)).and_then(Vec::pop);
        let mut address = spare.unwrap_or(0) as *mut std::ffi::c_void;
        if address.is_null() {
            let _current = context.enter()?;
            let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
            // SAFETY: it writes one pointer.
            let allocate = || unsafe { call!(cuMemHostAlloc(&raw mut address, size, flags)) };
            NumaNode::visit(context.pci_path().as_deref(), allocate)?;
        }
        // SAFETY: the block is that large, and no kernel is left that knows of it.
        unsafe { address.cast::<u8>().write_bytes(0, bytes) };
        Ok(Pinned { address: address as u64, size, context: context.id })
    }
}

impl Memory for Pinned {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        lock(&SPARE).entry((self.context, self.size)).or_default().push(self.address);
    }
}
