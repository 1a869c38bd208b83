// SPDX-License-Identifier: Apache-2.0
//! The checks that a process makes of its own machine, with no other rank.

mod driver;
mod gpus;
mod interfaces;
mod limits;
mod rates;
mod rdma;
mod sysfs;

use std::fs;
use std::path::Path;

use quoit::tools::Setup;

use super::findings::Check;
use super::output;
use super::session::Session;

pub(super) use limits::hardware_queues;
pub(super) use rates::Rates;

/// What later checks need to know.
pub(super) struct Machine {
    /// Those that are visible.
    pub(super) gpus: Vec<Gpu>,
    pub(super) has_interface: bool,
    /// Whether a job could use some RDMA port.
    pub(super) has_ports: bool,
}

pub(super) struct Gpu {
    pub(super) uuid: u128,
    pub(super) rates: Rates,
}

pub(super) fn check(session: &Session, setup: &Setup) -> Machine {
    let sysfs = Path::new("/sys");
    session.add_property("quoit", output::build());

    session.begin(Check::Driver, "starting the CUDA driver", 1);
    let info = driver::query();
    let needs_gpu = setup.named_device().map_or(cfg!(feature = "cuda"), |device| device.is_cuda());
    session.add_all(gpus::judge(&info, needs_gpu, sysfs));
    let gpus = info.as_ref().map_or(&[][..], |info| &info.gpus);
    session.add_property("the number of visible GPUs", gpus.len());
    if let (Ok(info), Some(gpu)) = (&info, gpus.first()) {
        session.add_property("the driver's version of CUDA", info.version);
        session.add_property("the model of GPU", &gpu.name);
    }

    session.begin(Check::Interfaces, "listing the network interfaces", 1);
    let folder = |gpu: &driver::Gpu| fs::canonicalize(sysfs.join("bus/pci/devices").join(&gpu.pci_address)).ok();
    let folders = Vec::from_iter(gpus.iter().map(folder));
    let all = setup.interfaces();
    // Without GPUs, ranks take the best interfaces in turn.
    let ranks = 0..if gpus.is_empty() { all.as_ref().map_or(0, Vec::len) } else { gpus.len() };
    let taken = Vec::from_iter(
        ranks.filter_map(|rank| setup.tcp_interface(folders.get(rank).and_then(Option::as_deref), rank)),
    );
    let interfaces = all.map(|all| interfaces::describe(all, &taken, sysfs));
    session.add_all(interfaces::judge(&interfaces));
    if let Some(mtu) = interfaces.iter().flatten().filter(|nic| nic.carries_data).filter_map(|nic| nic.mtu).min() {
        session.add_property("the MTU", mtu);
    }

    session.begin(Check::Rdma, "looking at the RDMA ports", 1);
    let ports = rdma::Ports::new(setup.transport_kind(), setup.ports(), &folders, sysfs);
    session.add_all(ports.judge());
    session.add_property("the number of active RDMA ports", ports.working());

    session.begin(Check::Limits, "reading the limits", 1);
    session.add_all(limits::check(session.size(), ports.working() > 0, !gpus.is_empty()));
    let describe = |(ordinal, gpu): (usize, &driver::Gpu)| {
        let tcp_mbps = taken
            .get(ordinal)
            .and_then(|own| Some(own.mbps()? / taken.iter().filter(|other| other.name == own.name).count() as u32));
        Gpu { uuid: gpu.uuid, rates: Rates::of(gpu, folders[ordinal].as_deref(), [ports.mbps(ordinal), tcp_mbps]) }
    };
    let gpus = gpus.iter().enumerate().map(describe).collect();
    Machine { gpus, has_interface: interfaces.is_ok(), has_ports: ports.working() > 0 }
}
