// SPDX-License-Identifier: Apache-2.0
//! What a communicator would choose on this host, for `quoit doctor` to show without making one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use quoit_transport::control;
pub use quoit_transport::control::Interface;
use quoit_transport::ports::Port;

use crate::base::config::Settings;
use crate::base::parse;
use crate::base::topology::{Offer, Ports, Position, kinds_to_try};
use crate::proxy::{rdma, tcp_interface};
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

    /// The one on which the rank at `index` of this machine would receive by TCP. `gpu` is its folder in sysfs.
    pub fn tcp_interface(&self, gpu: Option<&Path>, index: usize) -> Option<Interface> {
        let position = Position::read(Path::new("/sys"), gpu, index);
        tcp_interface(&position, &self.0).ok()?.map(|(_, interface)| interface)
    }

    /// The machine's RDMA ports, which it opens as a rank would. There are none if the settings rule RDMA out.
    pub fn ports(&self) -> Vec<Port> {
        rdma::list(&self.0).map(|(ports, _)| ports).unwrap_or_default()
    }
}

/// The ports that a rank would try first, in a job of machines like its own.
pub struct Pick {
    pub offer: Offer,
    /// Those that would carry its data.
    pub ports: Vec<Port>,
}

impl Pick {
    /// For a rank on the `gpu` with that folder under `sysfs`. None if none of `all` works.
    pub fn new(sysfs: &Path, all: &[Port], gpu: Option<&Path>) -> Option<Pick> {
        let ports = Ports { all, position: &Position::read(sysfs, gpu, 0) };
        let report = ports.report();
        let kind = *kinds_to_try(&[&report], |rank| rank).ok()?.first()?;
        let offer = report.offers.ok()?.into_iter().find(|offer| offer.kind == kind)?;
        let near = ports.choose(kind, None).ports.into_iter().filter(|(port, is_near)| *is_near && port.kinds.is_ok());
        Some(Pick { offer, ports: near.map(|(port, _)| port).collect() })
    }
}
