// SPDX-License-Identifier: Apache-2.0
//! Which InfiniBand or RoCE ports a rank takes, and which kinds of them a job is to try. Nothing here opens a device.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use quoit_transport::ports::{Choice, Kind, Port, Unfit};
use serde::{Deserialize, Serialize};

use super::nics::{Nearness, Nic, Position, Share};

/// Each costs a registration of all memory that the network touches.
const MOST_PORTS: usize = 8;

/// What a rank would have, if the job used one kind of address.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// That kind.
    pub kind: Kind,
    /// That of its best port.
    pub nearness: Nearness,
    /// The rate of its ports in Mbit/s, divided among the GPUs that have the same.
    pub mbps: u32,
    /// The place of its best port among all of the machine's.
    nic: usize,
}

/// What a rank tells the others of its ports.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Whether its machine has any, in whatever state.
    pub(crate) has_ports: bool,
    /// At least one, or else why it has none.
    pub(crate) offers: Result<Vec<Offer>, String>,
}

/// A machine's ports, as one rank sees them.
pub(crate) struct Ports<'a> {
    pub(crate) all: &'a [Port],
    pub(crate) position: &'a Position<'a>,
}

impl Report {
    /// The place of the rank's best port among all of its machine's, if the job uses this `kind`.
    pub(crate) fn nic_for(&self, kind: Kind) -> usize {
        self.offers.iter().flatten().find(|offer| offer.kind == kind).map_or(0, |offer| offer.nic)
    }
}

impl Ports<'_> {
    pub(crate) fn report(&self) -> Report {
        let kinds = BTreeSet::from_iter(self.all.iter().flat_map(|port| &port.kinds).flatten().copied());
        let working = self.indices(|port| port.kinds.is_ok());
        // A port is slow or not beside those of all kinds.
        let nearness = self.position.nearness(&self.nics(&working));
        let offer = |kind| {
            let Share { order, mbps, .. } = self.share(kind)?;
            let place = working.iter().position(|&port| port == order[0])?;
            Some(Offer { kind, nearness: nearness[place], mbps, nic: order[0] })
        };
        let offers = Vec::from_iter(kinds.into_iter().filter_map(offer));
        Report {
            has_ports: !self.all.is_empty(),
            offers: if offers.is_empty() { Err(self.lack()) } else { Ok(offers) },
        }
    }

    /// The ports to use with a `kind` that it has offered. Those that are down are kept while there is room, as they may come up.
    pub(crate) fn choose(&self, kind: Kind, gid_index: Option<u8>) -> Choice {
        let (order, own) = self.share(kind).map(|share| (share.order, share.own)).unwrap_or_default();
        let is_ethernet = kind != Kind::InfiniBand;
        let down =
            self.indices(|port| port.is_ethernet == is_ethernet && matches!(port.kinds, Err(Unfit::Inactive(_))));
        // A port that is down has no rate, so it may be a slow one. Only under the GPU's switch is it sure to be meant for that.
        let is_near = |nearness| nearness == Nearness::Switch || !self.position.has_gpu();
        let nearness = self.position.nearness(&self.nics(&down));
        let down = down.into_iter().zip(nearness.into_iter().map(is_near));
        let mut ports =
            Vec::from_iter(order.into_iter().enumerate().map(|(place, port)| (port, place < own)).chain(down));
        // A GPU's own port goes before those that stand by, even while it is down.
        ports.sort_by_key(|&(_, is_near)| !is_near);
        let ports = ports.into_iter().take(MOST_PORTS);
        Choice { kind, gid_index, ports: ports.map(|(port, is_near)| (self.all[port].clone(), is_near)).collect() }
    }

    /// Among the ports that have a `kind` of address, with indices into all.
    fn share(&self, kind: Kind) -> Option<Share> {
        let able = self.indices(|port| port.kinds.as_ref().is_ok_and(|kinds| kinds.contains(&kind)));
        let share = self.position.share(&self.nics(&able))?;
        Some(Share { order: share.order.iter().map(|&place| able[place]).collect(), ..share })
    }

    fn indices(&self, is_wanted: impl Fn(&Port) -> bool) -> Vec<usize> {
        (0..self.all.len()).filter(|&port| is_wanted(&self.all[port])).collect()
    }

    fn nics(&self, ports: &[usize]) -> Vec<Nic<'_>> {
        ports.iter().map(|&port| Nic { path: self.all[port].path.as_deref(), mbps: self.all[port].mbps }).collect()
    }

    /// Names one port for each reason why some cannot be used.
    fn lack(&self) -> String {
        let mut groups: Vec<(&Port, &Unfit, usize)> = Vec::new();
        for (port, why) in self.all.iter().filter_map(|port| Some((port, port.kinds.as_ref().err()?))) {
            match groups.iter_mut().find(|(_, other, _)| *other == why) {
                Some((.., others)) => *others += 1,
                None => groups.push((port, why, 0)),
            }
        }
        let show = |&(port, why, others): &(&Port, &Unfit, usize)| match others {
            0 => format!("{port} {why}"),
            _ => format!("{port} {why} (and so for {others} more)"),
        };
        match Vec::from_iter(groups.iter().map(show)) {
            reasons if reasons.is_empty() => "it has no RDMA devices".into(),
            reasons => format!("it has no working RDMA port: {}", reasons.join("; ")),
        }
    }
}

/// The kinds of address that all ranks have, best first, or why there is none. It calls a rank by its `name`.
///
/// The best is the nearest to the ranks on the whole, and then the one that leaves the slowest of them the most.
pub(crate) fn kinds_to_try(reports: &[&Report], name: impl Fn(usize) -> usize) -> Result<Vec<Kind>, String> {
    let mut merits: Vec<(usize, Reverse<u32>, Kind)> = Vec::new();
    for (rank, report) in reports.iter().enumerate() {
        let offers = report
            .offers
            .as_ref()
            .map_err(|why| format!("rank {} cannot use InfiniBand or RoCE: {why}", name(rank)))?;
        if rank == 0 {
            merits = offers.iter().map(|offer| (0, Reverse(u32::MAX), offer.kind)).collect();
        }
        merits.retain_mut(|(distance, Reverse(mbps), kind)| {
            let offer = offers.iter().find(|offer| offer.kind == *kind);
            offer
                .map(|offer| (*distance, *mbps) = (*distance + offer.nearness as usize, offer.mbps.min(*mbps)))
                .is_some()
        });
        if merits.is_empty() {
            return Err(format!("rank {} has other kinds of RDMA port than the ranks before it", name(rank)));
        }
    }
    merits.sort();
    Ok(merits.into_iter().map(|(.., kind)| kind).collect())
}

#[test]
fn all_ranks_need_a_kind_of_address_in_common() {
    use Kind::*;
    let offer = |kind| Offer { kind, nearness: Nearness::Socket, mbps: 1, nic: 0 };
    let check = |kinds: [[Kind; 2]; 3]| {
        let reports = kinds.map(|kinds| Report { has_ports: true, offers: Ok(kinds.map(offer).into()) });
        kinds_to_try(&reports.each_ref(), |rank| 10 + rank)
    };
    assert_eq!(check([[RoceIpv4, InfiniBand]; 3]), Ok(vec![InfiniBand, RoceIpv4]));
    assert_eq!(check([[RoceIpv4, RoceIpv6], [InfiniBand, RoceIpv4], [RoceIpv4, RoceIpv6]]), Ok(vec![RoceIpv4]));
    let error = check([[RoceIpv4, RoceIpv6], [InfiniBand, RoceIpv4], [InfiniBand, RoceIpv6]]).unwrap_err();
    assert!(error.starts_with("rank 12 has other kinds"), "{error}");
}
