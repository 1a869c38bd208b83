// SPDX-License-Identifier: Apache-2.0
//! quoit's errors as the exceptions of `quoit.errors`.

use std::fmt;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use quoit::Error;

/// Makes the exception, or returns the one that interrupted the making.
pub(crate) fn exception(py: Python, error: &Error) -> PyErr {
    let (none, all) = (&[][..], error.to_string());
    let (class, ranks, cause) = match error {
        Error::InvalidArgument { reason, .. } => ("InvalidArgument", none, reason),
        Error::InvalidSetting { .. } => ("InvalidArgument", none, &all),
        Error::Unavailable { reason, .. } => ("Unavailable", none, reason),
        Error::OutOfMemory { .. } => ("OutOfMemory", none, &all),
        Error::PeerLost { reason, .. } => ("PeerLost", none, reason),
        Error::Timeout { missing, .. } => ("Timeout", &missing[..], &all),
        Error::Mismatch { sides, .. } => ("Mismatch", none, sides),
        Error::Deadlock { ranks, waits, .. } => ("Deadlock", &ranks[..], waits),
        Error::Aborted { missing, .. } => ("Aborted", &missing[..], &all),
        Error::Revoked { .. } => ("Revoked", none, &all),
        Error::Refused { reason, .. } => ("Refused", none, reason),
        Error::Expelled { reason, .. } => ("Expelled", none, reason),
        Error::Minority { reachable, .. } => ("Minority", &reachable[..], &all),
        Error::Network { reason, .. } => ("NetworkFault", none, reason),
        Error::Bootstrap { reason, missing, .. } => ("SetUpFault", &missing[..], reason),
        Error::Overlap { .. } | Error::BadRouting { .. } | Error::Conflict { .. } | Error::Cuda { .. } => {
            ("Fault", none, &all)
        }
        _ => ("Error", none, &all),
    };
    let rank = if let [rank] = error.ranks() { Some(*rank) } else { None };
    let made = class_named(py, class).and_then(|class| class.call1((&all, rank, error.call(), cause, ranks)));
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
