// SPDX-License-Identifier: Apache-2.0
//! Giving a fault to a program that waits for a held stream.
//!
//! A failed call keeps its stream waiting, so that nothing consumes its result. A program that then waits for the stream, as
//! `tensor.item()` does, cannot be handed an error, and the kernel would trap in the end. So a thread here raises the fault
//! in the caller's thread from outside, as Ctrl-C raises its exception, and only then lets the stream go on. The wait
//! returns, and the exception comes before the program has seen the value.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;
use std::{ptr, thread};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;
use quoit::Error;
use quoit::tools::{self, PerProcess, Thread};

use crate::error::exception;
use crate::rank::{Rank, lock};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long the program has to come upon the fault in a call of its own, which is a better place for an exception.
const GRACE: Duration = Duration::from_millis(100);

/// How long to wait for the interpreter's lock. A thread that keeps it longer may be waiting for the stream with it. That
/// thread must hand the lock over as soon as its wait has ended, so the exception still comes first.
const LOCK_TIMEOUT: Duration = Duration::from_millis(300);

/// The ranks on GPUs. The thread runs while this is not empty.
static WATCHED: PerProcess<Mutex<Vec<Weak<Rank>>>> = PerProcess::new();

pub(crate) fn watch(rank: &Arc<Rank>) -> PyResult<()> {
    let mut watched = lock(&WATCHED);
    if watched.is_empty() {
        Thread::named("quoit-python").spawn(run)?;
    }
    watched.push(Arc::downgrade(rank));
    Ok(())
}

fn run() {
    loop {
        thread::sleep(POLL_INTERVAL);
        let ranks = {
            let mut watched = lock(&WATCHED);
            watched.retain(|rank| rank.strong_count() > 0);
            watched.clone()
        };
        if ranks.is_empty() {
            return;
        }
        let held = || ranks.iter().filter_map(Weak::upgrade).filter(|rank| tools::is_holding_stream(&rank.comm));
        if held().any(|rank| !rank.is_informed()) {
            thread::sleep(GRACE);
        }
        held().for_each(|rank| release(&rank, &ranks));
    }
}

fn release(rank: &Arc<Rank>, all: &[Weak<Rank>]) {
    let Err(error) = rank.comm.check() else { return };
    let (delivering, delivered) = mpsc::channel::<()>();
    let target = Arc::clone(rank);
    let started = Thread::named("quoit-raise").spawn(move || {
        let _delivering = delivering;
        Python::try_attach(|py| deliver(py, &target, &error).map_err(|failure| failure.write_unraisable(py, None)));
    });
    // If no thread could be started, the stream stays held until the next round.
    if started.is_ok() {
        let _ = delivered.recv_timeout(LOCK_TIMEOUT);
        let others = all.iter().filter_map(Weak::upgrade).filter(|other| !Arc::ptr_eq(other, rank));
        let mut tied = Vec::from_iter(others.filter(|other| fails_with(other, rank)));
        tied.iter().for_each(|other| _ = other.note_informed());
        tied.push(Arc::clone(rank));
        tools::revoke_together(tied.iter().map(|rank| &rank.comm));
    }
}

/// Whether `other` has the same owner, or could have a call behind that of `failed`, which would pass its result on.
fn fails_with(other: &Rank, failed: &Rank) -> bool {
    let has_same_owner = other.owner.get().zip(failed.owner.get()).is_some_and(|(one, another)| one.id == another.id);
    let may_be_busy = || other.comm.completion().try_wait().is_none() || other.comm.flight_record().replayed() > 0;
    has_same_owner || other.caller.load(Relaxed) == failed.caller.load(Relaxed) && may_be_busy()
}

fn deliver(py: Python, rank: &Rank, error: &Error) -> PyResult<()> {
    let fault = exception(py, error).into_value(py);
    if let Some(owner) = rank.owner.get() {
        return owner.handler.call1(py, (fault,)).map(drop);
    }
    let class = fault.bind(py).call_method0("_as_class")?.cast_into::<PyType>()?;
    // No Python code runs between the two, so no other thread does.
    if rank.note_informed() {
        _raise_in_thread(rank.caller.load(Relaxed), Some(&class));
    }
    Ok(())
}

/// Has `thread` raise `exception` as it next runs Python code. With none it takes back one that has yet to be raised.
#[pyfunction]
pub(crate) fn _raise_in_thread(thread: u64, exception: Option<&Bound<PyType>>) {
    // SAFETY: this thread is attached, as the argument's type or the call from Python shows. An unknown thread is ignored.
    unsafe { ffi::PyThreadState_SetAsyncExc(thread as _, exception.map_or(ptr::null_mut(), Bound::as_ptr)) };
}
