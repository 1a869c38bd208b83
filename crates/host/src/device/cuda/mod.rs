// SPDX-License-Identifier: Apache-2.0
//! NVIDIA GPUs.
//!
//! `cuMemFree`, `cuMemFreeHost` and `cuModuleUnload` wait for the whole GPU, and keep other threads
//! from launching meanwhile, so one call of theirs could stall a job whose kernels are waiting for
//! each other. None is used: memory comes from a stream-ordered pool or is virtual, pinned memory
//! is recycled, and modules stay loaded. Memory that was pinned in place cannot be recycled, and `registered` has its own rule.

mod capture;
mod cleanup;
mod context;
mod copier;
mod driver;
#[cfg(feature = "ib")]
mod gdrcopy;
#[cfg(feature = "ib")]
mod gpu_direct;
mod graph_order;
mod host_functions;
mod kernels;
mod links;
mod memory;
mod multicast;
mod pages;
mod peers;
mod queue;
mod registered;
mod replacement;
mod shared;

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use context::{Context, gpu_count};
use quoit_kernels::Family;
use quoit_transport::Region as SharedMemory;

use super::{Backend, Capacity, Copier, Export, GpuId, Memory, Multicast, Queue, QueueObserver, QueueProxy, Reach};
use crate::base::topology::{Link, NumaNode};

use crate::{Error, Result};

impl Backend for Context {
    fn gpu(&self) -> Option<GpuId> {
        Some(self.uuid)
    }

    #[cfg(feature = "cudarc")]
    fn cuda_context(&self) -> Option<usize> {
        Some(self.handle.0.addr())
    }

    fn pci_path(&self) -> Option<PathBuf> {
        links::pci_path(self.device)
    }

    fn load_libraries(&self) {
        quoit_cuda_sys::nvml::start();
        #[cfg(feature = "ib")]
        std::sync::LazyLock::force(&gdrcopy::LIBRARY);
    }

    fn link_to(&self, gpu: Option<GpuId>) -> Link {
        gpu.map_or(Link::Pcie, |gpu| links::link(self, gpu))
    }

    fn knows_link_to(&self, gpu: Option<GpuId>) -> bool {
        gpu.is_some_and(|gpu| gpu == self.uuid || links::is_nvlink(self, gpu).is_some())
    }

    fn has_nvlink_to(&self, gpu: GpuId) -> bool {
        // A control group can hide the peer from NVML too.
        gpu != self.uuid && links::is_nvlink(self, gpu).unwrap_or_else(|| quoit_cuda_sys::nvml::nvlinks(self.uuid) > 0)
    }

    fn connect(&self, peer: &dyn Backend) -> Result<Option<Link>> {
        let peer = (peer as &dyn Any).downcast_ref().ok_or_else(|| Error::invalid("a peer is not on a GPU"))?;
        peers::connect(self, peer)
    }

    fn room_for(&self, ranks: usize, on_backend: usize) -> Result<Capacity> {
        peers::room_for(self, ranks, on_backend)
    }

    fn allocate(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(memory::Allocation::zeroed(self, bytes)?))
    }

    fn allocate_releasable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        match shared::Mapping::private(Arc::clone(&self), bytes) {
            Ok(mapping) => Ok(Arc::new(mapping)),
            Err(error) => {
                tracing::debug!(%error, "no virtual memory, so this cannot be suspended");
                self.allocate(bytes)
            }
        }
    }

    fn allocate_for_nics(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(cleanup::DroppedLater::new(shared::Mapping::private(self, bytes)?)))
    }

    fn allocate_shareable(self: Arc<Self>, bytes: usize) -> Result<(Arc<dyn Memory>, OwnedFd)> {
        let (mapping, descriptor) = shared::Mapping::shareable(self, bytes)?;
        Ok((Arc::new(mapping), descriptor))
    }

    fn map_shared(self: Arc<Self>, descriptor: BorrowedFd, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(shared::Mapping::of_peer(self, descriptor, bytes)?))
    }

    fn allocate_exportable(self: Arc<Self>, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(shared::Mapping::exportable(self, bytes)?))
    }

    fn export(&self, address: u64, bytes: u64) -> Result<Export> {
        shared::export(self, address, bytes)
    }

    fn allocation_id(&self, address: u64) -> Option<u64> {
        cleanup::unless_exiting(|| replacement::allocation_id(self, address))?
    }

    unsafe fn replace_pages(&self, address: u64, _: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        cleanup::fail_if_exiting(|| unsafe { replacement::replace_pages(self, address) })
    }

    fn host_mapped(&self, bytes: usize) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(memory::Pinned::zeroed(self, bytes)?))
    }

    fn pin(self: Arc<Self>, memory: SharedMemory) -> Result<Arc<dyn Memory>> {
        Ok(Arc::new(NumaNode::visit(self.pci_path().as_deref(), || registered::Registered::new(self, memory))?))
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { memory::copy(self, to, from, bytes) }
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller answers for the destination.
        unsafe { memory::copy(self, address, bytes.as_ptr() as u64, bytes.len()) }
    }

    unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller answers for the source.
        unsafe { memory::copy(self, bytes.as_mut_ptr() as u64, address, bytes.len()) }
    }

    unsafe fn peek(&self, address: u64, words: &mut [u64]) -> Result<()> {
        // SAFETY: the caller answers for the source, and a copy engine does not tear aligned words.
        let copy = || unsafe { memory::copy(self, words.as_mut_ptr() as u64, address, size_of_val(words)) };
        cleanup::fail_if_exiting(copy)
    }

    unsafe fn raise_flags(&self, addresses: &[u64]) -> Result<()> {
        // SAFETY: as in `peek`; and each copy is over before the next begins.
        let raise = |&address| unsafe { self.write(address, &1u64.to_le_bytes()) };
        cleanup::fail_if_exiting(|| addresses.iter().try_for_each(raise))
    }

    fn check_alive(&self) -> Result<()> {
        cleanup::unless_exiting(|| Context::check_alive(self)).unwrap_or(Ok(()))
    }

    fn inspect(&self, address: u64, bytes: u64) -> Result<Reach> {
        peers::inspect(self, address, bytes)
    }

    fn validate(&self, address: u64, bytes: u64, _: bool) -> Result<()> {
        peers::validate(self, address, bytes)
    }

    fn load_kernels(&self, family: Family, is_through_host: bool) -> Result<()> {
        let _current = self.enter()?;
        self.kernels.load(family, is_through_host)
    }

    fn multicast(self: Arc<Self>, bytes: usize, devices: usize) -> Result<Arc<dyn Multicast>> {
        Ok(Arc::new(multicast::Range::reserve(self, bytes, devices)?))
    }

    fn copier(self: Arc<Self>) -> Result<Box<dyn Copier>> {
        Ok(Box::new(copier::GpuCopier::new(self)?))
    }

    #[cfg(feature = "ib")]
    fn gpu_direct(self: Arc<Self>, readers: super::Readers) -> Option<Arc<dyn quoit_transport::verbs::Gpu>> {
        let refused = |error: &Error| tracing::info!(%error, "no GPUDirect, so puts go through host memory");
        Some(Arc::new(gpu_direct::GpuDirect::new(self, readers).inspect_err(refused).ok()?))
    }

    fn queue(
        self: Arc<Self>,
        observer: Arc<dyn QueueObserver>,
        proxy: Option<Arc<dyn QueueProxy>>,
        orders_graphs: bool,
    ) -> Result<Arc<dyn Queue>> {
        let queue = Arc::new(queue::GpuQueue::new(self, observer, proxy, orders_graphs)?);
        registered::watch(Arc::downgrade(&queue) as _);
        Ok(queue)
    }
}
