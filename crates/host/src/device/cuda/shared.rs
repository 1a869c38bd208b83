// SPDX-License-Identifier: Apache-2.0
//! CUDA's virtual memory: other processes can map it, and its pages can be replaced.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use super::driver::{call, status};
use super::pages::{Location, Physical};
use super::{Context, cleanup, gpu_count};
use crate::device::{Export, Memory, Pages};
use crate::{Error, Result, lock};

/// A range of addresses, and the pages that are mapped there. Its private methods need the context to be current.
pub(super) struct Mapping {
    context: Arc<Context>,
    address: u64,
    size: usize,
    kind: Kind,
    /// How many of its bytes have pages.
    mapped: Mutex<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Private,
    Shareable,
    Borrowed,
}

impl Mapping {
    pub(super) fn private(context: Arc<Context>, bytes: usize) -> Result<Mapping> {
        let _current = context.enter()?;
        let mapping = Mapping::reserve(context, bytes, Kind::Private)?;
        mapping.fill().map(|_| mapping)
    }

    pub(super) fn shareable(context: Arc<Context>, bytes: usize) -> Result<(Mapping, OwnedFd)> {
        let _current = context.enter()?;
        let mapping = Mapping::reserve(context, bytes, Kind::Shareable)?;
        let descriptor = mapping.fill()?.export()?;
        Ok((mapping, descriptor))
    }

    /// The same for the caller, whose kernels on any peer of this GPU may use it, as they may NCCL's.
    pub(super) fn exportable(context: Arc<Context>, bytes: usize) -> Result<Mapping> {
        let (_current, home) = (context.enter()?, context.device);
        let (mapping, _) = Mapping::shareable(context, bytes)?;
        for gpu in (0..gpu_count()? as i32).filter(|&gpu| gpu != home) {
            let mut is_peer = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(cuDeviceCanAccessPeer(&raw mut is_peer, gpu, home)) }?;
            // A GPU can have only so many peers, and a job may never need this one.
            if is_peer != 0
                && let Err(error) = Location::gpu(gpu).admit_to(mapping.address, mapping.size)
            {
                tracing::debug!(%error, "cuda:{gpu} gets no access to shareable memory on cuda:{home}");
            }
        }
        Ok(mapping)
    }

    /// It fails if this GPU has no peer access to the one that has the pages.
    pub(super) fn of_peer(context: Arc<Context>, descriptor: BorrowedFd, bytes: usize) -> Result<Mapping> {
        let _current = context.enter()?;
        let mapping = Mapping::reserve(context, bytes, Kind::Borrowed)?;
        mapping.map(&Physical::import(descriptor)?, mapping.size).map(|()| mapping)
    }

    fn reserve(context: Arc<Context>, bytes: usize, kind: Kind) -> Result<Mapping> {
        let size = Location::gpu(context.device).in_whole_pages(bytes, kind != Kind::Private)?;
        let (mut total, mut address) = (0, 0);
        // SAFETY: each writes one integer.
        unsafe {
            call!(cuDeviceTotalMem_v2(&raw mut total, context.device))?;
            // The driver has several names for a size that is absurd.
            if size > total && kind != Kind::Borrowed {
                return Err(Error::OutOfMemory { bytes, device: crate::Device::cuda(context.device as usize) });
            }
            call!(cuMemAddressReserve(&raw mut address, size, 0, 0, 0))?;
        }
        Ok(Mapping { context, address, size, kind, mapped: Mutex::new(0) })
    }

    /// Gives the whole range new pages, which connected GPUs can address as they can the pool's.
    fn fill(&self) -> Result<Physical> {
        let pages = Physical::new(Location::gpu(self.context.device), self.size, self.kind == Kind::Shareable)?;
        self.map(&pages, self.size)?;
        let peer_gpus = lock(&self.context.peer_gpus).clone();
        peer_gpus.into_iter().try_for_each(|gpu| Location::gpu(gpu).admit_to(self.address, self.size))?;
        self.zero(self.size).map(|()| pages)
    }

    fn fill_start(&self, bytes: usize, on_host: bool) -> Result<()> {
        let gpu = Location::gpu(self.context.device);
        let size = gpu.in_whole_pages(bytes, false)?;
        self.map(&Physical::new(if on_host { Location::HOST } else { gpu }, size, false)?, size)?;
        if on_host {
            // The driver may copy to such pages with the CPU.
            Location::HOST.admit_to(self.address, size)?;
        }
        self.zero(size)
    }

    fn map(&self, pages: &Physical, size: usize) -> Result<()> {
        self.unmap()?;
        // SAFETY: the range is reserved, and has nothing mapped.
        unsafe { call!(cuMemMap(self.address, size, 0, pages.0, 0)) }?;
        *lock(&self.mapped) = size;
        Location::gpu(self.context.device).admit_to(self.address, size)
    }

    fn zero(&self, size: usize) -> Result<()> {
        let stream = self.context.service.0;
        // SAFETY: so much is newly mapped.
        unsafe {
            call!(cuMemsetD8Async(self.address, 0, size, stream)).and_then(|()| call!(cuStreamSynchronize(stream)))
        }
    }

    fn unmap(&self) -> Result<()> {
        let mut mapped = lock(&self.mapped);
        if *mapped > 0 {
            // SAFETY: it is one whole mapping, and the callers answer for its not being used. CUDA calls this
            // synchronous, but it has not been seen to wait for kernels.
            unsafe { call!(cuMemUnmap(self.address, *mapped)) }?;
            *mapped = 0;
        }
        Ok(())
    }
}

impl Memory for Mapping {
    fn address(&self) -> u64 {
        self.address
    }

    fn pages(&self) -> Option<&dyn Pages> {
        Some(self)
    }
}

impl Pages for Mapping {
    fn bytes(&self) -> usize {
        self.size
    }

    fn are_borrowed(&self) -> bool {
        self.kind == Kind::Borrowed
    }

    unsafe fn release(&self) -> Result<()> {
        let _current = self.context.enter()?;
        self.unmap()
    }

    unsafe fn shrink_to(&self, bytes: usize) -> Result<()> {
        let _current = self.context.enter()?;
        self.unmap()?;
        // Containers often lack the NUMA support that pages on the host need.
        self.fill_start(bytes, true).or_else(|_| self.fill_start(bytes, false))
    }

    unsafe fn renew(&self) -> Result<Option<OwnedFd>> {
        let _current = self.context.enter()?;
        let pages = self.fill()?;
        (self.kind == Kind::Shareable).then(|| pages.export()).transpose()
    }

    unsafe fn borrow(&self, descriptor: BorrowedFd) -> Result<()> {
        let _current = self.context.enter()?;
        self.map(&Physical::import(descriptor)?, self.size)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A proxy may be its last owner.
        cleanup::unless_exiting(|| {
            // If the context has died, so has its memory. Queued work holds a reference, so none is left.
            if let Ok(_current) = self.context.enter()
                && self.unmap().is_ok()
            {
                // SAFETY: the range was reserved whole, and has nothing mapped. This does not wait.
                unsafe { status!(cuMemAddressFree(self.address, self.size)) };
            }
        });
    }
}

pub(super) fn export(context: &Context, address: u64, bytes: u64) -> Result<Export> {
    let _current = context.enter()?;
    let unfit = |why| Error::invalid(format_args!("{bytes} bytes at {address:#x} {why}; ShareableMemory would do"));
    let pages = Physical::behind(address).map_err(|_| unfit("are not from cuMemCreate"))?;
    let (mut start, mut size) = (0, 0);
    // SAFETY: it writes two integers.
    unsafe { call!(cuMemGetAddressRange_v2(&raw mut start, &raw mut size, address)) }?;
    if address + bytes > start + size as u64 {
        return Err(unfit("are not in one allocation"));
    }
    let descriptor = pages.export().map_err(|_| unfit("were not made to be exported as a file descriptor"))?;
    Ok(Export { descriptor, bytes: size, offset: address - start })
}
