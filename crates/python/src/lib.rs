// SPDX-License-Identifier: Apache-2.0
//! The module `quoit._native`. It translates to quoit's public API, and decides nothing.

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
