// SPDX-License-Identifier: Apache-2.0
//! How much memory a rank holds, and what for.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Weak;

use crate::device::Memory;
use crate::{Communicator, lock};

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

/// One rank's memory, in bytes, from [`Communicator::memory_stats`]. Buffers are not in it, nor is what peers hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryStats {
    purposes: BTreeMap<Purpose, usize>,
    releasable: usize,
    on_host: usize,
    is_suspended: bool,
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

    /// The host memory that it holds besides: the network's queues and, while it is suspended, what it must bring back.
    pub fn on_host(&self) -> usize {
        self.on_host
    }

    /// Whether it is suspended.
    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    /// `bytes` is what was asked for, which pages may round up.
    fn add(&mut self, purpose: Purpose, memory: &dyn Memory, bytes: usize) {
        let releasable = memory.pages().map(|pages| pages.bytes());
        *self.purposes.entry(purpose).or_default() += releasable.unwrap_or(bytes);
        self.releasable += releasable.unwrap_or(0);
    }
}

impl Communicator {
    /// Reports the memory that this rank holds. It is local, and never waits for a call.
    pub fn memory_stats(&self) -> MemoryStats {
        if self.is_inherited() {
            return MemoryStats::default();
        }
        let (registry, planner) = (&self.registry, &self.job.planner);
        let mut stats = MemoryStats { is_suspended: registry.resident().is_err(), ..MemoryStats::default() };
        stats.add(Purpose::Scratch, &*self.job.memory[self.seat.index], planner.layout.bytes as usize);
        stats.on_host = planner.hosts.map_or(0, |hosts| hosts.port.bytes() as usize);
        for memory in registry.live() {
            stats.add(memory.purpose, &*memory.parts[memory.index], memory.bytes);
        }
        let index = lock(&registry.index);
        stats.on_host += index.suspension.as_ref().map_or(0, |suspension| suspension.snapshot.bytes());
        if let Some(tables) = &index.tables {
            stats.add(Purpose::Windows, &**tables, super::MAX_WINDOWS * super::registry::TABLE_BYTES);
        }
        for tally in index.tallies.iter().filter_map(Weak::upgrade) {
            match tally.on_host {
                true => stats.on_host += tally.bytes,
                false => *stats.purposes.entry(Purpose::DeviceCommunicators).or_default() += tally.bytes,
            }
        }
        stats
    }
}
