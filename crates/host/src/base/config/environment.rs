// SPDX-License-Identifier: Apache-2.0
//! When the environment is read. `setenv` may free it under a reader, so that is only ever during a caller's call.

use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;

use quoit_transport::control::Lookup;

use super::{Config, Settings};
use crate::device;
use crate::proxy::rdma;
use crate::{Device, Result};

/// What has been read ahead of the making of a communicator.
#[derive(Clone, Default)]
pub(crate) struct Captured {
    variables: Option<Arc<[(OsString, OsString)]>>,
    pub(super) lookup: Option<Lookup>,
}

/// The variables may hold secrets.
impl fmt::Debug for Captured {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("..")
    }
}

impl Config {
    /// Reads the variables now, unless that has been done, and not each time that a communicator is made.
    #[must_use]
    pub fn capture_environment(mut self) -> Config {
        self.captured.variables = Some(self.variables());
        self
    }

    /// Does on this thread all that joining on `device` would do with the environment, so that another thread can join
    /// while the program calls `setenv`. It [captures](Config::capture_environment) the variables, looks up the
    /// [`address`](Config::address) once and for all, and starts the device's libraries. What fails is left for the
    /// join to report.
    #[must_use]
    pub fn prepare(self, device: Device) -> Config {
        let mut config = self.capture_environment();
        let Ok(settings) = config.settings() else { return config };
        config.captured.lookup = settings.address().ok().flatten().map(|(host, _)| Lookup::of(&host));
        if let Ok(backend) = device::open(device) {
            backend.load_libraries();
            // libibverbs starts as it first lists the devices.
            let _ = rdma::discover(&*backend, 0, &settings);
        }
        config
    }

    /// All of the environment, as it is or as it was captured.
    pub(crate) fn variables(&self) -> Arc<[(OsString, OsString)]> {
        self.captured.variables.clone().unwrap_or_else(|| std::env::vars_os().collect())
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        self.resolve(self.variables().iter().cloned())
    }
}
