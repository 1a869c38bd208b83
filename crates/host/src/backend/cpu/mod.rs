// SPDX-License-Identifier: Apache-2.0
//! The CPU device: host memory, and a thread for each rank that runs the same kernels as a GPU.

mod queue;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::ptr;
use std::sync::{Arc, LazyLock};

use queue::CpuQueue;
use quoit_transport::Region;

use super::{Backend, GpuId, Memory, Queue, Reach};
use crate::proxy::Proxy;
use crate::topology::Link;
use crate::{Device, Error, Result};

struct Cpu;

pub(super) fn open() -> Arc<dyn Backend> {
    static CPU: LazyLock<Arc<Cpu>> = LazyLock::new(|| Arc::new(Cpu));
    CPU.clone()
}

fn region(bytes: usize) -> Result<Region> {
    Region::new(bytes).map_err(|_| Error::OutOfMemory { bytes, device: Device::cpu().to_string() })
}

impl Memory for Region {
    fn address(&self) -> u64 {
        Region::address(self)
    }
}

impl Backend for Cpu {
    fn gpu(&self) -> Option<GpuId> {
        None
    }

    fn pci_path(&self) -> Option<PathBuf> {
        None
    }

    fn link_to(&self, _: Option<GpuId>) -> Link {
        Link::HostMemory
    }

    fn connect(&self, _: &dyn Backend) -> Result<Option<Link>> {
        Ok(Some(Link::HostMemory))
    }

    fn room_for(&self, _: usize, _: usize) -> Result<usize> {
        Ok(usize::MAX)
    }

    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(region(bytes)?))
    }

    fn allocate_shareable(self: Arc<Self>, bytes: usize) -> Result<(Arc<dyn Memory>, OwnedFd)> {
        let (region, descriptor) = Region::shareable(bytes).map_err(Error::unavailable)?;
        Ok((Arc::new(region), descriptor))
    }

    fn map_shared(self: Arc<Self>, descriptor: BorrowedFd, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Region::of_peer(descriptor, bytes).map_err(Error::unavailable)?))
    }

    fn host_mapped(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(region(bytes)?))
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promised sole access to that much host memory.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promised that much host memory, with no writer.
        unsafe { ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn inspect(&self, _: u64, _: u64) -> Result<Reach> {
        Ok(Reach::Peers)
    }

    fn load_network_kernels(&self) -> Result<()> {
        Ok(())
    }

    fn queue(self: Arc<Self>, proxy: Option<Arc<Proxy>>) -> Result<Arc<dyn Queue>> {
        Ok(CpuQueue::start(proxy)?)
    }
}
