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
use super::driver::check;
use super::memory::Pinned;
use crate::api::HostStep;
use crate::device::Memory;
use crate::{Error, Result};

/// `CU_STREAM_WAIT_VALUE_EQ`.
const EQUAL: u32 = 1;
const LONGEST_NAP: Duration = Duration::from_millis(1);

// These are newer than cust's bindings. The older forms are off unless the kernel module is told otherwise.
unsafe extern "C" {
    fn cuStreamWriteValue32_v2(stream: sys::CUstream, address: u64, value: u32, flags: u32) -> u32;
    fn cuStreamWaitValue32_v2(stream: sys::CUstream, address: u64, value: u32, flags: u32) -> u32;
}

pub(super) struct Gate {
    word: Pinned,
    step: HostStep,
}

/// The thread that attends to a rank's gates. It ends once this and they are gone.
pub(super) struct Gatekeeper(Sender<Post>);

struct Post {
    gate: Weak<Gate>,
    is_in_graph: bool,
}

impl Gate {
    pub(super) fn new(context: &Context, step: HostStep) -> Result<Arc<Gate>> {
        Ok(Arc::new(Gate { word: Pinned::zeroed(context, size_of::<u32>())?, step }))
    }

    /// Takes the step if a stream is waiting for it, and tells whether one was.
    fn attend(&self) -> bool {
        // SAFETY: the word is aligned and the gate's own.
        let word = unsafe { AtomicU32::from_ptr(self.word.address() as *mut u32) };
        // Acquire and Release: the step comes between the stream's earlier work and its later.
        let is_due = word.load(Acquire) != 0;
        if is_due {
            self.step.take();
            word.store(0, Release);
        }
        is_due
    }
}

impl Gatekeeper {
    pub(super) fn start() -> Result<Gatekeeper> {
        let (sender, receiver) = channel::unbounded();
        let spawned = Thread::named("quoit-gates").spawn(move || serve(&receiver));
        spawned.map(|_| Gatekeeper(sender)).map_err(|error| Error::no_thread(&error))
    }

    /// # Safety
    /// `stream` is valid in the current context, and the gate is kept until the stream has passed it.
    pub(super) unsafe fn put(&self, gate: &Arc<Gate>, is_in_graph: bool, stream: sys::CUstream) -> Result<()> {
        let posted = self.0.send(Post { gate: Arc::downgrade(gate), is_in_graph });
        posted.map_err(|_| Error::system("the thread for host steps has ended"))?;
        // SAFETY: passed on to the caller; and the device has the word at the same address.
        unsafe {
            check("cuStreamWriteValue32", cuStreamWriteValue32_v2(stream, gate.word.address(), 1, 0))?;
            check("cuStreamWaitValue32", cuStreamWaitValue32_v2(stream, gate.word.address(), 0, EQUAL))
        }
    }
}

fn serve(arrivals: &Receiver<Post>) {
    while let Ok(first) = arrivals.recv() {
        let (mut posts, mut busy_at) = (vec![first], Instant::now());
        while !posts.is_empty() {
            posts.retain(|post| {
                let Some(gate) = post.gate.upgrade() else { return false };
                let was_due = gate.attend();
                if was_due {
                    busy_at = Instant::now();
                }
                post.is_in_graph || !was_due
            });
            thread::sleep((busy_at.elapsed() / 16).min(LONGEST_NAP));
            posts.extend(arrivals.try_iter());
        }
    }
}
