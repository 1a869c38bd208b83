// SPDX-License-Identifier: Apache-2.0
//! Host steps on a stream: it sets a word, and waits until a thread has taken the step and cleared that.
//!
//! The driver's own host functions share one thread, and may not wait for copies, as a host channel does.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, Sender};
use cust::sys;
use quoit_transport::Thread;

use super::Context;
use super::driver::call;
use super::memory::Pinned;
use crate::device::HostFunction;
use crate::device::Memory;
use crate::{Error, Result};

/// `CU_STREAM_WAIT_VALUE_EQ`.
const EQUAL: u32 = 1;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

pub(super) struct Callback {
    word: Pinned,
    step: HostFunction,
}

/// The thread that runs a rank's callbacks. It ends once this and they are gone.
pub(super) struct CallbackThread(Sender<Queued>);

struct Queued {
    callback: Weak<Callback>,
    is_in_graph: bool,
}

impl Callback {
    pub(super) fn new(context: &Context, step: HostFunction) -> Result<Arc<Callback>> {
        Ok(Arc::new(Callback { word: Pinned::zeroed(context, size_of::<u32>())?, step }))
    }

    /// Takes the step if a stream is waiting for it, and tells whether one was.
    fn run_if_due(&self) -> bool {
        // SAFETY: the word is aligned and the callback's own.
        let word = unsafe { AtomicU32::from_ptr(self.word.address() as *mut u32) };
        // Acquire and Release: the step comes between the stream's earlier work and its later.
        let is_due = word.load(Acquire) != 0;
        if is_due {
            (self.step.run)();
            word.store(0, Release);
        }
        is_due
    }
}

impl CallbackThread {
    pub(super) fn start() -> Result<CallbackThread> {
        let (sender, receiver) = channel::unbounded();
        let spawned = Thread::named("quoit-host-step").spawn(move || serve(&receiver));
        spawned.map(|_| CallbackThread(sender)).map_err(|error| Error::no_thread(&error))
    }

    /// # Safety
    /// `stream` is valid in the current context, and the callback is kept until the stream has passed it.
    pub(super) unsafe fn put(&self, callback: &Arc<Callback>, is_in_graph: bool, stream: sys::CUstream) -> Result<()> {
        let posted = self.0.send(Queued { callback: Arc::downgrade(callback), is_in_graph });
        posted.map_err(|_| Error::system("the thread for host steps has ended"))?;
        // SAFETY: passed on to the caller; and the device has the word at the same address.
        unsafe {
            call!(driver::cuStreamWriteValue32_v2(stream.cast(), callback.word.address(), 1, 0))?;
            call!(driver::cuStreamWaitValue32_v2(stream.cast(), callback.word.address(), 0, EQUAL))
        }
    }
}

fn serve(arrivals: &Receiver<Queued>) {
    while let Ok(first) = arrivals.recv() {
        let (mut queued, mut busy_at) = (vec![first], Instant::now());
        while !queued.is_empty() {
            queued.retain(|entry| {
                let Some(callback) = entry.callback.upgrade() else { return false };
                let was_due = callback.run_if_due();
                if was_due {
                    busy_at = Instant::now();
                }
                entry.is_in_graph || !was_due
            });
            thread::sleep((busy_at.elapsed() / 16).min(LONGEST_SLEEP));
            queued.extend(arrivals.try_iter());
        }
    }
}
