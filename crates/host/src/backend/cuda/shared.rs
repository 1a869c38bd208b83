// SPDX-License-Identifier: Apache-2.0
//! Device memory that other processes can map, through CUDA's virtual memory.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use cust::sys::{self, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as DESCRIPTOR};

use super::driver::{call, status};
use super::{Context, memory};
use crate::Result;
use crate::backend::Memory;

/// The pages last until their last mapping and descriptor are gone, in any process.
pub(super) struct Mapping {
    context: Arc<Context>,
    address: u64,
    size: usize,
}

/// A reference to physical pages, which a mapping does not need once it is made.
struct Pages(sys::CUmemGenericAllocationHandle);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { status!(cuMemRelease(self.0)) };
    }
}

fn properties(context: &Context) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: DESCRIPTOR,
        location: memory::location(context.device),
        win32HandleMetaData: null_mut(),
        allocFlags: Default::default(),
    }
}

fn in_whole_pages(context: &Context, bytes: usize) -> Result<usize> {
    let (properties, mut page) = (properties(context), 0);
    let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    // SAFETY: it reads the properties and writes one integer.
    unsafe { call!(cuMemGetAllocationGranularity(&raw mut page, &raw const properties, least)) }?;
    Ok(bytes.next_multiple_of(page.max(1)))
}

impl Mapping {
    pub(super) fn shareable(context: Arc<Context>, bytes: usize) -> Result<(Mapping, OwnedFd)> {
        let _current = context.enter()?;
        let (size, properties, stream) = (in_whole_pages(&context, bytes)?, properties(&context), context.service.0);
        let (mut handle, mut descriptor) = (0, -1);
        // SAFETY: each writes one value; the memory is new and that large; and the descriptor is the caller's to close.
        unsafe {
            call!(cuMemCreate(&raw mut handle, size, &raw const properties, 0))?;
            let pages = Pages(handle);
            let mapping = Mapping::of(context, &pages, size)?;
            call!(cuMemsetD8Async(mapping.address, 0, size, stream))?;
            call!(cuStreamSynchronize(stream))?;
            call!(cuMemExportToShareableHandle((&raw mut descriptor).cast(), pages.0, DESCRIPTOR, 0))?;
            let descriptor = OwnedFd::from_raw_fd(descriptor);
            // A child that inherited it would keep the pages. This cannot fail for an open descriptor.
            let _ = rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC);
            Ok((mapping, descriptor))
        }
    }

    /// It fails if this GPU has no peer access to the one that has the pages.
    pub(super) fn of_peer(context: Arc<Context>, descriptor: BorrowedFd, bytes: usize) -> Result<Mapping> {
        let _current = context.enter()?;
        let (size, mut handle) = (in_whole_pages(&context, bytes)?, 0);
        let descriptor = std::ptr::without_provenance_mut(descriptor.as_raw_fd() as usize);
        // SAFETY: it takes the descriptor's number in place of a pointer, and writes one handle.
        unsafe { call!(cuMemImportFromShareableHandle(&raw mut handle, descriptor, DESCRIPTOR)) }?;
        Mapping::of(context, &Pages(handle), size)
    }

    /// The context must be current.
    fn of(context: Arc<Context>, pages: &Pages, size: usize) -> Result<Mapping> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let (access, mut address) = (sys::CUmemAccessDesc { location: memory::location(context.device), flags }, 0);
        // SAFETY: the first writes one integer, and the others work on the range that it reserved.
        unsafe {
            call!(cuMemAddressReserve(&raw mut address, size, 0, 0, 0))?;
            let mapping = Mapping { context, address, size };
            call!(cuMemMap(address, size, 0, pages.0, 0))?;
            call!(cuMemSetAccess(address, size, &raw const access, 1))?;
            Ok(mapping)
        }
    }
}

impl Memory for Mapping {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // If the context has died, so has its memory.
        let Ok(_current) = self.context.enter() else { return };
        // SAFETY: queued work holds a reference to the mapping, so none is left. Neither call waits.
        unsafe {
            status!(cuMemUnmap(self.address, self.size));
            status!(cuMemAddressFree(self.address, self.size));
        }
    }
}
