// SPDX-License-Identifier: Apache-2.0
//! A rank's InfiniBand and RoCE ports: listing them, and trying out whether they reach another host's. A build without the `ib`
//! feature lists them too, as ports that it cannot open.

#[cfg(not(feature = "ib"))]
mod absent;
#[cfg(feature = "ib")]
mod trial;

use std::path::Path;

use quoit_transport::ports::{self, Port};

use crate::base::config::Settings;
use crate::{Result, TransportKind};

#[cfg(not(feature = "ib"))]
pub(crate) use absent::{Devices, Options, try_out};
#[cfg(feature = "ib")]
pub(crate) use quoit_transport::verbs::{Devices, Options};
#[cfg(feature = "ib")]
pub(crate) use trial::try_out;

/// Whether the settings leave a job free to use them.
pub(crate) fn is_allowed(settings: &Settings) -> bool {
    settings.transport.is_none() && settings.transport_kind != TransportKind::Tcp
}

/// All of the machine's ports, and what keeps their devices open. There are none unless the settings allow them.
pub(crate) fn list(settings: &Settings) -> Result<(Vec<Port>, Devices)> {
    let (filter, mut devices) = (settings.ib_ports()?, Devices::default());
    let query = |device: &str, number| devices.query(device, number);
    let ports = is_allowed(settings).then(|| ports::list(Path::new("/sys"), &filter, settings.ib_gid_index, query));
    Ok((ports.unwrap_or_default(), devices))
}
