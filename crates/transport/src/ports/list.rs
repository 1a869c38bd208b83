// SPDX-License-Identifier: Apache-2.0
//! Lists the ports that sysfs shows, and says of each what it can be used for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::{Kind, PortFilter, PortState};

/// A port in any state.
#[derive(Clone, Debug)]
pub struct Port {
    /// Such as `mlx5_0`.
    pub device: String,
    /// From 1.
    pub number: u8,
    /// The device's folder in the PCI tree, if it has one.
    pub path: Option<PathBuf>,
    /// Its link's rate in Mbit/s, which means little unless it is active.
    pub mbps: Option<u32>,
    /// If so it is RoCE.
    pub is_ethernet: bool,
    /// Those of its addresses, of which there is at least one.
    pub kinds: Result<BTreeSet<Kind>, Unfit>,
}

/// Why a port cannot be used. It reads as what follows the port's name in a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Unfit {
    /// The filter with this text leaves it out.
    Excluded(String),
    /// It is Amazon's Elastic Fabric Adapter.
    Efa,
    /// It is of another sort that has no reliable queue pairs to connect by hand, such as iWARP.
    Unsupported,
    /// This process cannot open it, for this reason.
    Closed(String),
    /// It is in this state, such as `DOWN` or `INIT`.
    Inactive(String),
    /// It has no address, or none at the index that was asked for.
    NoAddress(Option<u8>),
}

/// All ports under `sysfs`, in the order of their PCI addresses. `query` asks a device about one of its ports, and a
/// failure there costs only that port.
pub fn list(
    sysfs: &Path,
    filter: &PortFilter,
    gid_index: Option<u8>,
    mut query: impl FnMut(&str, u8) -> io::Result<PortState>,
) -> Vec<Port> {
    let mut ports = Vec::new();
    for (device, folder) in entries(&sysfs.join("class/infiniband")) {
        let path = fs::canonicalize(folder.join("device")).ok();
        let is_efa = fs::read_link(folder.join("device/driver")).is_ok_and(|driver| driver.ends_with("efa"));
        let is_iwarp = attribute(&folder, "node_type").ends_with("RNIC");
        for (number, folder) in entries(&folder.join("ports")) {
            let Ok(number) = number.parse() else { continue };
            let layer = attribute(&folder, "link_layer");
            let mut examine = || {
                if is_efa {
                    return Err(Unfit::Efa);
                } else if !filter.admits(&device, number) {
                    return Err(Unfit::Excluded(filter.to_string()));
                } else if is_iwarp || !["InfiniBand", "Ethernet"].contains(&layer.as_str()) {
                    return Err(Unfit::Unsupported);
                }
                let state = query(&device, number).map_err(|error| Unfit::Closed(error.to_string()))?;
                if !state.is_active {
                    // The file has a number and a name, as in `2: INIT`.
                    let name = attribute(&folder, "state").rsplit(' ').next().unwrap_or_default().into();
                    return Err(Unfit::Inactive(name));
                }
                let kinds = BTreeSet::from_iter(state.usable(gid_index).map(|(kind, _)| kind));
                if kinds.is_empty() { Err(Unfit::NoAddress(gid_index)) } else { Ok(kinds) }
            };
            // As in `2.5 Gb/sec (1X SDR)`.
            let gbps = attribute(&folder, "rate").split(' ').next().and_then(|rate| rate.parse::<f64>().ok());
            let (kinds, mbps) = (examine(), gbps.map(|gbps| (gbps * 1e3) as u32).filter(|&mbps| mbps > 0));
            let is_ethernet = layer == "Ethernet";
            ports.push(Port { device: device.clone(), number, path: path.clone(), mbps, is_ethernet, kinds });
        }
    }
    // Names follow the order in which the drivers happened to start, and `mlx5_10` sorts before `mlx5_2`.
    ports.sort_by_cached_key(|port| {
        (port.path.as_ref().and_then(|path| Some(path.file_name()?.to_owned())), port.device.clone(), port.number)
    });
    ports
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn attribute(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default().trim().into()
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Unfit::Excluded(filter) => write!(f, "does not match `{filter}`"),
            Unfit::Efa => f.write_str("is EFA, which quoit does not support"),
            Unfit::Unsupported => f.write_str("is neither InfiniBand nor RoCE"),
            Unfit::Closed(reason) => write!(f, "cannot be opened: {reason}"),
            Unfit::Inactive(state) => write!(f, "is {state}"),
            Unfit::NoAddress(Some(index)) => write!(f, "has no GID at index {index}"),
            Unfit::NoAddress(None) => f.write_str("has no RoCE v2 address"),
        }
    }
}
