// SPDX-License-Identifier: Apache-2.0
//! The checks that a process makes of its own machine, with no other rank.

mod driver;
mod gpus;
mod interfaces;
mod limits;
mod rdma;
mod sysfs;

use std::path::Path;

use quoit::tools::Setup;

use super::findings::Check;
use super::output;
use super::session::Session;

pub(super) use limits::hardware_queues;

/// What later checks need to know.
pub(super) struct Machine {
    /// The UUID of each visible GPU.
    pub(super) gpus: Vec<u128>,
    pub(super) has_interface: bool,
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
    let interfaces = setup.interfaces().map(|all| interfaces::describe(all, sysfs));
    session.add_all(interfaces::judge(&interfaces));
    if let Some(mtu) = interfaces.iter().flatten().filter(|nic| nic.carries_data).filter_map(|nic| nic.mtu).min() {
        session.add_property("the MTU", mtu);
    }

    session.begin(Check::Rdma, "looking at the RDMA ports", 1);
    let ports = rdma::Ports::find(setup, sysfs);
    session.add_all(ports.judge());
    session.add_property("the number of active RDMA ports", ports.active().count());

    session.begin(Check::Limits, "reading the limits", 1);
    session.add_all(limits::check(session.size(), ports.active().count() > 0, !gpus.is_empty()));
    Machine { gpus: gpus.iter().map(|gpu| gpu.uuid).collect(), has_interface: interfaces.is_ok() }
}
