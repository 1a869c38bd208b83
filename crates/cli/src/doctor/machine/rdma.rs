// SPDX-License-Identifier: Apache-2.0
//! InfiniBand and RoCE ports. They are read from sysfs, so that a build without `ib` sees them too.

use std::path::Path;

use quoit::TransportKind;
use quoit::tools::Setup;

use super::sysfs::{attribute, entries};
use crate::doctor::findings::{Check, Finding, Status};
use crate::doctor::output::list;
use crate::text::grouped;

pub(super) struct Ports {
    wanted: TransportKind,
    /// Those that the settings admit.
    ports: Vec<Port>,
    excluded: usize,
    /// What came of opening them, in a build that can.
    trial: Option<Result<(), String>>,
}

pub(super) struct Port {
    name: String,
    /// Such as `ACTIVE`, `INIT` or `DOWN`.
    state: String,
    is_infiniband: bool,
    /// Such as `100 Gb/sec (4X EDR)`.
    rate: String,
}

impl Ports {
    pub(super) fn find(setup: &Setup, sysfs: &Path) -> Ports {
        #[allow(unused_mut, reason = "only with `ib`")]
        let mut ports = Ports::read(setup.transport_kind(), |device, number| setup.admits_port(device, number), sysfs);
        #[cfg(feature = "ib")]
        if ports.active().count() > 0 {
            ports.trial = Some(setup.try_ports());
        }
        ports
    }

    fn read(wanted: TransportKind, admits: impl Fn(&str, u8) -> bool, sysfs: &Path) -> Ports {
        let class = sysfs.join("class/infiniband");
        let mut found = Ports { wanted, ports: Vec::new(), excluded: 0, trial: None };
        for device in entries(&class) {
            let folder = class.join(&device).join("ports");
            for number in entries(&folder).iter().filter_map(|number| number.parse::<u8>().ok()) {
                let [state, layer, rate] =
                    ["state", "link_layer", "rate"].map(|file| attribute(&folder, &format!("{number}/{file}")));
                if !admits(&device, number) {
                    found.excluded += 1;
                } else if layer == "InfiniBand" || layer == "Ethernet" {
                    let state = state.rsplit(' ').next().unwrap_or_default().into();
                    found.ports.push(Port {
                        name: format!("{device}:{number}"),
                        state,
                        is_infiniband: layer == "InfiniBand",
                        rate,
                    });
                }
            }
        }
        // As a rank does.
        if found.active().any(|port| port.is_infiniband) {
            found.ports.retain(|port| port.is_infiniband);
        }
        found
    }

    /// Those that a job would use.
    pub(super) fn active(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(|port| port.state == "ACTIVE" && self.wanted != TransportKind::Tcp)
    }

    pub(super) fn judge(&self) -> Vec<Finding> {
        if self.wanted == TransportKind::Tcp {
            return vec![Check::Rdma.note("QUOIT_TRANSPORT rules it out, so data between hosts goes by TCP")];
        }
        let is_required = self.wanted == TransportKind::Ib;
        let unusable = |status, cause: &str| match is_required {
            true => Check::Rdma.error(format_args!("{cause}, and QUOIT_TRANSPORT requires RDMA")),
            false => Check::Rdma.finds(status, format_args!("{cause}, so data between hosts goes by TCP")),
        };
        let idle = self.ports.iter().filter(|port| port.state != "ACTIVE");
        let states = list(idle.clone().map(|port| format!("{} is {}", port.name, port.state)).collect());
        let remedy = match idle.clone().any(|port| port.is_infiniband && port.state == "INIT") {
            true => "start a subnet manager, such as opensm",
            false => "check the cables and the switch, or leave unused ports out with QUOIT_IB_DEVICES",
        };
        if self.active().count() == 0 {
            return vec![match (self.ports.len(), self.excluded) {
                (0, 0) => unusable(Status::Note, "there is no InfiniBand or RoCE port"),
                (0, _) => unusable(Status::Warning, "QUOIT_IB_DEVICES admits no port")
                    .advise("see `ibv_devices` for their names"),
                _ => unusable(Status::Warning, &format!("no port is active ({states})")).advise(remedy),
            }];
        }

        let kinds = grouped(self.active(), |port| (port.is_infiniband, port.rate.clone()));
        let mut findings = Vec::new();
        for ((is_infiniband, rate), ports) in &kinds {
            let names = ports.iter().map(|port| port.name.clone());
            let kind = if *is_infiniband { "InfiniBand" } else { "RoCE" };
            findings.push(Check::Rdma.ok(format_args!("{}: {kind} at {rate}", list(names.collect()))));
        }
        if kinds.len() > 1 {
            let finding =
                Check::Rdma.warning("the active ports differ in rate, and ranks on the slower ones hold up the rest");
            findings.push(finding.advise("check their cables, or leave them out with QUOIT_IB_DEVICES"));
        }
        if !states.is_empty() {
            findings.push(Check::Rdma.note(states).advise(remedy));
        }
        findings.extend(match &self.trial {
            None => Some(
                unusable(Status::Warning, "this build lacks the `ib` feature").advise("build with `--features ib`"),
            ),
            Some(Ok(())) => None,
            Some(Err(reason)) => {
                Some(unusable(Status::Warning, &format!("this process cannot use the ports, as {reason}")).advise(
                    "install ibverbs-providers, pass /dev/infiniband to a container, and check QUOIT_IB_GID_INDEX",
                ))
            }
        });
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::super::sysfs::sysfs_with;
    use super::*;
    use crate::doctor::findings::assert_has;

    const FAST: [&str; 3] = ["4: ACTIVE", "InfiniBand", "400 Gb/sec (4X NDR)"];
    const SLOW: [&str; 3] = ["4: ACTIVE", "InfiniBand", "100 Gb/sec (1X NDR)"];
    const UNMANAGED: [&str; 3] = ["2: INIT", "InfiniBand", "400 Gb/sec (4X NDR)"];
    const ROCE: [&str; 3] = ["4: ACTIVE", "Ethernet", "25 Gb/sec (1X EDR)"];

    fn read(wanted: TransportKind, admitted: &str, ports: &[[&str; 3]]) -> Ports {
        let files = ports.iter().enumerate().flat_map(|(device, values)| {
            let paths =
                ["state", "link_layer", "rate"].map(|file| format!("class/infiniband/mlx5_{device}/ports/1/{file}"));
            paths.into_iter().zip(values)
        });
        Ports::read(wanted, |device, _| device.starts_with(admitted), sysfs_with(files).path())
    }

    fn judged(ports: &[[&str; 3]], trial: Option<Result<(), String>>) -> Vec<Finding> {
        Ports { trial, ..read(TransportKind::Auto, "", ports) }.judge()
    }

    #[test]
    fn ports_are_judged_as_a_rank_would_use_them() {
        let healthy = judged(&[FAST, ROCE, FAST], Some(Ok(())));
        assert_has(&healthy, Status::Ok, "mlx5_0:1, mlx5_2:1: InfiniBand at 400 Gb/sec");
        assert_eq!(healthy.len(), 1);
        assert_has(&judged(&[FAST, SLOW], Some(Ok(()))), Status::Warning, "differ in rate");
        assert_has(&judged(&[ROCE, UNMANAGED], Some(Ok(()))), Status::Note, "mlx5_1:1 is INIT");
        assert_has(&judged(&[UNMANAGED], None), Status::Warning, "subnet manager");
        assert_has(&judged(&[ROCE], None), Status::Warning, "--features ib");
        assert_has(&judged(&[ROCE], Some(Err("it has no address".into()))), Status::Warning, "as it has no address");
    }

    #[test]
    fn the_settings_decide_how_much_a_lack_of_ports_matters() {
        assert_has(&read(TransportKind::Auto, "", &[]).judge(), Status::Note, "goes by TCP");
        assert_has(&read(TransportKind::Auto, "mlx4", &[FAST]).judge(), Status::Warning, "admits no port");
        assert_has(&read(TransportKind::Ib, "", &[UNMANAGED]).judge(), Status::Error, "requires RDMA");
        assert_eq!(read(TransportKind::Tcp, "", &[FAST]).active().count(), 0);
    }
}
