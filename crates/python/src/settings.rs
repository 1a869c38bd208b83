// SPDX-License-Identifier: Apache-2.0
//! What a communicator is made from: keyword arguments as settings, a job's id, and a handle that ends a start-up.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat};
use quoit::{Config, Device, UniqueId};

use crate::error::{OrRaise, invalid};

#[pyclass(frozen, module = "quoit")]
#[derive(Default)]
pub(crate) struct AbortHandle(pub(crate) quoit::AbortHandle);

#[pymethods]
impl AbortHandle {
    #[new]
    fn new() -> AbortHandle {
        AbortHandle::default()
    }

    fn abort(&self, py: Python) {
        py.detach(|| self.0.abort());
    }
}

/// A keyword is its variable's name without `QUOIT_`, and its value is read as the variable's text would be.
///
/// The environment is read here, under the interpreter's lock, as `os.environ` may change it at any other time.
pub(crate) fn config(settings: Option<&Bound<PyDict>>) -> PyResult<Config> {
    let mut config = Config::default().capture_environment();
    for (name, value) in settings.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let variable = format!("QUOIT_{}", name.to_string().to_uppercase());
        config = config.variable(&variable, &text_of(value)?).or_raise(name.py())?;
    }
    Ok(config)
}

fn text_of(value: Bound<PyAny>) -> PyResult<String> {
    let is_timedelta = value.hasattr("total_seconds")?;
    let value = if is_timedelta { value.call_method0("total_seconds")? } else { value };
    Ok(match value.cast::<PyFloat>().map(|number| number.value()) {
        Ok(f64::INFINITY) => "off".into(),
        // Python would write a short time with an exponent.
        Ok(number) => number.to_string(),
        Err(_) => value.str()?.to_string(),
    })
}

/// Takes a name such as `cuda:1`, or what prints as one, as PyTorch's devices do.
pub(crate) fn device(name: &Bound<PyAny>) -> PyResult<Device> {
    name.str()?.to_string().parse().or_raise(name.py())
}

pub(crate) fn parse_id(py: Python, id: &[u8]) -> PyResult<UniqueId> {
    UniqueId::from_bytes(id).or_raise(py)
}

/// Python's own error for a negative number would name neither the argument nor the value.
pub(crate) fn natural(py: Python, name: &str, number: i64) -> PyResult<usize> {
    number.try_into().map_err(|_| invalid(py, format_args!("{name} is {number}, and cannot be negative")))
}

#[pyfunction]
#[pyo3(signature = (**settings))]
pub(crate) fn unique_id(py: Python, settings: Option<&Bound<PyDict>>) -> PyResult<[u8; UniqueId::BYTES]> {
    let config = config(settings)?;
    Ok(py.detach(|| UniqueId::new(&config)).or_raise(py)?.to_bytes())
}
