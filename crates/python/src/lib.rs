// SPDX-License-Identifier: Apache-2.0
//! The module `quoit._native`: quoit's public API for Python. `python/quoit/_native.pyi` has its types and its documentation.

mod array;
mod blocking;
mod call;
mod calls;
mod communicator;
mod completion;
mod error;
mod group;
mod handle;
mod held_streams;
mod rank;
mod record;
mod settings;

use pyo3::prelude::*;

// The order of a fault's delivery rests on the interpreter's lock.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<calls::Calls>()?;
    module.add_class::<communicator::Communicator>()?;
    module.add_class::<completion::Completion>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<record::FlightRecord>()?;
    module.add_class::<record::Lineage>()?;
    module.add_class::<settings::AbortHandle>()?;
    module.add_function(wrap_pyfunction!(settings::unique_id, module)?)?;
    module.add_function(wrap_pyfunction!(held_streams::_raise_in_thread, module)?)?;
    module.py().import("atexit")?.call_method1("register", (wrap_pyfunction!(handle::note_exit, module)?,))?;
    Ok(())
}
