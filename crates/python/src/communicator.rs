// SPDX-License-Identifier: Apache-2.0
//! A communicator's life: making it, asking after it, ending it, and making others out of it.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use quoit::tools::{self, Refused};
use quoit::{Config, Device};

use crate::blocking;
use crate::calls::Calls;
use crate::completion::Completion;
use crate::error::{OrRaise, invalid};
use crate::handle::Handle;
use crate::rank::{self, Owner, Rank};
use crate::record::{FlightRecord, Lineage};
use crate::settings::{self, AbortHandle, natural};

#[pyclass(frozen, extends = Calls, module = "quoit")]
pub(crate) struct Communicator {
    pub(crate) handle: Arc<Handle>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
    device: Device,
}

impl Communicator {
    fn wrap(py: Python, comm: quoit::Communicator) -> PyResult<Py<Communicator>> {
        let (rank, size, device) = (comm.rank(), comm.size(), comm.device());
        let handle = Arc::new(Handle::new(comm)?);
        let calls = Calls { handle: Arc::clone(&handle), group: None };
        Py::new(py, PyClassInitializer::from(calls).add_subclass(Communicator { handle, rank, size, device }))
    }

    fn start<T: Send>(
        py: Python,
        (abort_handle, settings): (Option<&AbortHandle>, Option<&Bound<PyDict>>),
        start: impl FnOnce(&Config) -> quoit::Result<T> + Send,
    ) -> PyResult<T> {
        let handle = abort_handle.map_or_else(quoit::AbortHandle::new, |handle| handle.0.clone());
        let config = settings::config(settings)?.abort_handle(handle.clone());
        blocking::abortable(py, || start(&config), || handle.abort())?.or_raise(py)
    }

    /// A call that blocks until other ranks have made it too. Ctrl-C aborts the rank.
    fn set_up<T: Send>(
        &self,
        py: Python,
        step: impl FnOnce(&quoit::Communicator) -> quoit::Result<T> + Send,
    ) -> PyResult<T> {
        let rank = self.handle.get(py)?;
        let outcome = blocking::abortable(py, || step(&rank.comm), || rank.comm.abort())?;
        rank.release_arrays();
        outcome.or_raise(py)
    }

    /// Passes on an argument of a call that makes a communicator, which other ranks may be waiting for.
    fn checked<T>(&self, py: Python, function: &str, argument: PyResult<T>) -> PyResult<T> {
        let rank = self.handle.get(py)?;
        argument.map_err(|error| rank.refuse(py, Refused::Child, function, error))
    }

    /// A caller who ends a rank's calls needs no telling that they have failed.
    fn end_calls(&self, py: Python, end: fn(&quoit::Communicator)) {
        if let Some(rank) = self.handle.if_open() {
            rank.note_informed();
            py.detach(|| end(&rank.comm));
        }
    }

    fn ask<T>(&self, py: Python, question: impl FnOnce(&Rank) -> T) -> PyResult<T> {
        self.handle.get(py).map(|rank| question(&rank))
    }
}

#[pymethods]
impl Communicator {
    #[staticmethod]
    #[pyo3(signature = (devices, **settings))]
    fn local(
        py: Python,
        devices: Vec<Bound<PyAny>>,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Vec<Py<Communicator>>> {
        let devices = devices.iter().map(settings::device).collect::<PyResult<Vec<_>>>()?;
        let comms = Self::start(py, (None, settings), |config| quoit::Communicator::local(&devices, config))?;
        comms.into_iter().map(|comm| Self::wrap(py, comm)).collect()
    }

    #[staticmethod]
    #[pyo3(signature = (id, rank, size, device, *, abort_handle=None, **settings))]
    fn join(
        id: &[u8],
        rank: i64,
        size: i64,
        device: &Bound<PyAny>,
        abort_handle: Option<&AbortHandle>,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Py<Communicator>> {
        let py = device.py();
        let (id, device) = (settings::parse_id(py, id)?, settings::device(device)?);
        let (rank, size) = (natural(py, "the rank", rank)?, natural(py, "the size", size)?);
        let join = |config: &Config| quoit::Communicator::join(&id, rank, size, device, config);
        Self::wrap(py, Self::start(py, (abort_handle, settings), join)?)
    }

    #[staticmethod]
    #[pyo3(signature = (*, abort_handle=None, **settings))]
    fn from_env(
        py: Python,
        abort_handle: Option<&AbortHandle>,
        settings: Option<&Bound<PyDict>>,
    ) -> PyResult<Py<Communicator>> {
        Self::wrap(py, Self::start(py, (abort_handle, settings), quoit::Communicator::from_env)?)
    }

    #[getter]
    fn device(&self) -> String {
        self.device.to_string()
    }

    #[getter]
    fn lineage(&self, py: Python) -> PyResult<Option<Lineage>> {
        self.ask(py, |rank| {
            let lineage = rank.comm.lineage()?;
            let parent_ranks = lineage.parent_ranks().to_vec();
            Some(Lineage { parent_ranks, last_completed_call: lineage.last_completed_call() })
        })
    }

    #[getter]
    fn last_completed_call(&self, py: Python) -> PyResult<u64> {
        self.ask(py, |rank| rank.comm.last_completed_call())
    }

    fn flight_record(&self, py: Python) -> PyResult<FlightRecord> {
        self.ask(py, |rank| FlightRecord(rank.comm.flight_record()))
    }

    fn check(&self, py: Python) -> PyResult<()> {
        let rank = self.handle.get(py)?;
        py.detach(|| rank.comm.check()).map_err(|error| rank::report(py, &[rank], &error))
    }

    fn synchronize(&self, py: Python) -> PyResult<()> {
        let rank = self.handle.get(py)?;
        // Only the first wait heeds Ctrl-C. The second adds the replays of graphs, and the errors of no call.
        Completion::new(rank.comm.completion(), std::slice::from_ref(&rank)).wait_until(py, None)?;
        py.detach(|| rank.comm.synchronize()).map_err(|error| rank::report(py, &[rank], &error))
    }

    fn abort(&self, py: Python) {
        self.end_calls(py, quoit::Communicator::abort);
    }

    fn revoke(&self, py: Python) {
        self.end_calls(py, quoit::Communicator::revoke);
    }

    fn close(&self, py: Python) {
        self.handle.close(py);
    }

    #[pyo3(signature = (color, key=0))]
    fn split(&self, py: Python, color: Option<i64>, key: i64) -> PyResult<Option<Py<Communicator>>> {
        let color = self.checked(py, "split", color.map(|color| natural(py, "the color", color)).transpose())?;
        let child = self.set_up(py, |comm| comm.split(color.map(|color| color as u64), key))?;
        child.map(|child| Self::wrap(py, child)).transpose()
    }

    #[pyo3(signature = (excluded=None))]
    fn shrink(&self, py: Python, excluded: Option<Vec<i64>>) -> PyResult<Py<Communicator>> {
        let ranks = |ranks: Vec<i64>| ranks.into_iter().map(|rank| natural(py, "a rank", rank)).collect();
        let excluded: Option<Vec<usize>> = self.checked(py, "shrink", excluded.map(ranks).transpose())?;
        let shrink = |comm: &quoit::Communicator| match &excluded {
            Some(excluded) => comm.shrink(excluded),
            None => comm.shrink_to_survivors(),
        };
        Self::wrap(py, self.set_up(py, shrink)?)
    }

    #[pyo3(signature = (size, id=None))]
    fn grow(&self, py: Python, size: i64, id: Option<&[u8]>) -> PyResult<Py<Communicator>> {
        let size = self.checked(py, "grow", natural(py, "the size", size))?;
        let id = self.checked(py, "grow", id.map(|id| settings::parse_id(py, id)).transpose())?;
        Self::wrap(py, self.set_up(py, |comm| comm.grow(id.as_ref(), size))?)
    }

    fn suspend(&self, py: Python) -> PyResult<()> {
        self.set_up(py, quoit::Communicator::suspend)
    }

    fn resume(&self, py: Python) -> PyResult<()> {
        self.set_up(py, quoit::Communicator::resume)
    }

    fn _set_owner(&self, py: Python, id: u64, handler: Py<PyAny>) -> PyResult<()> {
        self.handle.get(py)?.owner.set(Owner { id, handler }).map_err(|_| invalid(py, "it has an owner already"))
    }

    #[staticmethod]
    fn _revoke_together(py: Python, comms: Vec<Bound<Communicator>>) {
        let ranks = Vec::from_iter(comms.iter().filter_map(|comm| comm.get().handle.if_open()));
        ranks.iter().for_each(|rank| _ = rank.note_informed());
        py.detach(|| tools::revoke_together(ranks.iter().map(|rank| &rank.comm)));
    }

    fn _note_refusal(&self, py: Python, reason: &str) -> PyResult<()> {
        self.ask(py, |rank| tools::note_refusal(&rank.comm, Refused::Call, "call", reason))
    }

    fn _first_lost_rank(&self) -> Option<(usize, String)> {
        tools::first_lost_rank(&self.handle.if_open()?.comm)
    }

    fn _own_address(&self, py: Python) -> PyResult<String> {
        self.ask(py, |rank| tools::own_address(&rank.comm).to_string())
    }

    fn __enter__(this: Py<Communicator>) -> Py<Communicator> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(&self, kind: &Bound<PyAny>, _value: &Bound<PyAny>, _traceback: &Bound<PyAny>) -> PyResult<()> {
        // A program that knows of a fault, or is unwinding, has no use for its queued calls.
        let is_healthy = kind.is_none() && self.handle.if_open().is_some_and(|rank| !rank.is_informed());
        let outcome = if is_healthy { self.synchronize(kind.py()) } else { Ok(()) };
        self.close(kind.py());
        outcome
    }

    fn __repr__(&self) -> String {
        format!("<quoit.Communicator: rank {} of {} on {}>", self.rank, self.size, self.device)
    }
}
