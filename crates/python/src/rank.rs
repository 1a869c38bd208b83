// SPDX-License-Identifier: Apache-2.0
//! A communicator, with what must be known of its use from Python.

use std::collections::VecDeque;
use std::ffi::c_ulong;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::prelude::*;
use quoit::tools::{self, Refused};
use quoit::{Communicator, Completion, Error};

use crate::error::exception;

unsafe extern "C" {
    // It is in the stable ABI, but PyO3 does not declare it.
    safe fn PyThread_get_thread_ident() -> c_ulong;
}

/// What `threading.get_ident` gives.
pub(crate) fn this_thread() -> u64 {
    PyThread_get_thread_ident()
}

/// No lock here is held while Python code runs, so a panic leaves nothing half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Its atomics are relaxed, as they vouch for no other memory.
pub(crate) struct Rank {
    /// It is dropped first, and on the CPU that waits until no call uses an array.
    pub(crate) comm: Communicator,
    /// The arrays of the CPU's calls, oldest first. On a GPU the stream's order keeps memory from being used again.
    in_use: Mutex<VecDeque<(Completion, Vec<Py<PyAny>>)>>,
    /// Python's number for the thread that made the latest call.
    pub(crate) caller: AtomicU64,
    /// Whether that thread has been given the communicator's fault.
    is_informed: AtomicBool,
    pub(crate) owner: OnceLock<Owner>,
}

/// Python code that deals with the faults of several communicators, as the PyTorch backend does.
pub(crate) struct Owner {
    /// The same for communicators that are to be revoked together.
    pub(crate) id: u64,
    /// Takes a fault that holds a stream, in place of the caller.
    pub(crate) handler: Py<PyAny>,
}

impl Rank {
    pub(crate) fn new(comm: Communicator) -> Rank {
        let (caller, is_informed) = (this_thread().into(), false.into());
        Rank { comm, in_use: Mutex::default(), caller, is_informed, owner: OnceLock::new() }
    }

    /// Keeps `arrays` alive until the calls that have been made so far have ended.
    pub(crate) fn keep(&self, arrays: Vec<Py<PyAny>>) {
        if !self.comm.device().is_cuda() {
            lock(&self.in_use).push_back((self.comm.completion(), arrays));
            self.release_arrays();
        }
    }

    pub(crate) fn release_arrays(&self) {
        let mut in_use = lock(&self.in_use);
        let count = in_use.iter().take_while(|(completion, _)| completion.try_wait().is_some()).count();
        let released = Vec::from_iter(in_use.drain(..count));
        // Freeing an array can run any Python code.
        drop(in_use);
        drop(released);
    }

    pub(crate) fn is_informed(&self) -> bool {
        self.is_informed.load(Relaxed)
    }

    /// Returns whether the program has yet to hear of a fault.
    pub(crate) fn note_informed(&self) -> bool {
        !self.is_informed.swap(true, Relaxed)
    }

    /// Lets the ranks that wait for a call learn that the binding has refused it.
    pub(crate) fn refuse(&self, py: Python, what: Refused, function: &str, error: PyErr) -> PyErr {
        tools::note_refusal(&self.comm, what, function, &error.value(py).to_string());
        error
    }
}

/// The exception for an error that came from `ranks`.
pub(crate) fn report(py: Python, ranks: &[Arc<Rank>], error: &Error) -> PyErr {
    // Before any Python code runs. If the fault has just been raised in this thread from outside, the making of the
    // exception then takes that up, and otherwise it no longer will be. Either way the program gets it once.
    if !matches!(error, Error::InvalidArgument { .. } | Error::Suspended { .. } | Error::OutOfMemory { .. }) {
        // That another thread knows does not keep the caller from reading the result.
        let is_caller = |rank: &&Arc<Rank>| rank.caller.load(Relaxed) == this_thread();
        ranks.iter().filter(is_caller).for_each(|rank| _ = rank.note_informed());
    }
    exception(py, error)
}
