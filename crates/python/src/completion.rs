// SPDX-License-Identifier: Apache-2.0
//! Waiting for a call from Python.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::blocking;
use crate::error::invalid;
use crate::rank::{self, Rank};

#[pyclass(frozen, module = "quoit")]
pub(crate) struct Completion {
    calls: quoit::Completion,
    ranks: Vec<Weak<Rank>>,
}

impl Completion {
    pub(crate) fn new(calls: quoit::Completion, ranks: &[Arc<Rank>]) -> Completion {
        Completion { calls, ranks: ranks.iter().map(Arc::downgrade).collect() }
    }

    pub(crate) fn wait_until(&self, py: Python, deadline: Option<Instant>) -> PyResult<bool> {
        let Some(outcome) = blocking::heeding_signals(py, deadline, |limit| self.calls.wait_timeout(limit))? else {
            return Ok(false);
        };
        let ranks = Vec::from_iter(self.ranks.iter().filter_map(Weak::upgrade));
        let outcome = outcome.map_err(|error| rank::report(py, &ranks, &error));
        ranks.iter().for_each(|rank| rank.release_arrays());
        outcome.map(|()| true)
    }
}

#[pymethods]
impl Completion {
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<bool> {
        if timeout.is_some_and(f64::is_nan) {
            return Err(invalid(py, "the timeout is not a number"));
        }
        let time = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        self.wait_until(py, time.and_then(|time| Instant::now().checked_add(time)))
    }

    fn done(&self, py: Python) -> PyResult<bool> {
        self.wait_until(py, Some(Instant::now()))
    }
}
