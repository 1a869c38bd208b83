// SPDX-License-Identifier: Apache-2.0
//! Physical memory, apart from any address. A context must be current for all of this.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::without_provenance_mut;

use cust::sys::{self, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR as DESCRIPTOR};

use super::driver::{OUT_OF_MEMORY, call, check, status};
use crate::{Error, Result};

/// A `CUmemLocation`. That of the bindings is too old to name the host.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Location {
    kind: u32,
    id: i32,
}

/// A `CUmemAllocationProp`, likewise.
#[repr(C)]
struct Properties {
    kind: sys::CUmemAllocationType,
    handle_types: u32,
    location: Location,
    win32_metadata: u64,
    compression: u8,
    is_for_rdma: u8,
    unused: [u8; 6],
}

const _: () = assert!(size_of::<Properties>() == size_of::<sys::CUmemAllocationProp>());

impl Location {
    /// `CU_MEM_LOCATION_TYPE_HOST_NUMA`, and the first node.
    pub(super) const HOST: Location = Location { kind: 3, id: 0 };

    pub(super) fn gpu(device: sys::CUdevice) -> Location {
        Location { kind: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32, id: device }
    }

    fn properties(self, is_shareable: bool) -> Properties {
        let (kind, handle_types) = (sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED, DESCRIPTOR as u32);
        let (handle_types, is_for_rdma) = (if is_shareable { handle_types } else { 0 }, self.allows_rdma().into());
        Properties {
            kind,
            handle_types,
            location: self,
            win32_metadata: 0,
            compression: 0,
            is_for_rdma,
            unused: [0; 6],
        }
    }

    /// NICs and GDRCopy can reach only pages that were made for that.
    fn allows_rdma(self) -> bool {
        let (attribute, mut value) =
            (sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0);
        let is_wanted = cfg!(feature = "ib") && self.kind != Location::HOST.kind;
        // SAFETY: it writes one integer.
        is_wanted && unsafe { call!(cuDeviceGetAttribute(&raw mut value, attribute, self.id)) }.is_ok() && value != 0
    }

    pub(super) fn in_whole_pages(self, bytes: usize, is_shareable: bool) -> Result<usize> {
        let (properties, mut page) = (self.properties(is_shareable), 0);
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: it reads the properties and writes one integer.
        unsafe { call!(cuMemGetAllocationGranularity(&raw mut page, (&raw const properties).cast(), least)) }?;
        Ok(bytes.max(1).next_multiple_of(page.max(1)))
    }

    /// Lets it read and write a whole mapping.
    pub(super) fn admit_to(self, address: u64, size: usize) -> Result<()> {
        #[repr(C)]
        struct Access(Location, sys::CUmemAccess_flags);

        let access = Access(self, sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        // SAFETY: it reads one `CUmemAccessDesc`, which this matches.
        unsafe { call!(cuMemSetAccess(address, size, (&raw const access).cast(), 1)) }
    }
}

/// A reference to pages. They last until their last reference, mapping and descriptor are gone, in any process.
pub(super) struct Physical(pub(super) sys::CUmemGenericAllocationHandle);

impl Physical {
    /// They hold whatever their last user left.
    pub(super) fn new(location: Location, size: usize, is_shareable: bool) -> Result<Physical> {
        let (properties, mut handle) = (location.properties(is_shareable), 0);
        // SAFETY: it reads the properties and writes one handle.
        match unsafe { status!(cuMemCreate(&raw mut handle, size, (&raw const properties).cast(), 0)) } {
            OUT_OF_MEMORY => Err(Error::OutOfMemory { bytes: size, device: crate::Device::cuda(location.id as usize) }),
            status => check("cuMemCreate", status).map(|()| Physical(handle)),
        }
    }

    pub(super) fn import(descriptor: BorrowedFd) -> Result<Physical> {
        let (descriptor, mut handle) = (without_provenance_mut(descriptor.as_raw_fd() as usize), 0);
        // SAFETY: it takes the descriptor's number in place of a pointer, and writes one handle.
        unsafe { call!(cuMemImportFromShareableHandle(&raw mut handle, descriptor, DESCRIPTOR)) }?;
        Ok(Physical(handle))
    }

    /// It fails unless `cuMemMap` mapped the address.
    pub(super) fn behind(address: u64) -> Result<Physical> {
        let mut handle = 0;
        // SAFETY: it writes one handle, and does not follow the pointer.
        unsafe { call!(cuMemRetainAllocationHandle(&raw mut handle, without_provenance_mut(address as usize))) }?;
        Ok(Physical(handle))
    }

    pub(super) fn export(&self) -> Result<OwnedFd> {
        let mut number = -1;
        // SAFETY: it writes one descriptor, which is the caller's to close.
        let descriptor = unsafe {
            call!(cuMemExportToShareableHandle((&raw mut number).cast(), self.0, DESCRIPTOR, 0))?;
            OwnedFd::from_raw_fd(number)
        };
        // A child that inherited it would keep the pages. This cannot fail for an open descriptor.
        let _ = rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC);
        Ok(descriptor)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again.
        unsafe { status!(cuMemRelease(self.0)) };
    }
}
