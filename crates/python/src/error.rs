// SPDX-License-Identifier: Apache-2.0
//! quoit's errors as the exceptions of `quoit.errors`.

use std::fmt;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use quoit::Error;

/// Makes the exception, or returns the one that interrupted the making.
pub(crate) fn exception(py: Python, error: &Error) -> PyErr {
    let (none, all) = (&[][..], error.to_string());
    let (class, rank, call, ranks, cause) = match error {
        Error::InvalidArgument { reason, .. } => ("InvalidArgument", None, None, none, reason),
        Error::InvalidSetting { .. } => ("InvalidArgument", None, None, none, &all),
        Error::Unavailable { reason, .. } => ("Unavailable", None, None, none, reason),
        Error::OutOfMemory { .. } => ("OutOfMemory", None, None, none, &all),
        Error::PeerLost { rank, call, reason, .. } => ("PeerLost", Some(*rank), Some(*call), none, reason),
        Error::Timeout { call, missing, .. } => ("Timeout", None, Some(*call), &missing[..], &all),
        Error::Mismatch { call, sides, .. } => ("Mismatch", None, Some(*call), none, sides),
        Error::Deadlock { call, ranks, waits, .. } => ("Deadlock", None, Some(*call), &ranks[..], waits),
        Error::Aborted { rank, call, missing, .. } => ("Aborted", Some(*rank), *call, &missing[..], &all),
        Error::Revoked { rank, call, .. } => ("Revoked", Some(*rank), *call, none, &all),
        Error::Refused { rank, call, reason, .. } => ("Refused", Some(*rank), Some(*call), none, reason),
        Error::Expelled { rank, reason, .. } => ("Expelled", Some(*rank), None, none, reason),
        Error::Minority { reachable, .. } => ("Minority", None, None, &reachable[..], &all),
        Error::Network { rank, reason, .. } => ("NetworkFault", Some(*rank), None, none, reason),
        Error::Bootstrap { reason, missing, .. } => ("SetUpFault", None, None, &missing[..], reason),
        Error::Overlap { rank, call, .. } | Error::BadRouting { rank, call, .. } => {
            ("Fault", Some(*rank), Some(*call), none, &all)
        }
        Error::Conflict { .. } | Error::Cuda { .. } => ("Fault", None, None, none, &all),
        _ => ("Error", None, None, none, &all),
    };
    // A lone missing rank is the one to blame.
    let rank = rank.or(ranks.first().copied().filter(|_| ranks.len() == 1 && class != "Minority"));
    let made = class_named(py, class).and_then(|class| class.call1((&all, rank, call, cause, ranks)));
    made.map_or_else(|interruption| interruption, PyErr::from_value)
}

/// An `InvalidArgument` that the binding itself has found.
pub(crate) fn invalid(py: Python, reason: impl fmt::Display) -> PyErr {
    let arguments = (format!("invalid argument: {reason}"), None::<usize>, None::<u64>, reason.to_string());
    let made = class_named(py, "InvalidArgument").and_then(|class| class.call1(arguments));
    made.map_or_else(|interruption| interruption, PyErr::from_value)
}

/// Whether `error` came from outside the code that it ended, as Ctrl-C and the fault of a held stream do. It must not be lost.
pub(crate) fn is_interruption(py: Python, error: &PyErr) -> bool {
    let is_fault = || class_named(py, "Fault").is_ok_and(|fault| error.is_instance(py, &fault));
    !error.is_instance_of::<PyException>(py) || is_fault()
}

fn class_named<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("quoit.errors")?.getattr(name)
}

/// Turns quoit's results into Python's.
pub(crate) trait OrRaise<T> {
    fn or_raise(self, py: Python) -> PyResult<T>;
}

impl<T> OrRaise<T> for quoit::Result<T> {
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}
