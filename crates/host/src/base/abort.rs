// SPDX-License-Identifier: Apache-2.0
//! Aborting a rank from anywhere, from the moment that it starts to join.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use quoit_transport::control::Abort;
use quoit_transport::fork::PerProcess;

use crate::lock;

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
    /// Relaxed: the lock on the tokens orders it.
    is_aborted: AtomicBool,
    tokens: PerProcess<Mutex<Vec<Weak<AbortToken>>>>,
}

impl AbortHandle {
    /// Makes a handle for [`Config::abort_handle`](crate::Config::abort_handle).
    pub fn new() -> AbortHandle {
        AbortHandle::default()
    }

    /// Does what [`Communicator::abort`](crate::Communicator::abort) does, to every communicator that has been or will be made
    /// with this handle. One that is still being made ends with [`Error::Aborted`](crate::Error::Aborted).
    pub fn abort(&self) {
        let tokens = lock(&self.0.tokens);
        self.0.is_aborted.store(true, Relaxed);
        tokens.iter().filter_map(Weak::upgrade).for_each(|token| token.abort());
    }

    pub(crate) fn attach(&self, token: &Arc<AbortToken>) {
        let mut tokens = lock(&self.0.tokens);
        tokens.retain(|token| token.strong_count() > 0);
        tokens.push(Arc::downgrade(token));
        if self.0.is_aborted.load(Relaxed) {
            token.abort();
        }
    }

    pub(crate) fn detach(&self, token: &Arc<AbortToken>) {
        lock(&self.0.tokens).retain(|attached| !std::ptr::eq(attached.as_ptr(), &**token));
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
    pub(crate) children: AbortHandle,
    stop_kernels: Mutex<Option<Box<dyn Fn() + Send>>>,
}

impl AbortToken {
    pub(crate) fn new(handle: Option<&AbortHandle>) -> Arc<AbortToken> {
        let token = Arc::default();
        if let Some(handle) = handle {
            handle.attach(&token);
        }
        token
    }

    pub(crate) fn abort(&self) {
        self.flag.raise();
        self.children.abort();
        if let Some(stop_kernels) = &*lock(&self.stop_kernels) {
            stop_kernels();
        }
    }

    /// For a rank that has come to have kernels. If it has been aborted already, they are stopped now.
    pub(crate) fn on_abort(&self, stop_kernels: impl Fn() + Send + 'static) {
        *lock(&self.stop_kernels) = Some(Box::new(stop_kernels));
        if self.flag.is_raised() {
            self.abort();
        }
    }
}
