// SPDX-License-Identifier: Apache-2.0
//! Whether two ranks of a machine are to address each other's device memory, as far as the settings decide that.

use std::path::Path;

use crate::PeerAccess;
use crate::base::config::Settings;
use crate::base::topology::{Distance, Link, PciPlace};
use crate::device::{Backend, GpuId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Allowed,
    /// Windows use it, and the built-in calls do better through host memory.
    Slow,
    Forbidden,
}

/// A rank, as its neighbours must know it in order to judge.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) rank: usize,
    pub(super) gpu: Option<GpuId>,
    pub(super) pci: PciPlace,
}

pub(super) fn pci_place(backend: &dyn Backend) -> PciPlace {
    backend.pci_path().map(|path| PciPlace::read(Path::new("/sys"), &path)).unwrap_or_default()
}

/// `backend` is that of the rank at `own`.
pub(super) fn judge(backend: &dyn Backend, own: Position, peer: Position, settings: &Settings) -> Verdict {
    if own.rank == peer.rank {
        return Verdict::Allowed;
    }
    let distance = match settings.hooks.ranks_on_socket() {
        Some(ranks) => {
            let place = |rank: usize| PciPlace { root_port: Some(rank as u64), socket: Some((rank / ranks) as u32) };
            place(own.rank).distance_to(place(peer.rank))
        }
        None if backend.link_to(peer.gpu) == Link::Pcie => own.pci.distance_to(peer.pci),
        None => Distance::Nvlink,
    };
    verdict(distance, || backend.knows_link_to(peer.gpu), settings)
}

/// `is_known` tells whether the link is sure to be what the `distance` has assumed.
pub(super) fn verdict(distance: Distance, is_known: impl FnOnce() -> bool, settings: &Settings) -> Verdict {
    match settings.peer_access {
        access if Some(distance) > access.farthest() => Verdict::Forbidden,
        // NVSwitch joins GPUs of different sockets, and without NVML it can be taken for PCIe.
        PeerAccess::Auto if distance == Distance::AcrossSockets && is_known() => Verdict::Slow,
        _ => Verdict::Allowed,
    }
}
