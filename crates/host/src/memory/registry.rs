// SPDX-License-Identifier: Apache-2.0
//! The memory that one rank holds beyond its buffers: finding it, counting it and giving it back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};

use super::access::{AccessTables, MAX_WINDOWS};
use super::region::{Region, TABLE_BYTES, Table};
use super::snapshot::Snapshot;
use super::stats::{MemoryStats, Purpose};
use crate::base::job::Job;
use crate::device::{Backend, Memory, Reach};
use crate::{Error, Result, lock};

pub(crate) struct Registry {
    pub(crate) job: Arc<Job>,
    pub(crate) backend: Arc<dyn Backend>,
    /// What a buffer needs for every rank of the host to address it.
    pub(crate) reach_needed: Reach,
    /// Whether windows get multicast addresses. Relaxed: it changes only while the communicator is being made.
    multicasts: AtomicBool,
    /// Held through each step that the ranks take together.
    pub(crate) set_up_lock: Mutex<()>,
    /// Read while the device memory is used from the host, or while work on it is queued.
    is_suspended: RwLock<bool>,
    /// Whether the proxies must wait. They go on until all ranks have come to suspend.
    is_parked: RwLock<bool>,
    /// Whether its windows have been taken back. Release and Acquire: whoever sees that goes on to write to them.
    is_reclaimed: AtomicBool,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    last_key: u32,
    /// Every region that anything still holds, by key, and which table it has.
    live: BTreeMap<u32, (usize, Weak<Region>)>,
    /// The windows that the user has not dropped, by key.
    open: BTreeMap<u32, Arc<Region>>,
    /// The address and the key of each of those.
    addresses: BTreeSet<(u64, u32)>,
    /// Room for all tables. Each would take a whole page of its own.
    tables: Option<Arc<dyn Memory>>,
    /// From the first of the user's windows on.
    access: Option<Arc<AccessTables>>,
    tallies: Vec<Weak<Tally>>,
    /// What the memory held, while it is suspended.
    snapshot: Option<Arc<Snapshot>>,
}

/// Memory of a device communicator's that is no region. It is counted while this lives.
pub(crate) struct Tally {
    bytes: usize,
    on_host: bool,
}

impl Registry {
    pub(crate) fn new(job: Arc<Job>, backend: Arc<dyn Backend>, reach_needed: Reach) -> Registry {
        Registry {
            job,
            backend,
            reach_needed,
            multicasts: AtomicBool::new(false),
            set_up_lock: Mutex::default(),
            is_suspended: RwLock::default(),
            is_parked: RwLock::default(),
            is_reclaimed: AtomicBool::new(false),
            index: Mutex::default(),
        }
    }

    pub(crate) fn multicasts(&self) -> bool {
        self.multicasts.load(Relaxed)
    }

    pub(crate) fn set_multicasts(&self, multicasts: bool) {
        self.multicasts.store(multicasts, Relaxed);
    }

    /// Waits for those that are using the memory from the host, and returns the earlier state.
    pub(crate) fn set_suspended(&self, is_suspended: bool) -> bool {
        std::mem::replace(&mut self.is_suspended.write().unwrap_or_else(PoisonError::into_inner), is_suspended)
    }

    /// Waits for the steps that the proxies are taking.
    pub(crate) fn set_parked(&self, is_parked: bool) {
        *self.is_parked.write().unwrap_or_else(PoisonError::into_inner) = is_parked;
    }

    pub(super) fn set_snapshot(&self, snapshot: Option<Arc<Snapshot>>) {
        lock(&self.index).snapshot = snapshot;
    }

    /// Reads part of a window from where a suspension has put it, if the rank can never resume. Tells whether it did.
    pub(crate) fn salvage(&self, window: &Region, address: u64, bytes: &mut [u8]) -> bool {
        let Some(snapshot) = lock(&self.index).snapshot.clone() else { return false };
        let is_final = self.job.faults.has_any_departed() || self.job.faults.has_fault();
        let is_there = is_final && window.parts[window.index].pages().is_some();
        if is_there {
            snapshot.read(address, bytes);
        }
        is_there
    }

    /// Keeps the memory from being released while the guard lives. A thread may hold only one.
    pub(crate) fn resident(&self) -> Result<RwLockReadGuard<'_, bool>> {
        let is_suspended = self.is_suspended.read().unwrap_or_else(PoisonError::into_inner);
        if *is_suspended { Err(Error::Suspended { rank: self.job.rank }) } else { Ok(is_suspended) }
    }

    /// The same for a shared thread, which must not wait for a suspension that is under way.
    pub(crate) fn try_resident(&self) -> Option<RwLockReadGuard<'_, bool>> {
        self.is_suspended.try_read().ok().filter(|is_suspended| !**is_suspended)
    }

    /// The same for a proxy, which outlasts the refusal of calls.
    pub(crate) fn unparked(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.is_parked.read().unwrap_or_else(PoisonError::into_inner)).filter(|is_parked| !**is_parked)
    }

    /// The window with this key, unless it has been dropped.
    pub(crate) fn window(&self, key: u32) -> Option<Arc<Region>> {
        lock(&self.index).open.get(&key).cloned()
    }

    /// The same, but also while it is being made, and after a drop while anything holds it.
    pub(crate) fn live_window(&self, key: u32) -> Option<Arc<Region>> {
        lock(&self.index).live.get(&key)?.1.upgrade()
    }

    /// The window that holds so many bytes from `address` on, and their offset in it.
    pub(crate) fn window_around(&self, address: u64, bytes: u64) -> Option<(Arc<Region>, u64)> {
        let index = lock(&self.index);
        // Registered windows may overlap, so the nearest need not be the one.
        index.addresses.range(..=(address, u32::MAX)).rev().find_map(|(start, key)| {
            let (window, offset) = (index.open.get(key)?, address - start);
            (offset.saturating_add(bytes.max(1)) <= window.bytes as u64).then(|| (Arc::clone(window), offset))
        })
    }

    /// Refuses a range that begins in a window and ends outside it.
    pub(crate) fn check_bounds(&self, address: u64, bytes: u64) -> Result<()> {
        match self.window_around(address, 0).filter(|_| self.window_around(address, bytes).is_none()) {
            Some((window, offset)) => Err(Error::invalid(format_args!(
                "{bytes} bytes from byte {offset} run past the end of window {}, which has {}",
                window.key, window.bytes
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn count(&self, bytes: usize, on_host: bool) -> Arc<Tally> {
        let (tally, tallies) = (Arc::new(Tally { bytes, on_host }), &mut lock(&self.index).tallies);
        tallies.retain(|tally| tally.strong_count() > 0);
        tallies.push(Arc::downgrade(&tally));
        tally
    }

    /// The least key that this rank can give the next window.
    pub(crate) fn next_key(&self) -> Result<u32> {
        lock(&self.index).last_key.checked_add(1).ok_or_else(|| Error::invalid("there are no more keys for windows"))
    }

    /// The caller holds the set-up lock until it has entered the table's window.
    pub(crate) fn free_table(&self) -> Result<Table> {
        let mut index = lock(&self.index);
        index.live.retain(|_, (_, memory)| memory.strong_count() > 0);
        let taken: BTreeSet<_> = index.live.values().map(|&(slot, _)| slot).collect();
        let slot = (0..MAX_WINDOWS).find(|slot| !taken.contains(slot));
        let slot =
            slot.ok_or_else(|| Error::invalid(format_args!("a rank may have {MAX_WINDOWS} windows at a time")))?;
        let new = || Arc::clone(&self.backend).allocate_releasable(MAX_WINDOWS * TABLE_BYTES);
        let tables = index.tables.clone().map_or_else(new, Ok)?;
        index.tables = Some(Arc::clone(&tables));
        Ok(Table { tables, slot })
    }

    /// The caller holds the set-up lock.
    pub(crate) fn access_tables(&self, set_up: impl FnOnce() -> Result<AccessTables>) -> Result<Arc<AccessTables>> {
        let existing = lock(&self.index).access.clone();
        let tables = existing.map_or_else(|| set_up().map(Arc::new), Ok)?;
        Ok(Arc::clone(lock(&self.index).access.insert(tables)))
    }

    pub(crate) fn note_reclaimed(&self) {
        self.is_reclaimed.store(true, Release);
    }

    pub(crate) fn is_reclaimed(&self) -> bool {
        self.is_reclaimed.load(Acquire)
    }

    /// Tells the host's ranks that no kernel of this one will use their windows again.
    pub(crate) fn forget_pointers(&self) {
        lock(&self.index).open.values().flat_map(|window| &window.access).for_each(|access| access.forget_pointers());
    }

    /// If it is a user's window, it is kept until it is closed.
    pub(crate) fn enter(&self, memory: &Arc<Region>) {
        let mut index = lock(&self.index);
        index.last_key = memory.key;
        index.live.insert(memory.key, (memory.table.slot, Arc::downgrade(memory)));
        if memory.purpose != Purpose::DeviceCommunicators {
            index.addresses.insert((memory.address(), memory.key));
            index.open.insert(memory.key, Arc::clone(memory));
        }
    }

    /// Keeps calls from finding the window, as its memory may be freed and other memory come to its address.
    pub(crate) fn forget_address(&self, address: u64, key: u32) {
        lock(&self.index).addresses.remove(&(address, key));
    }

    pub(crate) fn close(&self, key: u32) {
        let mut index = lock(&self.index);
        if let Some(window) = index.open.remove(&key) {
            index.addresses.remove(&(window.address(), key));
            if let Some(access) = &window.access {
                access.forget_pointers();
            }
            // Unmapping takes a while.
            drop(index);
        }
    }

    pub(crate) fn close_all(&self) {
        let _index = std::mem::take(&mut *lock(&self.index));
    }

    pub(super) fn tables(&self) -> Option<Arc<dyn Memory>> {
        lock(&self.index).tables.clone()
    }

    /// Counts all that is here, with the rank's `scratch` and its bytes, and so many more on the host.
    pub(crate) fn stats(&self, scratch: &dyn Memory, bytes: usize, on_host: usize) -> MemoryStats {
        let mut stats = MemoryStats::default();
        stats.is_suspended = self.resident().is_err();
        stats.add(Purpose::Scratch, scratch, bytes);
        for region in self.live() {
            stats.add(region.purpose, &*region.parts[region.index], region.bytes);
        }
        let index = lock(&self.index);
        stats.on_host = on_host + index.snapshot.as_ref().map_or(0, |snapshot| snapshot.bytes());
        if let Some(tables) = &index.tables {
            stats.add(Purpose::Windows, &**tables, MAX_WINDOWS * TABLE_BYTES);
        }
        for tally in index.tallies.iter().filter_map(Weak::upgrade) {
            match tally.on_host {
                true => stats.on_host += tally.bytes,
                false => *stats.purposes.entry(Purpose::DeviceCommunicators).or_default() += tally.bytes,
            }
        }
        stats
    }

    pub(crate) fn live(&self) -> Vec<Arc<Region>> {
        lock(&self.index).live.values().filter_map(|(_, memory)| memory.upgrade()).collect()
    }
}
