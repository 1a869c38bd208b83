// SPDX-License-Identifier: Apache-2.0
//! The CPU device's memory.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Mutex;

use quoit_transport::Region as SharedMemory;
use quoit_transport::fork::PerProcess;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::device::{Export, Memory, Pages};
use crate::{Device, Error, Result, lock};

pub(super) struct Mapping {
    region: SharedMemory,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Private,
    Shareable,
    Borrowed,
}

impl Mapping {
    pub(super) fn private(bytes: usize) -> Result<Mapping> {
        let region = SharedMemory::new(bytes).map_err(|_| Error::OutOfMemory { bytes, device: Device::cpu() })?;
        Ok(Mapping { region, kind: Kind::Private })
    }

    pub(super) fn shareable(bytes: usize) -> Result<(Mapping, OwnedFd)> {
        // Linux refuses an absurd size only for private memory.
        let Mapping { region, .. } = Mapping::private(bytes)?;
        let descriptor = region.clear_to_share().map_err(Error::unavailable)?;
        Ok((Mapping { region, kind: Kind::Shareable }, descriptor))
    }

    pub(super) fn of_peer(descriptor: BorrowedFd, bytes: usize) -> Result<Mapping> {
        Ok(Mapping {
            region: SharedMemory::of_peer(descriptor, bytes).map_err(Error::unavailable)?,
            kind: Kind::Borrowed,
        })
    }
}

impl Memory for Mapping {
    fn address(&self) -> u64 {
        self.region.address()
    }

    fn pages(&self) -> Option<&dyn Pages> {
        Some(self)
    }
}

/// A cleared region takes a page only when that is written.
impl Pages for Mapping {
    fn bytes(&self) -> usize {
        self.region.bytes()
    }

    fn are_borrowed(&self) -> bool {
        self.kind == Kind::Borrowed
    }

    unsafe fn release(&self) -> Result<()> {
        self.region.clear().map_err(Error::unavailable)
    }

    unsafe fn shrink_to(&self, _: usize) -> Result<()> {
        self.region.clear().map_err(Error::unavailable)
    }

    unsafe fn renew(&self) -> Result<Option<OwnedFd>> {
        let renewed = match self.kind {
            Kind::Shareable => self.region.clear_to_share().map(Some),
            _ => self.region.clear().map(|()| None),
        };
        renewed.map_err(Error::unavailable)
    }

    unsafe fn borrow(&self, descriptor: BorrowedFd) -> Result<()> {
        self.region.switch_to(descriptor).map_err(Error::unavailable)
    }
}

/// As a GPU has it once it is pinned: with no pages to give back.
impl Memory for SharedMemory {
    fn address(&self) -> u64 {
        SharedMemory::address(self)
    }
}

/// The size and the descriptor of each [`Exportable`], by its address.
static EXPORTABLE: PerProcess<Mutex<BTreeMap<u64, (usize, OwnedFd)>>> = PerProcess::new();

pub(super) struct Exportable(Mapping);

impl Exportable {
    pub(super) fn new(bytes: usize) -> Result<Exportable> {
        let (mapping, descriptor) = Mapping::shareable(bytes)?;
        lock(&EXPORTABLE).insert(mapping.address(), (bytes, descriptor));
        Ok(Exportable(mapping))
    }
}

impl Memory for Exportable {
    fn address(&self) -> u64 {
        self.0.address()
    }
}

impl Drop for Exportable {
    fn drop(&mut self) {
        lock(&EXPORTABLE).remove(&self.address());
    }
}

pub(super) fn export(address: u64, bytes: u64) -> Result<Export> {
    match lock(&EXPORTABLE).range(..=address).next_back() {
        Some((&start, (size, descriptor))) if address + bytes <= start + *size as u64 => Ok(Export {
            descriptor: descriptor.try_clone().map_err(Error::unavailable)?,
            bytes: *size,
            offset: address - start,
        }),
        _ => Err(Error::invalid(format_args!("{bytes} bytes at {address:#x} are not in one ShareableMemory"))),
    }
}

/// The start, the size and the descriptor of the [`Exportable`] that has `address`.
fn around(all: &mut BTreeMap<u64, (usize, OwnedFd)>, address: u64) -> Option<(u64, usize, &mut OwnedFd)> {
    let (&start, (size, descriptor)) = all.range_mut(..=address).next_back()?;
    (address < start + *size as u64).then_some((start, *size, descriptor))
}

pub(super) fn allocation_id(address: u64) -> Option<u64> {
    Some(rustix::fs::fstat(around(&mut lock(&EXPORTABLE), address)?.2).ok()?.st_ino)
}

/// # Safety
/// As for [`Backend::replace_pages`](crate::device::Backend::replace_pages).
pub(super) unsafe fn replace_pages(address: u64, bytes: usize) -> io::Result<()> {
    let mut all = lock(&EXPORTABLE);
    let exportable = around(&mut all, address);
    let (start, size) = exportable.as_ref().map_or((address, bytes), |&(start, size, _)| (start, size));
    let (start, (copy, descriptor)) = (start as *mut std::ffi::c_void, SharedMemory::shareable(size)?);
    // SAFETY: the range is one whole mapping, which has no references into it, and the copy is as large and new.
    unsafe {
        mm::mprotect(start, size, MprotectFlags::READ)?;
        (copy.address() as *mut u8).copy_from_nonoverlapping(start.cast(), size);
        let mapped = mm::mmap(
            start,
            size,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::FIXED | MapFlags::SHARED,
            &descriptor,
            0,
        );
        mapped.inspect_err(|_| _ = mm::mprotect(start, size, MprotectFlags::READ | MprotectFlags::WRITE))?;
    }
    if let Some((.., exported)) = exportable {
        *exported = descriptor;
    }
    Ok(())
}

/// Looks the range up in the process's mappings, which Linux lists in order.
pub(super) fn validate(address: u64, bytes: u64, is_written: bool) -> Result<()> {
    let Ok(mappings) = std::fs::read("/proc/self/maps") else { return Ok(()) };
    let (access, adjective) = if is_written { ("rw", "writable") } else { ("r", "readable") };
    let usable = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-').filter(|_| rest.starts_with(access))?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let extend = |reached, range: std::ops::Range<u64>| if range.contains(&reached) { range.end } else { reached };
    match String::from_utf8_lossy(&mappings).lines().filter_map(usable).fold(address, extend) - address {
        good if good >= bytes => Ok(()),
        good => Err(Error::invalid(format_args!("only {good} of {bytes} bytes at {address:#x} are {adjective}"))),
    }
}
