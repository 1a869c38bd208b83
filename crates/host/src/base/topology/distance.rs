// SPDX-License-Identifier: Apache-2.0
//! How far apart two GPUs of a machine are.

use std::fs;
use std::path::Path;

use quoit_transport::control::Secret;
use serde::{Deserialize, Serialize};

use crate::base::name::name_from;

/// From the nearest to the farthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    /// Or on one device.
    Nvlink,
    /// Their writes turn round in a PCIe switch, and reach no CPU.
    Switch,
    /// They pass through one CPU.
    Socket,
    /// They also cross the link between two, which carries peers' small writes badly.
    AcrossSockets,
}

/// Where a GPU is in the PCI tree. It tells its peers, since a launcher may have hidden it from them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PciPlace {
    /// A digest of the path of the CPU's port that it is under.
    pub(crate) root_port: Option<u64>,
    pub(crate) socket: Option<u32>,
}

impl PciPlace {
    /// `device` is its folder under `sysfs`, such as `devices/pci0000:00/0000:00:01.0/0000:01:00.0` there.
    pub(crate) fn read(sysfs: &Path, device: &Path) -> PciPlace {
        let is_bus = |path: &&Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"pci"));
        let root_port = device.ancestors().find(|path| path.parent().as_ref().is_some_and(is_bus));
        let digest = |path: &Path| name_from(&Secret::derive(&[path.as_os_str().as_encoded_bytes()])) as u64;
        // Not its NUMA node, of which some sockets have four.
        let socket = || {
            let cpus = fs::read_to_string(device.join("local_cpulist")).ok()?;
            let first = cpus.trim().split(['-', ',']).next()?;
            let package = sysfs.join(format!("devices/system/cpu/cpu{first}/topology/physical_package_id"));
            fs::read_to_string(package).ok()?.trim().parse().ok()
        };
        PciPlace { root_port: root_port.map(digest), socket: socket() }
    }

    /// Over PCIe. GPUs of which nothing is known, as in many virtual machines, count as on one socket.
    pub(crate) fn distance_to(self, other: PciPlace) -> Distance {
        match self.socket.zip(other.socket) {
            _ if self.root_port.is_some() && self.root_port == other.root_port => Distance::Switch,
            Some((own, theirs)) if own != theirs => Distance::AcrossSockets,
            _ => Distance::Socket,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_a_socket_and_two_sockets_are_told_apart() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |folder: &Path, name, text| {
            fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), text)).unwrap();
        };
        for (cpu, socket) in [(0, "0\n"), (16, "0\n"), (32, "1\n")] {
            write(&sysfs.path().join(format!("devices/system/cpu/cpu{cpu}/topology")), "physical_package_id", socket);
        }
        let [first, on_switch, on_bus, on_other_node, on_other_socket] = [
            ("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:03:00.0", "0-15,64-79\n"),
            ("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:10.0/0000:04:00.0", "0-15,64-79\n"),
            ("pci0000:00/0000:00:03.0/0000:05:00.0", "0-15,64-79\n"),
            ("pci0000:40/0000:40:01.0/0000:41:00.0", "16\n"),
            ("pci0000:80/0000:80:01.0/0000:81:00.0", "32,34,36\n"),
        ]
        .map(|(path, cpus)| {
            let device = sysfs.path().join("devices").join(path);
            write(&device, "local_cpulist", cpus);
            PciPlace::read(sysfs.path(), &device)
        });
        let unknown = PciPlace::default();
        let distances = [on_switch, on_bus, on_other_node, on_other_socket, unknown].map(|it| first.distance_to(it));
        let [switch, socket, across] = [Distance::Switch, Distance::Socket, Distance::AcrossSockets];
        assert_eq!((distances, unknown.distance_to(unknown)), ([switch, socket, socket, across, socket], socket));
    }
}
