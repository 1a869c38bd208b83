// SPDX-License-Identifier: Apache-2.0
//! What a forked child inherits. It has a copy of every object, but none of the threads behind them, so any lock may
//! be held for ever. Its sockets and shared memory are still its parent's, so it must neither use nor close them.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::{iter, ptr};

/// How many forks lie behind this process. Unlike its id, this takes no system call to learn, and is never an
/// ancestor's too. Relaxed: it changes only while the process has one thread.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub struct Origin(u64);

impl Origin {
    /// This process.
    pub fn here() -> Origin {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }

        // A `Once` could itself be inherited half done, and it does no harm to count a fork twice.
        static IS_COUNTING: AtomicBool = AtomicBool::new(false);
        // Acquire and Release: a thread that sees the flag forks after the handler was added.
        // SAFETY: the handler only adds to an atomic, which a forked child may do.
        if !IS_COUNTING.load(Acquire) && unsafe { libc::pthread_atfork(None, None, Some(count)) } == 0 {
            IS_COUNTING.store(true, Release);
        }
        Origin(FORKS.load(Relaxed))
    }

    /// Whether this process has been forked from that one.
    #[inline]
    pub fn is_ancestor(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// A value that only the process that made it drops.
pub struct Owned<T> {
    value: ManuallyDrop<T>,
    origin: Origin,
}

impl<T> Owned<T> {
    /// The process that drops it.
    #[inline]
    pub fn origin(&self) -> Origin {
        self.origin
    }
}

impl<T> From<T> for Owned<T> {
    fn from(value: T) -> Owned<T> {
        Owned { value: ManuallyDrop::new(value), origin: Origin::here() }
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.origin.is_ancestor() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// A value that begins as its default in each process. It is for locks that a forked child needs too.
pub struct PerProcess<T> {
    /// Null, or a box that lives as long as this does. Acquire and Release: they publish its contents.
    latest: AtomicPtr<Generation<T>>,
    shared_as: PhantomData<OnceLock<T>>,
}

struct Generation<T> {
    value: T,
    origin: Origin,
    /// Null, or an ancestor's, which is never freed.
    earlier: *const Generation<T>,
}

impl<T> PerProcess<T> {
    /// It allocates when it is first used.
    pub const fn new() -> PerProcess<T> {
        PerProcess { latest: AtomicPtr::new(ptr::null_mut()), shared_as: PhantomData }
    }

    /// The ancestors' values, as they were at each fork. Their locks may be tried, but never waited for.
    pub fn inherited(&self) -> impl Iterator<Item = &T> {
        // SAFETY: see `latest`.
        let latest = unsafe { self.latest.load(Acquire).as_ref() };
        // SAFETY: see `earlier`.
        let all = iter::successors(latest, |generation| unsafe { generation.earlier.as_ref() });
        all.filter(|generation| generation.origin.is_ancestor()).map(|generation| &generation.value)
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> PerProcess<T> {
        PerProcess::new()
    }
}

impl<T: Default> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        loop {
            let latest = self.latest.load(Acquire);
            // SAFETY: see `latest`.
            if let Some(own) = unsafe { latest.as_ref() }.filter(|generation| !generation.origin.is_ancestor()) {
                return &own.value;
            }
            let own = Generation { value: T::default(), origin: Origin::here(), earlier: latest };
            let own = Box::into_raw(Box::new(own));
            if self.latest.compare_exchange(latest, own, AcqRel, Acquire).is_err() {
                // SAFETY: another thread was quicker, so nobody has seen this box.
                drop(unsafe { Box::from_raw(own) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let latest = *self.latest.get_mut();
        // SAFETY: see `latest`. Nothing borrows from it any more.
        unsafe {
            if latest.as_ref().is_some_and(|generation| !generation.origin.is_ancestor()) {
                drop(Box::from_raw(latest));
            }
        }
    }
}
