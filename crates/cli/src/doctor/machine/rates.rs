// SPDX-License-Identifier: Apache-2.0
//! What the hardware says that a GPU's links carry.

use std::path::Path;

use super::driver::Gpu;
use super::sysfs::attribute;

/// Each in GB/s in one direction, if it is known.
pub(in crate::doctor) struct Rates {
    pub(in crate::doctor) nvlink: Option<f64>,
    pub(in crate::doctor) pcie: Option<f64>,
    /// Its share of its ports.
    pub(in crate::doctor) rdma: Option<f64>,
    /// Its share of its interface.
    pub(in crate::doctor) tcp: Option<f64>,
}

impl Rates {
    /// `folder` is the GPU's in sysfs.
    pub(super) fn of(gpu: &Gpu, folder: Option<&Path>, [rdma_mbps, tcp_mbps]: [Option<u32>; 2]) -> Rates {
        let known = |gbs: f64| (gbs > 0.0).then_some(gbs);
        let [rdma, tcp] = [rdma_mbps, tcp_mbps].map(|mbps| known(f64::from(mbps?) / 8e3));
        // A link's rate has doubled with Blackwell.
        let nvlink = known(gpu.nvlinks as f64 * if gpu.capability[0] >= 10 { 50.0 } else { 25.0 });
        Rates { nvlink, pcie: folder.and_then(pcie).and_then(known), rdma, tcp }
    }
}

/// The speed is the most that both ends have, as an idle GPU lowers the current one.
fn pcie(folder: &Path) -> Option<f64> {
    // As in `32.0 GT/s PCIe`.
    let number = |folder: &Path, name| attribute(folder, name).split(' ').next()?.parse::<f64>().ok();
    let own = number(folder, "max_link_speed")?;
    let speed = folder.parent().and_then(|port| number(port, "max_link_speed")).map_or(own, |its| its.min(own));
    Some(speed * number(folder, "current_link_width")? / 8.0)
}

#[test]
fn a_link_is_as_fast_as_its_slower_end() {
    let sysfs = super::sysfs::sysfs_with([
        ("port/max_link_speed", "16.0 GT/s PCIe"),
        ("port/gpu/max_link_speed", "32.0 GT/s PCIe"),
        ("port/gpu/current_link_width", "16"),
    ]);
    let gpu = Gpu { nvlinks: 18, capability: [9, 0], ..Gpu::default() };
    let Rates { nvlink, pcie, rdma, tcp } =
        Rates::of(&gpu, Some(&sysfs.path().join("port/gpu")), [Some(400_000), Some(0)]);
    assert_eq!([nvlink, pcie, rdma, tcp], [Some(450.0), Some(32.0), Some(50.0), None]);
}
