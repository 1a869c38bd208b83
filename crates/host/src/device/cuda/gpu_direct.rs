// SPDX-License-Identifier: Apache-2.0
//! The driver's part in letting NICs reach GPU memory. This has never run.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;

use cust::sys::{self, CUdevice_attribute as Attribute};
use quoit_transport::verbs::Gpu;

use super::Context;
use super::cleanup::DroppedLater;
use super::driver::call;
use super::shared::Mapping;
use crate::device::{Backend, Memory, Readers};
use crate::{Error, Result};

/// `CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD`.
const DMA_BUF: u32 = 1;

pub(super) struct GpuDirect {
    context: Arc<Context>,
    needs_flush: bool,
    /// Memory of the same kind as a window's.
    spare: DroppedLater<Mapping>,
}

impl GpuDirect {
    pub(super) fn new(context: Arc<Context>, readers: Readers) -> Result<GpuDirect> {
        let _current = context.enter()?;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(cuDeviceGetAttribute(&raw mut value, which, context.device)) }.map(|()| value)
        };
        let needed = match readers {
            Readers::Owner => sys::CUGPUDirectRDMAWritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER,
            Readers::All => sys::CUGPUDirectRDMAWritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES,
        };
        let by_host = sys::CUflushGPUDirectRDMAWritesOptions::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST as i32;
        let needs_flush = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)? < needed as i32;
        // Such a GPU, as on Grace, reads a signal in host memory by another link than the NIC writes by.
        let is_coherent = attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)? != 0;
        if attribute(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)? == 0 {
            return Err(Error::unavailable("the GPU does not support it"));
        } else if (needs_flush || is_coherent) && readers == Readers::Owner {
            return Err(Error::unavailable("the GPU may see a signal before a NIC's writes, unless they are flushed"));
        } else if needs_flush
            && attribute(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)? & by_host == 0
        {
            return Err(Error::unavailable("the driver cannot flush a NIC's writes"));
        }
        Ok(GpuDirect { spare: DroppedLater::new(Mapping::private(Arc::clone(&context), 8)?), context, needs_flush })
    }
}

// SAFETY: the spare mapping is this one's own.
unsafe impl Gpu for GpuDirect {
    /// The driver takes whole pages of the host's size, and refuses if it has no dma-bufs.
    fn dma_buf(&self, address: u64, bytes: u64) -> Option<(OwnedFd, u64)> {
        let (_current, page, mut number) = (self.context.enter().ok()?, rustix::param::page_size() as u64, -1);
        let offset = address % page;
        let size = (offset + bytes).next_multiple_of(page) as usize;
        // SAFETY: it writes one descriptor, which is the caller's to close.
        unsafe {
            call!(driver::cuMemGetHandleForAddressRange(&raw mut number, address - offset, size, DMA_BUF, 0)).ok()?;
            Some((OwnedFd::from_raw_fd(number), offset))
        }
    }

    fn flush(&self) -> io::Result<()> {
        if !self.needs_flush {
            return Ok(());
        }
        let _current = self.context.enter().map_err(io::Error::other)?;
        let target = sys::CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX;
        let scope = sys::CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES;
        // SAFETY: it takes no pointer.
        unsafe { call!(cuFlushGPUDirectRDMAWrites(target, scope)) }.map_err(io::Error::other)
    }

    fn spare_word(&self) -> u64 {
        self.spare.address()
    }

    fn read_spare_word(&self) -> io::Result<u64> {
        let mut word = [0];
        // SAFETY: it is mapped.
        unsafe { self.context.peek(self.spare.address(), &mut word) }.map(|()| word[0]).map_err(io::Error::other)
    }
}
