// SPDX-License-Identifier: Apache-2.0
//! Host memory that several processes map, pinned in place.
//!
//! It cannot be recycled, since a peer that was given up may yet write to it. But `cuMemHostUnregister` must be taken to
//! wait for the GPU and to hold up launches, as `cuMemFreeHost` does. So it is called only while no kernel of this process
//! can be waiting for a peer. That is tried whenever a communicator is made or dropped, and until then the memory stays.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use cust::sys;
use quoit_transport::Region as SharedMemory;

use super::driver::{call, status};
use super::graph_order::Captured;
use super::{Context, cleanup};
use crate::device::Memory;
use crate::{Result, lock};

/// Every queue of the process. No new one is used while this is locked.
static QUEUES: Mutex<Vec<Weak<dyn Pause>>> = Mutex::new(Vec::new());
/// What no kernel of this process knows of any more.
static RETIRED: Mutex<Vec<(Arc<Context>, SharedMemory)>> = Mutex::new(Vec::new());

/// What this needs of a rank's queue.
pub(super) trait Pause: Send + Sync {
    /// If none of the rank's kernels is queued or can be, keeps that so until the guard is dropped. It never waits.
    fn pause_if_idle(&self) -> Option<MutexGuard<'_, Captured>>;
}

pub(super) struct Registered {
    /// Where devices have it, which need not be where the host does.
    address: u64,
    /// None once it is retired.
    pinned: Option<(Arc<Context>, SharedMemory)>,
}

impl Registered {
    pub(super) fn new(context: Arc<Context>, memory: SharedMemory) -> Result<Registered> {
        unpin_soon();
        let (_current, start) = (context.enter()?, memory.address() as *mut std::ffi::c_void);
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the range is one whole mapping, which stays until it is unregistered.
        unsafe { call!(cuMemHostRegister_v2(start, memory.bytes(), flags)) }?;
        let mut registered = Registered { address: 0, pinned: Some((context, memory)) };
        // SAFETY: it writes one address.
        unsafe { call!(cuMemHostGetDevicePointer_v2(&raw mut registered.address, start, 0)) }?;
        Ok(registered)
    }
}

impl Memory for Registered {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        lock(&RETIRED).extend(self.pinned.take());
        unpin_soon();
    }
}

/// A new queue must come here before its first launch.
pub(super) fn watch(queue: Weak<dyn Pause>) {
    let mut queues = lock(&QUEUES);
    queues.retain(|queue| queue.strong_count() > 0);
    queues.push(queue);
}

/// Makes one attempt to free what is retired, on another thread.
pub(super) fn unpin_soon() {
    if !lock(&RETIRED).is_empty() {
        cleanup::defer(|| {
            unpin_if_quiet();
            true
        });
    }
}

fn unpin_if_quiet() {
    if lock(&RETIRED).is_empty() {
        return;
    }
    let watched = lock(&QUEUES);
    let queues: Vec<_> = watched.iter().filter_map(Weak::upgrade).collect();
    let Some(_paused) = queues.iter().map(|queue| queue.pause_if_idle()).collect::<Option<Vec<_>>>() else { return };
    let retired = std::mem::take(&mut *lock(&RETIRED));
    for (context, memory) in retired {
        // If the context has died, so has its hold on the memory.
        if let Ok(_current) = context.enter() {
            // SAFETY: it was registered at this address, and queued work holds a reference, so none is left.
            unsafe { status!(cuMemHostUnregister(memory.address() as *mut std::ffi::c_void)) };
        }
    }
}
