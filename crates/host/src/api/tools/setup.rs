// SPDX-License-Identifier: Apache-2.0
//! What a communicator would choose on this host, for `quoit doctor` to show without making one.

use std::path::PathBuf;
use std::time::Duration;

use quoit_transport::control;
pub use quoit_transport::control::Interface;

use crate::base::config::Settings;
use crate::base::parse;
use crate::{Config, Device, Launcher, TransportKind};

/// Reads a time as the variables give one.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    parse::parse_duration(text)
}

/// The same for a size.
pub fn parse_size(text: &str) -> Result<usize, String> {
    parse::parse_size(text)
}

/// The same for a file's name, which is none for a word such as `off`.
pub fn parse_file(text: &str) -> Result<Option<PathBuf>, String> {
    parse::parse_file(text).map(|path| (!path.as_os_str().is_empty()).then_some(path))
}

/// The settings that the variables come to.
pub struct Setup(Settings);

impl Setup {
    /// The names that are settings.
    pub const VARIABLES: &[&str] = Config::VARIABLES;

    pub fn from_env() -> crate::Result<Setup> {
        Config::default().settings().map(Setup)
    }

    /// The one that `QUOIT_DEVICE` names.
    pub fn named_device(&self) -> Option<Device> {
        self.0.device
    }

    /// The one that `from_env` would take.
    pub fn device_under(&self, launcher: &Launcher) -> crate::Result<Device> {
        launcher.device(&self.0)
    }

    pub fn transport_kind(&self) -> TransportKind {
        self.0.transport_kind
    }

    /// Those that may be used, best first.
    pub fn interfaces(&self) -> Result<Vec<Interface>, String> {
        let filter = self.0.interfaces().map_err(|error| error.to_string())?;
        control::interfaces(&filter).map_err(|error| error.to_string())
    }

    pub fn admits_port(&self, device: &str, number: u8) -> bool {
        self.0.ib_ports().is_ok_and(|filter| filter.admits(device, number))
    }

    /// Opens the RDMA devices as a rank would. The error is a clause about this host, such as "it has no RDMA devices".
    #[cfg(feature = "ib")]
    pub fn try_ports(&self) -> Result<(), String> {
        let filter = self.0.ib_ports().map_err(|error| error.to_string())?;
        let ports = quoit_transport::verbs::Ports::discover(&filter, self.0.ib_gid_index, None, 0);
        ports.map(drop).map_err(|error| error.to_string())
    }
}
