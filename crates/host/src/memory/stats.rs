// SPDX-License-Identifier: Apache-2.0
//! How much memory a rank holds, and what for.

use std::collections::BTreeMap;
use std::fmt;

use crate::device::Memory;

/// What device memory is held for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Purpose {
    /// The collectives' flags, queues and staging.
    Scratch,
    /// Windows that the communicator allocated, and the tables by which kernels find any window.
    Windows,
    /// The barriers, channels and signals of device communicators.
    DeviceCommunicators,
    /// Windows on the caller's own memory. It is not the communicator's, so it is in no total, and never released.
    Registered,
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Purpose::Scratch => "scratch",
            Purpose::Windows => "windows",
            Purpose::DeviceCommunicators => "device communicators",
            Purpose::Registered => "registered",
        })
    }
}

/// One rank's memory, in bytes, from [`memory_stats`](crate::Communicator::memory_stats).
/// Buffers are not in it, nor is what peers hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    pub(super) purposes: BTreeMap<Purpose, usize>,
    releasable: usize,
    pub(super) on_host: usize,
    pub(super) is_suspended: bool,
}

impl MemoryStats {
    /// The device memory that the rank takes when it is not suspended.
    pub fn total(&self) -> usize {
        self.purposes.values().sum::<usize>() - self.of(Purpose::Registered)
    }

    /// Likewise, for one purpose.
    pub fn of(&self, purpose: Purpose) -> usize {
        self.purposes.get(&purpose).copied().unwrap_or(0)
    }

    /// Likewise, for each purpose that has any.
    pub fn by_purpose(&self) -> impl Iterator<Item = (Purpose, usize)> {
        self.purposes.iter().map(|(&purpose, &bytes)| (purpose, bytes))
    }

    /// How much of the total a suspension gives back.
    pub fn releasable(&self) -> usize {
        self.releasable
    }

    /// How much of the total it holds now.
    pub fn held(&self) -> usize {
        self.total() - if self.is_suspended { self.releasable } else { 0 }
    }

    /// The host memory that it holds besides: the network's queues and any FIFOs there, its scratch if it lacks peer access and, while it is suspended, what it must bring back.
    pub fn on_host(&self) -> usize {
        self.on_host
    }

    /// Whether it is suspended.
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// `bytes` is what was asked for, which pages may round up.
    pub(crate) fn add(&mut self, purpose: Purpose, memory: &dyn Memory, bytes: usize) {
        let releasable = memory.pages().map(|pages| pages.bytes());
        *self.purposes.entry(purpose).or_default() += releasable.unwrap_or(bytes);
        self.releasable += releasable.unwrap_or(0);
    }
}
