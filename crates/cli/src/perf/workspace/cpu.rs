// SPDX-License-Identifier: Apache-2.0
//! A workspace in host memory. Only collectives are queued; all else is done at once.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::{ptr, slice};

use anyhow::{Result, ensure};
use quoit::{Device, RawStream};

use super::interface::{Allocation, Allocator, Buffers, Graph, POISON, Workspace};
use crate::perf::library::Library;

/// That of `cuMemAlloc`, so that an offset means the same on both devices.
const ALIGNMENT: usize = 256;

pub(super) struct CpuWorkspace {
    buffers: Buffers,
}

impl CpuWorkspace {
    pub(super) fn new(capacity: usize, allocator: Allocator) -> Result<CpuWorkspace> {
        let allocate =
            || allocator.map_or_else(|| Heap::allocate(capacity), |allocate| allocate(Device::cpu(), capacity));
        Ok(CpuWorkspace { buffers: Buffers::new(capacity, allocate)? })
    }
}

impl Workspace for CpuWorkspace {
    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn buffers(&self) -> &Buffers {
        &self.buffers
    }

    fn buffers_mut(&mut self) -> &mut Buffers {
        &mut self.buffers
    }

    fn stream(&self) -> RawStream {
        RawStream::NULL
    }

    fn write_input(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        let to = self.buffers.input(start..start + bytes.len())?;
        // SAFETY: the range was checked, and whoever queues a call waits for it before coming here.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to as *mut u8, bytes.len()) };
        Ok(())
    }

    fn read_output(&mut self, bytes: Range<usize>) -> Result<&[u8]> {
        let from = self.buffers.output(bytes.clone())?;
        // SAFETY: as in `write_input`; and the borrow keeps writers away.
        Ok(unsafe { slice::from_raw_parts(from as *const u8, bytes.len()) })
    }

    fn poison_output(&self, bytes: usize) -> Result<()> {
        let to = self.buffers.output(0..bytes)?;
        // SAFETY: as in `write_input`.
        unsafe { ptr::write_bytes(to as *mut u8, POISON, bytes) };
        Ok(())
    }

    fn copy_input_to_output(&self, bytes: usize, start: usize) -> Result<()> {
        let (from, to) = (self.buffers.input(0..bytes)?, self.buffers.output(start..start + bytes)?);
        // SAFETY: as in `write_input`.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    fn wait(&self, library: Option<&dyn Library>) -> Result<()> {
        library.map_or(Ok(()), |library| library.wait_on_cpu().and_then(|()| library.check()))
    }

    fn capture(&self, _: &dyn Fn() -> Result<()>) -> Result<Option<Box<dyn Graph>>> {
        Ok(None)
    }
}

struct Heap {
    address: u64,
    layout: Layout,
}

impl Heap {
    fn allocate(bytes: usize) -> Result<Box<dyn Allocation>> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT)?;
        // SAFETY: the size is not zero.
        let address = unsafe { alloc::alloc_zeroed(layout) } as u64;
        ensure!(address != 0, "out of memory: cannot allocate {bytes} bytes");
        Ok(Box::new(Heap { address, layout }))
    }
}

impl Allocation for Heap {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.address as *mut u8, self.layout) };
    }
}
