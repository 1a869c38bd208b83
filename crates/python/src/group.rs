// SPDX-License-Identifier: Apache-2.0
//! Calls that are queued together.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::call::Pending;
use crate::calls::Calls;
use crate::communicator::Communicator;
use crate::completion::Completion;

#[pyclass(frozen, module = "quoit")]
pub(crate) struct Group(Arc<Pending>);

#[pymethods]
impl Group {
    #[new]
    fn new() -> Group {
        Group(Arc::new(Pending::new()))
    }

    fn on(&self, comm: &Bound<Communicator>) -> Calls {
        Calls { handle: Arc::clone(&comm.get().handle), group: Some(Arc::clone(&self.0)) }
    }

    #[pyo3(signature = (*, wait=None))]
    fn end(&self, py: Python, wait: Option<bool>) -> PyResult<Completion> {
        self.0.end(py, wait)
    }

    fn __enter__(this: Py<Group>) -> Py<Group> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(&self, kind: &Bound<PyAny>, _value: &Bound<PyAny>, _traceback: &Bound<PyAny>) -> PyResult<()> {
        if kind.is_none() && !self.0.has_ended() {
            return self.0.end(kind.py(), None).map(drop);
        }
        self.0.abandon();
        Ok(())
    }
}
