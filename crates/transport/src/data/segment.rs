// SPDX-License-Identifier: Apache-2.0
//! Memory that a transport has been given.

use std::ops::Range;
use std::sync::atomic::AtomicU64;

/// The name by which peers write to a [`Segment`].
pub type Key = u64;

/// Memory that a transport may send from, and that peers may write to in part or in whole.
#[derive(Clone, Debug)]
pub struct Segment {
    address: u64,
    bytes: u64,
    writable: Range<u64>,
    is_on_gpu: bool,
    is_strict: bool,
}

impl Segment {
    /// Strictly ordered host memory, all of which peers may write to.
    ///
    /// # Safety
    /// It stays mapped while it is registered, and this process accesses it only atomically, or as the peers'
    /// signals allow.
    #[doc(hidden)]
    pub unsafe fn new(address: u64, bytes: u64) -> Segment {
        Segment { address, bytes, writable: 0..bytes, is_on_gpu: false, is_strict: true }
    }

    #[doc(hidden)]
    pub fn writable_within(self, offsets: Range<u64>) -> Segment {
        Segment { writable: offsets.start..offsets.end.min(self.bytes), ..self }
    }

    #[doc(hidden)]
    pub fn of_kind(self, is_on_gpu: bool, is_strict: bool) -> Segment {
        Segment { is_on_gpu, is_strict, ..self }
    }

    /// Where it begins.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The offsets that peers may write to.
    pub fn writable(&self) -> Range<u64> {
        self.writable.clone()
    }

    /// Whether it is GPU memory, which the host cannot load from or store to.
    pub fn is_on_gpu(&self) -> bool {
        self.is_on_gpu
    }

    /// Whether a NIC must write to it without PCIe's relaxed ordering.
    pub fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// The address at `offset`, if a peer may write so many `bytes` there.
    pub fn locate(&self, offset: u64, bytes: u64) -> Option<u64> {
        (offset >= self.writable.start && offset.checked_add(bytes)? <= self.writable.end)
            .then(|| self.address + offset)
    }
}

/// So many aligned words that peers may write to, in a segment of host memory.
pub(crate) fn words(segment: &Segment, offset: u64, count: u64) -> Option<&[AtomicU64]> {
    let address = segment.locate(offset, 8 * count).filter(|address| address.is_multiple_of(8))?;
    // SAFETY: they are aligned, and in a segment of host memory.
    Some(unsafe { std::slice::from_raw_parts(address as *const AtomicU64, count as usize) })
}
