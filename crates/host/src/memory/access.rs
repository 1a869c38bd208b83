// SPDX-License-Identifier: Apache-2.0
//! Who may be writing to a window other than by a call: a proxy that copies, or a holder of a pointer.
//!
//! Each rank has a table in host memory that its host's ranks share, and writes only its own. A writer marks its table,
//! and then looks at the owner's. An owner closes the window in its table, and then looks at the writers'. All of it is
//! sequentially consistent, so at least one sees the other.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use quoit_kernels::abi::MAX_RANKS;
use quoit_transport::Region as SharedMemory;

use super::exchange::share_host_memory;
use crate::base::job::Job;
use crate::{Result, lock};

pub(super) const MAX_WINDOWS: usize = 4096;

#[repr(C)]
struct Table {
    /// Whether all the rank's windows are closed.
    is_closed: AtomicBool,
    entries: [Entry; MAX_WINDOWS],
}

/// A rank's record of one window. It serves another once nothing of the rank's holds this one.
#[repr(C)]
struct Entry {
    key: AtomicU32,
    /// The key again, until the window is closed.
    open: AtomicU32,
    /// The ranks of the host to whose parts this one has handed out pointers, one bit each.
    pointers: AtomicU64,
    /// How many copies this rank's proxies have under way to each part.
    copies: [AtomicU32; MAX_RANKS as usize],
}

/// Those of a host's ranks. Only the pages that windows have used take memory.
pub(crate) struct AccessTables(Vec<SharedMemory>);

impl AccessTables {
    /// Collective.
    pub(super) fn set_up(job: &Job) -> Result<AccessTables> {
        share_host_memory(job, "make a window", size_of::<Table>()).map(AccessTables)
    }

    fn of(&self, index: usize) -> &Table {
        // SAFETY: the region is that large and aligned to a page. A table is all atomics, and began as zeroes.
        unsafe { &*(self.0[index].address() as *const Table) }
    }
}

/// One rank's hold on one window's entries. Ranks are given by their places on the host.
pub(crate) struct Access {
    tables: Arc<AccessTables>,
    key: u32,
    index: usize,
    /// Which entry each rank has for it.
    slots: Vec<usize>,
    /// Pages of quoit's own last while anybody has them mapped, so a drop need not close those.
    is_registered: bool,
    /// Held while pointers are granted, so that no thread takes another's attempt for a grant.
    granting: Mutex<()>,
}

impl Access {
    pub(crate) fn open(
        tables: Arc<AccessTables>,
        key: u32,
        index: usize,
        slots: Vec<usize>,
        is_registered: bool,
    ) -> Access {
        let access = Access { tables, key, index, slots, is_registered, granting: Mutex::default() };
        let own = access.entry(index);
        own.pointers.store(0, SeqCst);
        own.key.store(key, SeqCst);
        own.open.store(key, SeqCst);
        access
    }

    fn entry(&self, index: usize) -> &Entry {
        &self.tables.of(index).entries[self.slots[index] % MAX_WINDOWS]
    }

    pub(crate) fn is_open_on(&self, owner: usize) -> bool {
        !self.tables.of(owner).is_closed.load(SeqCst)
            && (!self.is_registered || self.entry(owner).open.load(SeqCst) == self.key)
    }

    /// Refuses new writers to this rank's part, if it is registered memory.
    pub(crate) fn close(&self) {
        // It fails if the entry is another window's by now.
        let _ = self.entry(self.index).open.compare_exchange(self.key, 0, SeqCst, SeqCst);
    }

    /// Refuses them for all this rank's windows.
    pub(crate) fn close_all(&self) {
        self.tables.of(self.index).is_closed.store(true, SeqCst);
    }

    /// Tells whether this rank may hand out pointers to the parts of `owners`, one bit each. A grant lasts until `forget_pointers`.
    pub(crate) fn grant_pointers(&self, owners: u64) -> bool {
        let (_granting, pointers) = (lock(&self.granting), &self.entry(self.index).pointers);
        let owners = owners & !(1 << self.index);
        let new = owners & !pointers.fetch_or(owners, SeqCst);
        let is_granted = (0..self.slots.len()).all(|owner| new >> owner & 1 == 0 || self.is_open_on(owner));
        if !is_granted {
            pointers.fetch_and(!new, SeqCst);
        }
        is_granted
    }

    /// The window must be alive, so that the entry is still its own.
    pub(crate) fn forget_pointers(&self) {
        self.entry(self.index).pointers.store(0, SeqCst);
    }

    /// Says that one of this rank's proxies is about to copy to the part of `owner`.
    pub(super) fn begin_copy(&self, owner: usize) {
        self.entry(self.index).copies[owner].fetch_add(1, SeqCst);
    }

    pub(super) fn end_copy(&self, owner: usize) {
        self.entry(self.index).copies[owner].fetch_sub(1, SeqCst);
    }

    /// The ranks that are copying to this one's part, and those that hold pointers to it, one bit each.
    pub(crate) fn writers(&self) -> [u64; 2] {
        let mut writers = [0; 2];
        for rank in 0..self.slots.len() {
            let entry = self.entry(rank);
            let marks =
                [entry.copies[self.index].load(SeqCst) != 0, entry.pointers.load(SeqCst) >> self.index & 1 != 0];
            if entry.key.load(SeqCst) == self.key {
                writers.iter_mut().zip(marks).for_each(|(writers, is_marked)| *writers |= u64::from(is_marked) << rank);
            }
        }
        writers
    }
}
