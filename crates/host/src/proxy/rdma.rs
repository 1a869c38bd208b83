// SPDX-License-Identifier: Apache-2.0
//! Whether a job goes by InfiniBand or RoCE. Builds without the `ib` feature take part in the decision too.

use crate::base::config::Settings;
use crate::device::Backend;
use crate::{Error, Result, TransportKind};

/// What a rank tells the others of its ports, or else why it has none.
pub(crate) type Report = Result<Offer, String>;

mod offer {
    use serde::{Deserialize, Serialize};

    #[derive(Debug, Serialize, Deserialize)]
    pub(crate) struct Offer {
        /// A bit for each kind of address that it has.
        pub(super) kinds: u8,
        /// Which of its host's ports is nearest.
        pub(crate) nic: usize,
    }
}

use offer::Offer;
pub(crate) use ports::Ports;

/// Looks for the ports of the rank at `index` of its machine, unless the settings rule them out.
pub(crate) fn discover(backend: &dyn Backend, index: usize, settings: &Settings) -> Result<(Option<Ports>, Report)> {
    if !is_wanted(settings) {
        return Ok((None, Err(String::new())));
    }
    Ok(match ports::discover(&settings.ib_ports()?, settings.ib_gid_index, backend, index) {
        Ok((ports, offer)) => (Some(ports), Ok(offer)),
        Err(reason) => (None, Err(reason)),
    })
}

fn is_wanted(settings: &Settings) -> bool {
    settings.transport.is_none() && settings.transport_kind != TransportKind::Tcp
}

/// Why the ranks that made these reports cannot use their ports, if they cannot.
pub(crate) fn obstacle<'a>(reports: impl Iterator<Item = &'a Report>) -> Option<String> {
    let mut common = u8::MAX;
    reports.enumerate().find_map(|(rank, report)| match report {
        Err(reason) => Some(format!("rank {rank} cannot use InfiniBand or RoCE: {reason}")),
        Ok(offer) => {
            common &= offer.kinds;
            (common == 0).then(|| format!("rank {rank} has other kinds of RDMA port than the ranks before it"))
        }
    })
}

/// For a job that spans hosts, and that has met with an `obstacle`.
pub(crate) fn do_without(obstacle: &str, rank: usize, settings: &Settings) -> Result<()> {
    match settings.transport_kind {
        _ if !is_wanted(settings) => {}
        TransportKind::Ib => return Err(Error::system(format_args!("QUOIT_TRANSPORT is `ib`, but {obstacle}"))),
        _ if cfg!(feature = "ib") && rank == 0 => tracing::warn!("data goes by TCP, as {obstacle}"),
        _ => tracing::debug!(rank, "data goes by TCP, as {obstacle}"),
    }
    Ok(())
}

#[cfg(feature = "ib")]
mod ports {
    use quoit_transport::data::PortFilter;
    pub(crate) use quoit_transport::verbs::Ports;

    use super::{Backend, Offer};

    pub(super) fn discover(
        filter: &PortFilter,
        gid_index: Option<u8>,
        backend: &dyn Backend,
        index: usize,
    ) -> Result<(Ports, Offer), String> {
        let ports = Ports::discover(filter, gid_index, backend.pci_path().as_deref(), index)
            .map_err(|error| error.to_string())?;
        let offer =
            Offer { kinds: ports.kinds().iter().fold(0, |bits, &kind| bits | 1 << kind as u8), nic: ports.nearest() };
        Ok((ports, offer))
    }
}

#[cfg(not(feature = "ib"))]
mod ports {
    use quoit_transport::data::PortFilter;

    use super::{Backend, Offer};

    pub(crate) enum Ports {}

    pub(super) fn discover(_: &PortFilter, _: Option<u8>, _: &dyn Backend, _: usize) -> Result<(Ports, Offer), String> {
        Err("it was built without quoit's `ib` feature".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_ranks_need_a_kind_of_address_in_common() {
        let check = |kinds: [u8; 3]| obstacle(kinds.map(|kinds| Ok(Offer { kinds, nic: 0 })).iter());
        assert_eq!(check([0b110, 0b010, 0b011]), None);
        assert!(check([0b110, 0b011, 0b101]).unwrap().starts_with("rank 2 has other kinds"));
    }
}
