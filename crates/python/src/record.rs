// SPDX-License-Identifier: Apache-2.0
//! What a communicator tells of its past.

use pyo3::prelude::*;

#[pyclass(frozen, module = "quoit")]
pub(crate) struct FlightRecord(pub(crate) quoit::FlightRecord);

#[pymethods]
impl FlightRecord {
    #[getter]
    fn issued(&self) -> Vec<String> {
        self.0.issued().iter().map(ToString::to_string).collect()
    }

    #[getter]
    fn completed(&self) -> Vec<String> {
        self.0.completed().iter().map(ToString::to_string).collect()
    }

    #[getter]
    fn awaited(&self) -> &[usize] {
        self.0.awaited()
    }

    #[getter]
    fn collectives(&self) -> u64 {
        self.0.collectives()
    }

    #[getter]
    fn replayed(&self) -> u64 {
        self.0.replayed()
    }

    #[getter]
    fn bytes(&self) -> u64 {
        self.0.bytes()
    }

    #[getter]
    fn failovers(&self) -> u64 {
        self.0.failovers()
    }

    #[pyo3(signature = (rank=None))]
    fn waited(&self, rank: Option<usize>) -> f64 {
        rank.map_or(self.0.waited(), |rank| self.0.waited_for(rank)).as_secs_f64()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, get_all, module = "quoit")]
pub(crate) struct Lineage {
    pub(crate) parent_ranks: Vec<usize>,
    pub(crate) last_completed_call: u64,
}
