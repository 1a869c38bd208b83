// SPDX-License-Identifier: Apache-2.0
//! The CPU device: host memory, and a thread for each rank that runs the same kernels as a GPU.

mod copier;
mod memory;
mod multicast;
mod queue;

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::{Arc, LazyLock, atomic};

use memory::Mapping;
use queue::CpuQueue;
use quoit_kernels::Family;
use quoit_kernels::arch::{Flag, MulticastRange};
use quoit_transport::Region as SharedMemory;

use super::{Backend, Capacity, Copier, Export, GpuId, Memory, Multicast, Queue, QueueObserver, QueueProxy, Reach};
use crate::base::topology::Link;

use crate::{Error, Result};

struct Cpu;

pub(super) fn open() -> Arc<dyn Backend> {
    static CPU: LazyLock<Arc<Cpu>> = LazyLock::new(|| Arc::new(Cpu));
    CPU.clone()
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

    fn room_for(&self, _: usize, _: usize) -> Result<Capacity> {
        Ok(Capacity::ANY)
    }

    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Mapping::private(bytes)?))
    }

    fn allocate_releasable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        self.allocate(bytes)
    }

    fn allocate_shareable(self: Arc<Self>, bytes: usize) -> Result<(Arc<dyn Memory>, OwnedFd)> {
        let (mapping, descriptor) = Mapping::shareable(bytes)?;
        Ok((Arc::new(mapping), descriptor))
    }

    fn map_shared(self: Arc<Self>, descriptor: BorrowedFd, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Mapping::of_peer(descriptor, bytes)?))
    }

    fn allocate_exportable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(memory::Exportable::new(bytes)?))
    }

    fn export(&self, address: u64, bytes: u64) -> Result<Export> {
        memory::export(address, bytes)
    }

    fn allocation_id(&self, address: u64) -> Option<u64> {
        memory::allocation_id(address)
    }

    unsafe fn replace_pages(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { memory::replace_pages(address, bytes) }.map_err(Error::unavailable)
    }

    fn host_mapped(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(Mapping::private(bytes)?))
    }

    fn pin(self: Arc<Self>, memory: SharedMemory) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(memory))
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller promised two ranges of host memory that are apart.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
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

    unsafe fn peek(&self, address: u64, words: &mut [u64]) -> Result<()> {
        for (word, at) in words.iter_mut().zip((address..).step_by(8)) {
            // SAFETY: the caller promised flags. Acquire: it keeps the reads in order.
            *word = unsafe { Flag::at(at) }.load(Acquire);
        }
        Ok(())
    }

    unsafe fn raise_flags(&self, addresses: &[u64]) -> Result<()> {
        // SAFETY: the caller promised flags. SeqCst, and the fence too: they pair with the fence of a kernel that writes a
        // flag of its own and then reads one of these.
        addresses.iter().for_each(|&address| unsafe { Flag::at(address) }.store(1, SeqCst));
        atomic::fence(SeqCst);
        Ok(())
    }

    fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    fn inspect(&self, _: u64, _: u64) -> Result<Reach> {
        Ok(Reach::Peers)
    }

    fn validate(&self, address: u64, bytes: u64, is_written: bool) -> Result<()> {
        memory::validate(address, bytes, is_written)
    }

    fn load_kernels(&self, _: Family, _: bool) -> Result<()> {
        Ok(())
    }

    fn multicast(self: Arc<Self>, _: usize, _: usize) -> Result<Arc<dyn Multicast>> {
        Ok(Arc::new(MulticastRange::reserve()))
    }

    fn copier(self: Arc<Self>) -> Result<Box<dyn Copier>> {
        Ok(Box::new(copier::CpuCopier))
    }

    fn queue(
        self: Arc<Self>,
        observer: Arc<dyn QueueObserver>,
        proxy: Option<Arc<dyn QueueProxy>>,
        _: bool,
    ) -> Result<Arc<dyn Queue>> {
        Ok(CpuQueue::new(observer, proxy))
    }
}
