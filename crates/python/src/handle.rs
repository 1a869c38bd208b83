// SPDX-License-Identifier: Apache-2.0
//! How long a rank lives: until its Python object is closed or freed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use quoit::Communicator;

use crate::error::invalid;
use crate::held_streams;
use crate::rank::{Rank, lock};

/// Relaxed: the interpreter's lock orders it.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

#[pyfunction]
pub(crate) fn note_exit() {
    IS_EXITING.store(true, Relaxed);
}

/// A Python object's hold on a rank, until it is closed.
pub(crate) struct Handle(Mutex<Option<Arc<Rank>>>);

impl Handle {
    pub(crate) fn new(comm: Communicator) -> PyResult<Handle> {
        let rank = Arc::new(Rank::new(comm));
        if rank.comm.device().is_cuda() {
            held_streams::watch(&rank)?;
        }
        Ok(Handle(Mutex::new(Some(rank))))
    }

    pub(crate) fn get(&self, py: Python) -> PyResult<Arc<Rank>> {
        self.if_open().ok_or_else(|| invalid(py, "the communicator is closed"))
    }

    pub(crate) fn if_open(&self) -> Option<Arc<Rank>> {
        lock(&self.0).clone()
    }

    pub(crate) fn close(&self, py: Python) {
        let rank = lock(&self.0).take();
        py.detach(|| drop(rank));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // A drop would abort the calls that a program has left queued. An exit gives them a second to end.
        let is_busy = |rank: &mut Arc<Rank>| rank.comm.completion().try_wait().is_none();
        if IS_EXITING.load(Relaxed) {
            std::mem::forget(lock(&self.0).take_if(is_busy));
        }
    }
}
