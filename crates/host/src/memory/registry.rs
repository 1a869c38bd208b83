// SPDX-License-Identifier: Apache-2.0
//! The memory that one rank holds beyond its buffers: finding it, counting it and giving it back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};

use super::{Purpose, suspension::Suspension};
use quoit_kernels::abi::MAX_RANKS;

use crate::device::{Backend, Memory};
use crate::memory::{AccessTables, Region};
use crate::monitor::Health;
use crate::{Error, Result, lock};

pub(crate) const MAX_WINDOWS: usize = 4096;
pub(super) const TABLE_BYTES: usize = MAX_RANKS as usize * 8;

pub(crate) struct Registry {
    rank: usize,
    pub(super) health: Weak<Health>,
    /// The ranks of its host.
    pub(crate) near: Vec<usize>,
    /// Held through each step that the ranks take together.
    pub(crate) turn: Mutex<()>,
    pub(super) is_suspended: Arc<RwLock<bool>>,
    /// Whether the carriers must wait. They go on until all ranks have come to suspend.
    pub(super) is_parked: RwLock<bool>,
    /// Whether its windows have been taken back. Release and Acquire: whoever sees that goes on to write to them.
    is_reclaimed: AtomicBool,
    pub(super) index: Mutex<Index>,
}

#[derive(Default)]
pub(super) struct Index {
    last_key: u32,
    /// All symmetric memory that anything still holds, by key, and which table it has.
    live: BTreeMap<u32, (usize, Weak<Region>)>,
    /// The windows that the user has not dropped, by key.
    open: BTreeMap<u32, Arc<Region>>,
    /// The address and the key of each of those.
    addresses: BTreeSet<(u64, u32)>,
    /// Room for all tables. Each would take a whole page of its own.
    pub(super) tables: Option<Arc<dyn Memory>>,
    /// From the first of the user's windows on.
    access: Option<Arc<AccessTables>>,
    pub(super) tallies: Vec<Weak<Tally>>,
    pub(super) suspension: Option<Arc<Suspension>>,
}

/// Where kernels find the addresses of a window's parts.
pub(crate) struct Table {
    pub(super) tables: Arc<dyn Memory>,
    pub(crate) slot: usize,
}

impl Table {
    pub(crate) fn address(&self) -> u64 {
        self.tables.address() + (self.slot * TABLE_BYTES) as u64
    }
}

/// Memory of a device communicator's that is not symmetric. It is counted while this lives.
pub(crate) struct Tally {
    pub(super) bytes: usize,
    pub(super) on_host: bool,
}

impl Registry {
    pub(crate) fn new(rank: usize, health: &Arc<Health>) -> Registry {
        let (near, is_suspended) = (health.near.clone(), Arc::clone(health.suspension(rank)));
        Registry {
            rank,
            health: Arc::downgrade(health),
            near,
            turn: Mutex::default(),
            is_suspended,
            is_parked: RwLock::default(),
            is_reclaimed: AtomicBool::new(false),
            index: Mutex::default(),
        }
    }

    /// Keeps the memory from being released while the guard lives. A thread may hold only one.
    pub(crate) fn resident(&self) -> Result<RwLockReadGuard<'_, bool>> {
        let is_suspended = self.is_suspended.read().unwrap_or_else(PoisonError::into_inner);
        if *is_suspended { Err(Error::Suspended { rank: self.rank }) } else { Ok(is_suspended) }
    }

    /// The same for a carrier, which outlasts the refusal of calls.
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

    /// The caller has the turn until it has entered the table's window.
    pub(crate) fn free_table(&self, backend: &Arc<dyn Backend>) -> Result<Table> {
        let mut index = lock(&self.index);
        index.live.retain(|_, (_, memory)| memory.strong_count() > 0);
        let taken: BTreeSet<_> = index.live.values().map(|&(slot, _)| slot).collect();
        let slot = (0..MAX_WINDOWS).find(|slot| !taken.contains(slot));
        let slot =
            slot.ok_or_else(|| Error::invalid(format_args!("a rank may have {MAX_WINDOWS} windows at a time")))?;
        let new = || Arc::clone(backend).allocate_releasable(MAX_WINDOWS * TABLE_BYTES);
        let tables = index.tables.clone().map_or_else(new, Ok)?;
        index.tables = Some(Arc::clone(&tables));
        Ok(Table { tables, slot })
    }

    /// The caller has the turn.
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
            window.access.iter().for_each(|access| access.forget_pointers());
            // Unmapping takes a while.
            drop(index);
        }
    }

    pub(crate) fn close_all(&self) {
        let _index = std::mem::take(&mut *lock(&self.index));
    }

    pub(super) fn live(&self) -> Vec<Arc<Region>> {
        lock(&self.index).live.values().filter_map(|(_, memory)| memory.upgrade()).collect()
    }
}
