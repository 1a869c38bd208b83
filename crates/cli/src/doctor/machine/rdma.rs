// SPDX-License-Identifier: Apache-2.0
//! InfiniBand and RoCE ports, and which of them the library would give each GPU.

use std::path::{Path, PathBuf};

use quoit::TransportKind;
use quoit::tools::{Nearness, Pick, Port, Unfit};

use crate::doctor::findings::{Check, Finding, Status};
use crate::doctor::output::list;
use crate::text::grouped;

pub(super) struct Ports {
    wanted: TransportKind,
    all: Vec<Port>,
    /// For each GPU, or else for a rank on the CPU: its name, and its ports if it has any.
    picks: Vec<(String, Option<Pick>)>,
}

impl Ports {
    /// `gpus` has the folder of each visible one, if sysfs shows that.
    pub(super) fn new(wanted: TransportKind, all: Vec<Port>, gpus: &[Option<PathBuf>], sysfs: &Path) -> Ports {
        let pick = |(ordinal, gpu): (usize, &Option<PathBuf>)| {
            (format!("cuda:{ordinal}"), Pick::new(sysfs, &all, gpu.as_deref()))
        };
        let mut picks = Vec::from_iter(gpus.iter().enumerate().map(pick));
        picks.extend(gpus.is_empty().then(|| ("a rank on the CPU".into(), Pick::new(sysfs, &all, None))));
        Ports { wanted, all, picks }
    }

    pub(super) fn working(&self) -> usize {
        self.all.iter().filter(|port| port.kinds.is_ok()).count()
    }

    /// The Mbit/s that fall to the GPU with this `ordinal`.
    pub(super) fn mbps(&self, ordinal: usize) -> Option<u32> {
        Some(self.picks.get(ordinal)?.1.as_ref()?.offer.mbps)
    }

    pub(super) fn judge(&self) -> Vec<Finding> {
        if self.wanted == TransportKind::Tcp {
            return vec![Check::Rdma.note("QUOIT_TRANSPORT rules it out, so data between hosts goes by TCP")];
        }
        let unfit = self.all.iter().filter_map(|port| Some((port, port.kinds.as_ref().err()?)));
        let groups = grouped(unfit, |(_, why)| (*why).clone());
        let faults = groups.iter().map(|(why, ports)| {
            let names = list(ports.iter().map(|(port, _)| port.to_string()).collect());
            (why, format!("{}{names} {why}", if ports.len() > 1 { "each of " } else { "" }), remedy(why, ports[0].0))
        });
        if self.working() > 0 {
            let faults = faults.filter(|(why, ..)| !matches!(why, Unfit::Excluded(_)));
            let notes = faults.map(|(_, fault, remedy)| Check::Rdma.note(fault).advise(remedy));
            return self.judge_picks().into_iter().chain(notes).collect();
        }
        let unusable = |status, cause: &str| match self.wanted {
            TransportKind::Ib => Check::Rdma.error(format_args!("{cause}, and QUOIT_TRANSPORT requires RDMA")),
            _ => Check::Rdma.finds(status, format_args!("{cause}, so data between hosts goes by TCP")),
        };
        let mut findings =
            Vec::from_iter(faults.map(|(_, fault, remedy)| unusable(Status::Warning, &fault).advise(remedy)));
        findings.extend(self.all.is_empty().then(|| unusable(Status::Note, "there is no InfiniBand or RoCE port")));
        findings
    }

    fn judge_picks(&self) -> Vec<Finding> {
        let picks = || self.picks.iter().filter_map(|(name, pick)| Some((name, pick.as_ref()?)));
        let mut findings = Vec::new();
        for ((kind, nearness, mbps), alike) in
            grouped(picks(), |(_, it)| (it.offer.kind, it.offer.nearness, it.offer.mbps))
        {
            let show = |(name, pick): &(&String, &Pick)| {
                format!("{name} takes {}", Vec::from_iter(pick.ports.iter().map(Port::to_string)).join(" + "))
            };
            let place = match nearness {
                Nearness::Switch => ", under its PCIe switch",
                Nearness::AcrossSockets => ", on another socket",
                _ => "",
            };
            let (takers, gbps) = (Vec::from_iter(alike.iter().map(show)).join(", "), f64::from(mbps) / 1e3);
            findings.push(Check::Rdma.ok(format_args!("{takers}: {kind}, with {gbps} Gbit/s for each{place}")));
        }
        // The library passes over a port that is slower than its neighbour, so that shows only in what a GPU is left with.
        if grouped(picks(), |(_, pick)| pick.offer.mbps).len() > 1 {
            let finding =
                Check::Rdma.warning("the GPUs' ports differ in rate, and ranks on the slower ones hold up the rest");
            findings.push(finding.advise("check their cables, or choose ports with QUOIT_IB_DEVICES"));
        }
        findings
    }
}

fn remedy(why: &Unfit, port: &Port) -> &'static str {
    match why {
        Unfit::Excluded(_) => "see `ibv_devices` for the names that QUOIT_IB_DEVICES or NCCL_IB_HCA may have",
        Unfit::Efa | Unfit::Unsupported => "expect only the speed of TCP from it",
        Unfit::Closed(_) if !cfg!(feature = "ib") => "build with `--features ib`",
        Unfit::Closed(_) => "install ibverbs-providers, and pass /dev/infiniband to a container",
        Unfit::Inactive(state) if state == "INIT" && !port.is_ethernet => "start a subnet manager, such as opensm",
        Unfit::Inactive(_) => "check the cables and the switch, or leave unused ports out with QUOIT_IB_DEVICES",
        Unfit::NoAddress(Some(_)) => "correct or unset QUOIT_IB_GID_INDEX and NCCL_IB_GID_INDEX",
        Unfit::NoAddress(None) => "give its network interface an IP address",
    }
}

#[cfg(test)]
mod tests {
    use quoit::tools::PortKind;

    use super::*;
    use crate::doctor::findings::assert_has;

    const SWITCHES: [&str; 2] = ["/devices/pci0000:00/0000:00:01.0", "/devices/pci0000:00/0000:00:02.0"];

    /// Each is under the switch with its own number, if there is one.
    fn ports(all: &[(u32, Result<PortKind, Unfit>)]) -> Vec<Port> {
        let port = |(index, (gbps, kind)): (usize, &(u32, Result<PortKind, Unfit>))| Port {
            device: format!("mlx5_{index}"),
            number: 1,
            path: SWITCHES.get(index).map(|switch| Path::new(switch).join("nic")),
            mbps: Some(1000 * gbps),
            is_ethernet: *kind == Ok(PortKind::RoceIpv4),
            kinds: kind.clone().map(|kind| [kind].into()),
        };
        all.iter().enumerate().map(port).collect()
    }

    fn judged(wanted: TransportKind, all: &[(u32, Result<PortKind, Unfit>)]) -> Vec<Finding> {
        let gpus = SWITCHES.map(|switch| Some(Path::new(switch).join("gpu")));
        Ports::new(wanted, ports(all), &gpus, Path::new("/nowhere")).judge()
    }

    #[test]
    fn each_gpu_is_shown_the_ports_that_a_rank_there_would_take() {
        let (roce, infiniband) = (Ok(PortKind::RoceIpv4), Ok(PortKind::InfiniBand));
        let healthy = judged(TransportKind::Auto, &[(400, roce.clone()), (400, roce.clone()), (100, infiniband)]);
        assert_has(&healthy, Status::Ok, "cuda:0 takes mlx5_0:1, cuda:1 takes mlx5_1:1: RoCE on IPv4, with 400 Gbit/s");
        assert_eq!(healthy.len(), 1);
        assert_has(
            &judged(TransportKind::Auto, &[(400, roce.clone()), (100, roce.clone())]),
            Status::Warning,
            "in rate",
        );
        let with_one_down = judged(TransportKind::Auto, &[(400, roce), (10, Err(Unfit::Inactive("DOWN".into())))]);
        assert_has(&with_one_down, Status::Note, "mlx5_1:1 is DOWN");
    }

    #[test]
    fn the_settings_decide_how_much_a_lack_of_ports_matters() {
        assert_has(&judged(TransportKind::Auto, &[]), Status::Note, "goes by TCP");
        for (why, words) in [
            (Unfit::Efa, "each of mlx5_0:1, mlx5_1:1 is EFA, which quoit does not support"),
            (Unfit::Excluded("mlx4".into()), "does not match `mlx4`"),
            (Unfit::Inactive("INIT".into()), "subnet manager"),
            (Unfit::Closed("it is locked".into()), "cannot be opened: it is locked"),
        ] {
            let all = [(100, Err(why.clone())), (100, Err(why))];
            assert_has(&judged(TransportKind::Auto, &all), Status::Warning, words);
            assert_has(&judged(TransportKind::Ib, &all), Status::Error, "requires RDMA");
        }
    }
}
