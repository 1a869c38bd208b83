// SPDX-License-Identifier: Apache-2.0
//! Threads that help a transport with its system calls, since one core copies only a few gigabytes a second.
//!
//! They work only within a call of `progress`, which waits for them. So they touch no memory at any other time.

use std::sync::{Arc, Mutex, Weak};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::base::fork::PerProcess;
use crate::base::{Thread, lock};

/// A process has one pool, for as long as a transport that has needed it lives.
static SHARED: PerProcess<Mutex<Weak<ThreadPool>>> = PerProcess::new();

pub(super) struct Helpers {
    threads: usize,
    pool: Option<Arc<ThreadPool>>,
}

impl Helpers {
    /// The `threads` start when there is first work for them.
    pub(super) fn new(threads: usize) -> Helpers {
        Helpers { threads, pool: None }
    }

    /// Does the `work` for all `jobs`, some of it on the caller's thread.
    pub(super) fn for_each<T: Send>(&mut self, jobs: &mut [T], work: impl Fn(&mut T) + Sync) {
        let wanted = self.threads.min(jobs.len().saturating_sub(1));
        if wanted > 0 && self.pool.is_none() {
            self.pool = shared_pool(self.threads);
            // They are only for speed, so a process that may start no more threads does without.
            self.threads = self.pool.as_ref().map_or(0, |pool| pool.current_num_threads());
        }
        let Some(pool) = self.pool.as_ref().filter(|_| wanted > 0) else { return jobs.iter_mut().for_each(work) };
        let jobs = Mutex::new(jobs.iter_mut());
        let take_jobs = || std::iter::from_fn(|| lock(&jobs).next()).for_each(&work);
        pool.in_place_scope(|scope| {
            (0..wanted).for_each(|_| scope.spawn(|_| take_jobs()));
            take_jobs();
        });
    }
}

fn shared_pool(threads: usize) -> Option<Arc<ThreadPool>> {
    let mut shared = lock(&SHARED);
    shared.upgrade().or_else(|| {
        let builder = ThreadPoolBuilder::new().num_threads(threads);
        let pool = builder.spawn_handler(|thread| Thread::named("quoit-tcp").spawn(|| thread.run()).map(drop)).build();
        let pool = Arc::new(pool.ok()?);
        *shared = Arc::downgrade(&pool);
        Some(pool)
    })
}
