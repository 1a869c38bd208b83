// SPDX-License-Identifier: Apache-2.0
//! Tells the user if a machine's GPUs have NVLink, or may have, and do not get the good of it.

use crate::base::config::Settings;
use crate::base::control_plane::ControlPlane;
use crate::base::stderr::{SlowPath, notice_slow_path};
use crate::device::{Backend, GpuId};
use crate::{Error, PeerAccess};

/// For a machine with these `gpus`, whose data goes through host memory or else by the network. `missing` is a peer that this
/// rank cannot write to, and why it could not map its memory, if it could not. With none, peer access is only too slow.
pub(super) fn notice_unused_nvlink(
    control_plane: &ControlPlane,
    backend: &dyn Backend,
    gpus: impl Iterator<Item = Option<GpuId>>,
    (is_through_host, missing): (bool, Option<(usize, Option<&Error>)>),
    settings: &Settings,
) {
    let has_nvlink = || settings.hooks.has_nvlink() || gpus.flatten().any(|gpu| backend.has_nvlink_to(gpu));
    if settings.peer_access == PeerAccess::Off || !has_nvlink() {
        return;
    }
    let rank = control_plane.name(control_plane.mesh.rank());
    let reason = match missing.map(|(peer, error)| (control_plane.name(peer), error)) {
        Some((peer, Some(error))) => format!("it cannot map the memory of rank {peer}: {error}"),
        Some((peer, None)) => format!("its write to rank {peer} did not arrive"),
        None => "only PCIe between two sockets joins it to some of them".into(),
    };
    let way = if is_through_host { "through host memory" } else { "by the network" };
    let text = format_args!("rank {rank} has NVLink, but data between the GPUs of its machine goes {way}, as {reason}");
    notice_slow_path(SlowPath::WithoutNvlink, text);
}

/// For the first rank of a host, with each of its `peers` there and that one's GPU. A link that nothing tells of is planned as
/// PCIe, which gets a third of NVLink's blocks and no LL128.
pub(super) fn notice_unknown_link(
    control_plane: &ControlPlane,
    backend: &dyn Backend,
    mut peers: impl Iterator<Item = (usize, Option<GpuId>)>,
    settings: &Settings,
) {
    if let Some((peer, _)) = peers.find(|&(_, gpu)| settings.hooks.unknown_links() || !backend.knows_link_to(gpu)) {
        let [rank, peer] = [control_plane.mesh.rank(), peer].map(|rank| control_plane.name(rank));
        let text = format_args!(
            "rank {rank} cannot tell whether NVLink joins it to rank {peer}, so calls are tuned for PCIe; \
             let its process load libnvidia-ml.so.1, or see both GPUs"
        );
        notice_slow_path(SlowPath::UnknownLink, text);
    }
}
