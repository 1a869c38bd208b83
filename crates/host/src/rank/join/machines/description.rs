// SPDX-License-Identifier: Apache-2.0
//! A machine as sysfs and libibverbs would show it, and what the library makes of that.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use quoit_kernels::abi::{Collective, Schedule};
use quoit_transport::ports::{self, Gid, Kind, Port, PortState};

use super::super::peer_access::{Verdict, verdict};
use crate::Config;
use crate::base::topology::{Distance, Link, NumaNode, PciPlace, Ports, Position, Report, Topology, kinds_to_try};
use crate::device::Capacity;
use crate::plan::{Planner, Shape};

/// It has two sockets, which are its NUMA nodes, of 56 CPUs each.
pub(super) struct Machine {
    folder: tempfile::TempDir,
    gpus: Vec<PathBuf>,
    /// Those of the ports that the process can open.
    tables: BTreeMap<(String, u8), PortState>,
    /// What the driver offers between any two GPUs.
    peer_access: Option<Link>,
}

/// What a port is cabled to.
#[derive(Clone, Copy)]
pub(super) enum Cable {
    InfiniBand,
    /// It has an IPv4 address, and a link-local one.
    Roce,
    /// An Ethernet port with no cable.
    None,
    /// The process has no file in `/dev/infiniband` for it.
    Hidden,
}

/// What a job gets that has all GPUs of some such machines.
pub(super) struct Job {
    pub(super) planner: Planner,
    pub(super) topology: Topology,
}

fn write(folder: &Path, files: &[(&str, &str)]) {
    fs::create_dir_all(folder).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), format!("{text}\n")).unwrap());
}

impl Machine {
    pub(super) fn new(peer_access: Option<Link>) -> Machine {
        let machine =
            Machine { folder: tempfile::tempdir().unwrap(), gpus: Vec::new(), tables: BTreeMap::new(), peer_access };
        for (cpu, socket) in [(0, "0"), (56, "1")] {
            write(
                &machine.sysfs().join(format!("devices/system/cpu/cpu{cpu}/topology")),
                &[("physical_package_id", socket)],
            );
        }
        write(&machine.sysfs().join("bus/pci/devices"), &[]);
        machine
    }

    pub(super) fn sysfs(&self) -> &Path {
        self.folder.path()
    }

    /// `path` leads from `devices` to its folder.
    pub(super) fn device(&self, path: &str, node: usize, (vendor, class): (&str, &str)) -> PathBuf {
        let (folder, cpus) = (self.sysfs().join("devices").join(path), ["0-55,112-167", "56-111,168-223"][node]);
        write(
            &folder,
            &[("vendor", vendor), ("class", class), ("numa_node", &node.to_string()), ("local_cpulist", cpus)],
        );
        symlink(&folder, self.sysfs().join("bus/pci/devices").join(folder.file_name().unwrap())).unwrap();
        fs::canonicalize(folder).unwrap()
    }

    pub(super) fn gpu(&mut self, path: &str, node: usize) {
        self.gpus.push(self.device(path, node, ("0x10de", "0x030200")));
    }

    /// A device with a port for each of the `cables`.
    pub(super) fn nic(&mut self, name: &str, (path, node): (&str, usize), gbps: u32, cables: &[Cable]) {
        let class = self.sysfs().join("class/infiniband").join(name);
        write(&class, &[("node_type", "1: CA")]);
        symlink(self.device(path, node, ("0x15b3", "0x020700")), class.join("device")).unwrap();
        for (number, cable) in (1..).zip(cables) {
            let (is_active, is_ethernet) = (!matches!(cable, Cable::None), !matches!(cable, Cable::InfiniBand));
            let files = [
                ("state", if is_active { "4: ACTIVE" } else { "1: DOWN" }),
                ("link_layer", if is_ethernet { "Ethernet" } else { "InfiniBand" }),
                ("rate", &format!("{} Gb/sec (4X)", if is_active { gbps } else { 40 })),
            ];
            write(&class.join(format!("ports/{number}")), &files);
            // RoCE has each address twice, for its two versions.
            let ips =
                ["fe80::1", "fe80::1", "::ffff:10.0.0.1", "::ffff:10.0.0.1"].map(|ip| ip.parse::<Ipv6Addr>().unwrap());
            let gid = |index: u8| Gid { index, bytes: ips[usize::from(index)].octets(), is_roce_v2: index % 2 == 1 };
            let gids = (0..if is_ethernet { 4 } else { 1 }).map(gid).collect();
            if !matches!(cable, Cable::Hidden) {
                self.tables
                    .insert((name.into(), number), PortState { is_active, is_ethernet, gids, ..PortState::default() });
            }
        }
    }

    pub(super) fn list(&self, filter: &str) -> Vec<Port> {
        let query = |device: &str, number| {
            self.tables.get(&(device.into(), number)).cloned().ok_or_else(|| io::Error::other("it is not passed in"))
        };
        ports::list(self.sysfs(), &filter.parse().unwrap(), None, query)
    }

    /// Each rank is the first of its communicator on the machine, as in the groups of data parallelism.
    fn on_each_gpu<T>(&self, filter: &str, look: impl Fn(Ports) -> T) -> Vec<T> {
        let all = self.list(filter);
        self.gpus
            .iter()
            .map(|gpu| look(Ports { all: &all, position: &Position::read(self.sysfs(), Some(gpu), 0) }))
            .collect()
    }

    fn reports(&self, filter: &str) -> Vec<Report> {
        self.on_each_gpu(filter, |ports| ports.report())
    }

    pub(super) fn kinds(&self, filter: &str) -> Result<Vec<Kind>, String> {
        kinds_to_try(&Vec::from_iter(&self.reports(filter)), |rank| rank)
    }

    /// For each GPU its near ports and, after a bar, those that stand by. Names lack `mlx5_`, and the number of a first port.
    pub(super) fn ports(&self, kind: Kind) -> Vec<String> {
        self.on_each_gpu("", |ports| {
            let chosen = ports.choose(kind, None).ports;
            let names = |is_near| {
                let names = chosen.iter().filter(|port| port.1 == is_near).map(|(port, _)| port.to_string());
                Vec::from_iter(names.map(|name| name.trim_start_matches("mlx5_").trim_end_matches(":1").to_owned()))
                    .join(" ")
            };
            format!("{} | {}", names(true), names(false)).trim().into()
        })
    }

    pub(super) fn near_ports(&self, kind: Kind) -> Vec<String> {
        self.ports(kind).iter().map(|ports| ports.split(" |").next().unwrap().into()).collect()
    }

    pub(super) fn numa_nodes(&self) -> Vec<usize> {
        self.gpus.iter().map(|gpu| NumaNode::of(gpu).unwrap().number).collect()
    }

    pub(super) fn job(&self, machines: usize) -> Job {
        let (settings, gpus) = (Config::default().resolve([]).unwrap(), self.gpus.len());
        let places = Vec::from_iter(self.gpus.iter().map(|gpu| PciPlace::read(self.sysfs(), gpu)));
        let judge = |one: usize, other: usize| match self.peer_access {
            Some(Link::Pcie) => verdict(places[one % gpus].distance_to(places[other % gpus]), || true, &settings),
            _ => verdict(Distance::Nvlink, || true, &settings),
        };
        let link = |rank, index| match rank % gpus == index {
            true => Some(Link::SameGpu),
            false => self.peer_access.filter(|_| judge(rank, index) != Verdict::Forbidden),
        };
        let members = Vec::from_iter((0..machines).map(|machine| Vec::from_iter(machine * gpus..(machine + 1) * gpus)));
        let mut topology = Topology::new(&members, link, |_| 0).through_host(
            |one, other| one / gpus == other / gpus,
            |host| host.ranks.iter().any(|&rank| judge(host.ranks[0], rank) == Verdict::Slow),
        );
        if let Ok(kinds) = self.kinds("") {
            let reports = self.reports("");
            topology.set_nics(|rank| reports[rank % gpus].nic_for(kinds[0]));
        }
        // A process for each GPU.
        topology.is_apart = true;
        let capacity = Capacity { all: 132, each: 132, ..Capacity::ANY };
        Job { planner: Planner::agree(&topology, &settings, true, capacity).unwrap(), topology }
    }
}

impl Job {
    /// The slowest link within a node, the number of nodes, and the number of NICs that each of those uses.
    pub(super) fn links(&self) -> (Link, usize, usize) {
        (self.planner.link, self.topology.hosts.len(), self.topology.rings(usize::MAX).len())
    }

    /// Those of all-reduces of 1 KiB and of 256 MiB.
    pub(super) fn schedules(&self) -> [Schedule; 2] {
        [1 << 10, 256 << 20].map(|bytes| self.planner.choices.get(Shape { collective: Collective::AllReduce, bytes }))
    }
}
