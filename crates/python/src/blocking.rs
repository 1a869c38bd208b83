// SPDX-License-Identifier: Apache-2.0
//! Waiting without the interpreter's lock, and heeding Ctrl-C meanwhile.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use pyo3::prelude::*;

/// Python runs a signal's handler only when it is asked to.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Repeats `wait`, which is given a time limit, until it has an outcome or the deadline has passed.
pub(crate) fn heeding_signals<T: Send>(
    py: Python,
    deadline: Option<Instant>,
    wait: impl Fn(Duration) -> Option<T> + Sync,
) -> PyResult<Option<T>> {
    loop {
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let outcome = py.detach(|| wait(left.min(SIGNAL_INTERVAL)));
        if outcome.is_some() || left <= SIGNAL_INTERVAL {
            return Ok(outcome);
        }
        py.check_signals()?;
    }
}

/// Runs a step that only an abort can end, such as a start-up, on a thread of its own. If a signal's handler raises an
/// exception, `abort` ends the step.
pub(crate) fn abortable<T: Send>(py: Python, step: impl FnOnce() -> T + Send, abort: impl FnOnce()) -> PyResult<T> {
    let (running, ended) = mpsc::channel::<()>();
    let ended = Mutex::new(ended);
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("quoit-set-up".into()).spawn_scoped(scope, move || {
            let _running = running;
            step()
        })?;
        let has_ended =
            |limit| ended.lock().is_ok_and(|ended| ended.recv_timeout(limit) != Err(RecvTimeoutError::Timeout));
        let waited = heeding_signals(py, None, |limit| has_ended(limit).then_some(())).inspect_err(|_| abort());
        let outcome = py.detach(|| thread.join()).unwrap_or_else(|cause| panic::resume_unwind(cause));
        waited.map(|_| outcome)
    })
}
