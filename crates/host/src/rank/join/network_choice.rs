// SPDX-License-Identifier: Apache-2.0
//! The ranks of a job that spans hosts agree on what carries its data, and each takes its NICs.

use std::net::IpAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::base::stderr::{SlowPath, notice_slow_path};
use crate::base::topology::{Ports, Position, Report, Topology, kinds_to_try};
use crate::device::Backend;
use crate::proxy::{NetworkChoice, rdma, tcp_interface};
use crate::{Error, Result, TransportKind};

/// What a rank has found out about its machine's network.
#[derive(Debug, Serialize, Deserialize)]
struct NetworkSurvey {
    /// The place of the interface that it would receive on by TCP, and an address there.
    interface: Option<(usize, IpAddr)>,
    rdma: Report,
}

/// Collective. It also tells `topology` each rank's NIC. Ports are tried out between the `groups` of ranks, and `index` is this
/// rank's place on its machine.
pub(super) fn choose(
    control_plane: &ControlPlane,
    backend: &dyn Backend,
    topology: &mut Topology,
    (groups, index): (&[Vec<usize>], usize),
    settings: &Settings,
) -> Result<NetworkChoice> {
    let rank = control_plane.mesh.rank();
    let position = Position::read(Path::new("/sys"), backend.pci_path().as_deref(), index);
    let (all, devices) = rdma::list(settings)?;
    let ports = Ports { all: &all, position: &position };
    let interface = tcp_interface(&position, settings)?.and_then(|(nic, it)| Some((nic, *it.addresses.first()?)));
    let surveys = control_plane.all_gather(&NetworkSurvey { interface, rdma: ports.report() })?;
    let reports = Vec::from_iter(surveys.iter().map(|survey| &survey.rdma));
    // Where the built-in calls stay within a machine, only proxy channels need the network, and few jobs have those.
    let carries_calls = topology.hosts.len() > 1;
    let is_required = carries_calls && settings.transport_kind == TransportKind::Ib && rdma::is_allowed(settings);

    let (kinds, mut obstacles) = match kinds_to_try(&reports, |rank| control_plane.name(rank)) {
        Ok(kinds) => (kinds, Vec::new()),
        Err(obstacle) => (Vec::new(), vec![obstacle]),
    };
    for (tried, &kind) in kinds.iter().enumerate() {
        let choice = ports.choose(kind, settings.ib_gid_index);
        let near =
            Vec::from_iter(choice.ports.iter().filter(|(_, is_near)| *is_near).map(|(port, _)| port.to_string()));
        tracing::debug!(rank, "trying {kind} on {}", near.join(", "));
        match rdma::try_out(
            control_plane,
            groups,
            (choice, &devices),
            is_required && tried + 1 == kinds.len(),
            settings,
        )? {
            Ok(options) => {
                if let Some(obstacle) = obstacles.first().filter(|_| rank == 0 && carries_calls) {
                    notice_slow_path(
                        SlowPath::OtherPorts,
                        format_args!("data between hosts goes by {kind}, as {obstacle}"),
                    );
                }
                topology.set_nics(|rank| reports[rank].nic_for(kind));
                return Ok(NetworkChoice::Rdma(options));
            }
            Err(obstacle) => obstacles.push(obstacle),
        }
    }

    let obstacle = obstacles.first().map_or("", String::as_str);
    if is_required {
        return Err(Error::system(format_args!("QUOIT_TRANSPORT is `ib`, but {obstacle}")));
    }
    let has_ports = reports.iter().any(|report| report.has_ports);
    match why_tcp(obstacle, has_ports, settings).filter(|_| rank == 0 && carries_calls) {
        Some(reason) => notice_slow_path(SlowPath::Tcp, format_args!("data between hosts goes by TCP, as {reason}")),
        None if rdma::is_allowed(settings) => tracing::debug!(rank, "data goes by TCP, as {obstacle}"),
        None => {}
    }
    topology.set_nics(|rank| surveys[rank].interface.map_or(0, |(nic, _)| nic));
    Ok(NetworkChoice::Tcp(surveys.iter().map(|survey| survey.interface.map(|(_, address)| address)).collect()))
}

/// None if TCP is what the user must expect.
fn why_tcp(obstacle: &str, has_ports: bool, settings: &Settings) -> Option<String> {
    let plugin =
        settings.wanted_plugin.as_ref().map(|it| format!("quoit loads no network plugin, which {it} asks for"));
    let expects_rdma = has_ports || settings.ib_devices.is_some() || plugin.is_some();
    let reasons = Vec::from_iter(plugin.as_deref().into_iter().chain(rdma::is_allowed(settings).then_some(obstacle)));
    (expects_rdma && settings.transport.is_none() && !reasons.is_empty()).then(|| reasons.join(", and "))
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<NetworkSurvey>("network survey");
}
