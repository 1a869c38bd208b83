// SPDX-License-Identifier: Apache-2.0
//! Wakes the futures that wait for a rank's calls. A GPU cannot say that a kernel has ended without holding up its stream, so a
//! task on a shared thread polls. Calls end in order, so it looks only at the earliest, however many futures there are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use quoit_transport::event_loop::{self, Context, Next};

use crate::base::threads::WAKER_THREAD;
use crate::device::Ticket;
use crate::lock;

/// After a change the task polls without sleeping for this long, as most calls end by then.
const SPIN_TIME: Duration = Duration::from_micros(200);
/// Then it sleeps for an eighth of the time since the change, up to this.
const LONGEST_SLEEP: Duration = Duration::from_micros(500);
/// The task stays for this long with nothing to watch, so that a future seldom has to start the thread.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Wakers(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: BTreeMap<Key, Waker>,
    registrations: u64,
    task: Option<event_loop::Waker>,
}

/// A ticket, and what tells its futures apart.
type Key = (Ticket, u64);

/// Dropping it withdraws its waker.
pub(crate) struct Registration {
    wakers: Arc<Wakers>,
    key: Key,
}

impl Wakers {
    /// Has `waker` woken once `is_settled` holds for `ticket`. Every caller gives the same test.
    pub(crate) fn register(
        self: &Arc<Self>,
        ticket: Ticket,
        waker: &Waker,
        is_settled: impl Fn(Ticket) -> bool + Send + 'static,
    ) -> Registration {
        let (own, mut state) = (waker.clone(), lock(&self.0));
        state.registrations += 1;
        let key = (ticket, state.registrations);
        state.waiting.insert(key, own);
        match &state.task {
            Some(task) => task.wake(),
            None => state.task = WAKER_THREAD.spawn(Arc::clone(self).watch(is_settled)).ok(),
        }
        let has_task = state.task.is_some();
        drop(state);
        if !has_task {
            // No thread can be started, so the executor has to do the polling.
            waker.wake_by_ref();
        }
        Registration { wakers: Arc::clone(self), key }
    }

    fn watch(self: Arc<Self>, is_settled: impl Fn(Ticket) -> bool + Send + 'static) -> impl event_loop::Task {
        let (mut watched, mut changed_at) = (None, Instant::now());
        move |_: &Context| loop {
            let (mut state, now) = (lock(&self.0), Instant::now());
            let earliest = state.waiting.keys().next().copied();
            if std::mem::replace(&mut watched, earliest) != earliest {
                changed_at = now;
            }
            let unchanged = now - changed_at;
            let Some(key) = earliest else {
                if unchanged < IDLE_TIMEOUT {
                    return Next::At(changed_at + IDLE_TIMEOUT);
                }
                state.task = None;
                return Next::Done;
            };
            drop(state);
            if !is_settled(key.0) {
                return if unchanged < SPIN_TIME {
                    Next::Soon
                } else {
                    Next::At(now + LONGEST_SLEEP.min(unchanged / 8))
                };
            }
            if let Some(waker) = self.take(key) {
                // One executor's panic must not leave the other futures waiting for ever.
                let _ = std::panic::catch_unwind(|| waker.wake());
            }
        }
    }

    /// A waker may poll or drop its future on the spot, so it is never used or dropped under the lock.
    fn take(&self, key: Key) -> Option<Waker> {
        lock(&self.0).waiting.remove(&key)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.wakers.take(self.key);
    }
}
