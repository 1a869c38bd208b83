// SPDX-License-Identifier: Apache-2.0
//! The CPU device's memory.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Mutex;

use quoit_transport::Region;
use quoit_transport::fork::PerProcess;

use crate::backend::{Export, Memory, Pages};
use crate::{Device, Error, Result, lock};

pub(super) struct Mapping {
    region: Region,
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
        let region = Region::new(bytes).map_err(|_| Error::OutOfMemory { bytes, device: Device::cpu() })?;
        Ok(Mapping { region, kind: Kind::Private })
    }

    pub(super) fn shareable(bytes: usize) -> Result<(Mapping, OwnedFd)> {
        // Linux refuses an absurd size only for private memory.
        let Mapping { region, .. } = Mapping::private(bytes)?;
        let descriptor = region.clear_to_share().map_err(Error::unavailable)?;
        Ok((Mapping { region, kind: Kind::Shareable }, descriptor))
    }

    pub(super) fn of_peer(descriptor: BorrowedFd, bytes: usize) -> Result<Mapping> {
        Ok(Mapping { region: Region::of_peer(descriptor, bytes).map_err(Error::unavailable)?, kind: Kind::Borrowed })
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

/// Looks the range up in the process's mappings, which Linux lists in order.
pub(super) fn scrutinize(address: u64, bytes: u64, is_written: bool) -> Result<()> {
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
