// SPDX-License-Identifier: Apache-2.0
//! Handles are numbers that are never given twice, so a stale or foreign one is an error and not a crash.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use quoit::tools::PerProcess;

use crate::failure::{Result, invalid, misuse};
use crate::pointers::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

const FIRST: usize = 0x7100_0000_0000;
/// Relaxed: it only has to be unique. A forked child goes on from where its parent was.
static NEXT: AtomicUsize = AtomicUsize::new(FIRST);
static FIRST_OWN: PerProcess<FirstOwn> = PerProcess::new();

/// The first handle that this process gives.
struct FirstOwn(usize);

impl Default for FirstOwn {
    fn default() -> FirstOwn {
        FirstOwn(NEXT.load(Relaxed))
    }
}

impl Handle {
    pub(crate) const NULL: Handle = Handle(0);

    /// It looks like an aligned pointer, for callers that tag theirs.
    pub(crate) fn new() -> Handle {
        // It must be fixed before the count moves.
        let _: &FirstOwn = &FIRST_OWN;
        Handle(NEXT.fetch_add(16, Relaxed))
    }

    /// Whether it was given before this process was forked. It can then only be ended, which does nothing.
    pub(crate) fn is_inherited(self) -> bool {
        (FIRST..FIRST_OWN.0).contains(&self.0)
    }

    pub(crate) fn refuse_if_inherited(self) -> Result<()> {
        if self.is_inherited() {
            return Err(misuse!("this process was forked after the handle was made, and only its parent can use that"));
        }
        Ok(())
    }
}

pub(crate) struct Registry<T> {
    kind: &'static str,
    entries: PerProcess<RwLock<BTreeMap<Handle, Arc<T>>>>,
}

impl<T> Registry<T> {
    pub(crate) const fn new(kind: &'static str) -> Registry<T> {
        Registry { kind, entries: PerProcess::new() }
    }

    pub(crate) fn insert(&self, value: Arc<T>) -> Handle {
        let handle = Handle::new();
        self.write().insert(handle, value);
        handle
    }

    /// Gives the caller a handle for something that is still to be made.
    pub(crate) fn insert_pending(&'static self, value: Arc<T>, place: Place<Handle>) -> PendingHandle<T> {
        let handle = self.insert(value);
        place.set(handle);
        PendingHandle { registry: self, handle, place }
    }

    pub(crate) fn get(&self, handle: Handle) -> Result<Arc<T>> {
        handle.refuse_if_inherited()?;
        self.read().get(&handle).cloned().ok_or_else(|| match handle {
            Handle::NULL => invalid!("the {} is null", self.kind),
            Handle(number) => invalid!("{number:#x} is not a {} of quoit's, or has been freed", self.kind),
        })
    }

    pub(crate) fn find(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<(Handle, Arc<T>)> {
        let entries = self.read();
        entries.iter().filter(|(_, value)| is_wanted(value)).map(|(&handle, value)| (handle, value.clone())).collect()
    }

    pub(crate) fn remove(&self, handle: Handle) {
        // It is dropped after the lock, as that can take a while.
        let _removed = self.write().remove(&handle);
    }

    fn read(&self) -> RwLockReadGuard<'_, BTreeMap<Handle, Arc<T>>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, BTreeMap<Handle, Arc<T>>> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes its handle back when it is dropped, unless it is kept.
pub(crate) struct PendingHandle<T: 'static> {
    registry: &'static Registry<T>,
    handle: Handle,
    place: Place<Handle>,
}

impl<T> PendingHandle<T> {
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }
}

impl<T> Drop for PendingHandle<T> {
    fn drop(&mut self) {
        self.place.set(Handle::NULL);
        self.registry.remove(self.handle);
    }
}
