// SPDX-License-Identifier: Apache-2.0
//! Calls that are queued together.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;

use crate::call::{self, Call};
use crate::calls::Calls;
use crate::communicator::Communicator;
use crate::completion::Completion;
use crate::error::invalid;
use crate::rank::lock;

const ENDED: &str = "the group has ended";

/// None once it has ended.
#[pyclass(frozen, module = "quoit")]
pub(crate) struct Group(Mutex<Option<Vec<Call>>>);

impl Group {
    pub(crate) fn add(&self, py: Python, call: Call) -> PyResult<()> {
        let added = lock(&self.0).as_mut().map(|calls| calls.push(call));
        added.ok_or_else(|| invalid(py, ENDED))
    }

    fn take(&self) -> Option<Vec<Call>> {
        lock(&self.0).take()
    }
}

#[pymethods]
impl Group {
    #[new]
    fn new() -> Group {
        Group(Mutex::new(Some(Vec::new())))
    }

    fn on(this: Py<Group>, comm: &Bound<Communicator>) -> Calls {
        Calls { handle: Arc::clone(&comm.get().handle), group: Some(this) }
    }

    #[pyo3(signature = (*, wait=None))]
    fn end(&self, py: Python, wait: Option<bool>) -> PyResult<Completion> {
        call::queue(py, self.take().ok_or_else(|| invalid(py, ENDED))?, wait)
    }

    fn __enter__(this: Py<Group>) -> Py<Group> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(&self, kind: &Bound<PyAny>, _value: &Bound<PyAny>, _traceback: &Bound<PyAny>) -> PyResult<()> {
        match self.take() {
            Some(calls) if kind.is_none() => call::queue(kind.py(), calls, None).map(drop),
            calls => {
                call::abandon(calls.unwrap_or_default());
                Ok(())
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        call::abandon(self.take().unwrap_or_default());
    }
}
