// SPDX-License-Identifier: Apache-2.0
//! Aborting a rank from anywhere, from the moment that it starts to join.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use quoit_transport::control::Abort;
use quoit_transport::fork::PerProcess;

use crate::lock;
use crate::monitor::Health;

/// Aborts a rank from any thread. It may outlive its communicator. In a forked child it aborts only what the
/// child has made.
///
/// ```
/// # let comms = quoit::Communicator::local(&[quoit::Device::cpu(); 2], &quoit::Config::default())?;
/// comms[0].barrier()?;
/// // Rank 1 never comes.
/// let handle = comms[0].abort_handle();
/// std::thread::spawn(move || handle.abort());
/// assert!(matches!(comms[0].synchronize(), Err(quoit::Error::Aborted { rank: 0, .. })));
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct AbortHandle(Arc<Targets>);

#[derive(Default)]
struct Targets {
    /// Relaxed: the lock on the switches orders it.
    is_aborted: AtomicBool,
    switches: PerProcess<Mutex<Vec<Weak<AbortToken>>>>,
}

impl AbortHandle {
    /// Makes a handle for [`Config::abort_handle`](crate::Config::abort_handle).
    pub fn new() -> AbortHandle {
        AbortHandle::default()
    }

    /// Does what [`Communicator::abort`](crate::Communicator::abort) does, to every communicator that has been or will be made
    /// with this handle. One that is still being made ends with [`Error::Aborted`](crate::Error::Aborted).
    pub fn abort(&self) {
        let switches = lock(&self.0.switches);
        self.0.is_aborted.store(true, Relaxed);
        switches.iter().filter_map(Weak::upgrade).for_each(|switch| switch.throw());
    }

    pub(crate) fn attach(&self, switch: &Arc<AbortToken>) {
        let mut switches = lock(&self.0.switches);
        switches.retain(|switch| switch.strong_count() > 0);
        switches.push(Arc::downgrade(switch));
        if self.0.is_aborted.load(Relaxed) {
            switch.throw();
        }
    }

    pub(crate) fn detach(&self, switch: &Arc<AbortToken>) {
        lock(&self.0.switches).retain(|attached| !std::ptr::eq(attached.as_ptr(), &**switch));
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AbortHandle").field("is_aborted", &self.0.is_aborted).finish()
    }
}

/// All that aborting one rank has to stop.
#[derive(Default)]
pub(crate) struct AbortToken {
    /// Ends its waits on the control plane.
    pub(crate) flag: Abort,
    /// Ends the making of a communicator out of its own.
    pub(crate) offspring: AbortHandle,
    rank: Mutex<Option<(Arc<Health>, usize)>>,
}

impl AbortToken {
    pub(crate) fn new(handle: Option<&AbortHandle>) -> Arc<AbortToken> {
        let switch = Arc::default();
        handle.inspect(|handle| handle.attach(&switch));
        switch
    }

    pub(crate) fn throw(&self) {
        self.flag.raise();
        self.offspring.abort();
        if let Some((health, rank)) = &*lock(&self.rank) {
            health.abort(*rank);
        }
    }

    /// Gives it kernels to stop too.
    pub(crate) fn wire_to(&self, health: &Arc<Health>, rank: usize) {
        *lock(&self.rank) = Some((Arc::clone(health), rank));
        if self.flag.is_raised() {
            self.throw();
        }
    }
}
