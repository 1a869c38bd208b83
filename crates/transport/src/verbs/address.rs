// SPDX-License-Identifier: Apache-2.0
//! How ports are addressed, and which two to join.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::sys::{QueuePair, Route};
use crate::ports::{Kind, PortState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) kind: Kind,
    gid: [u8; 16],
    gid_index: u8,
    /// How many of the GID's bits name its subnet.
    prefix: u8,
    lid: u16,
    needs_global_route: bool,
    mtu: u32,
}

/// One end of a path, as the other must know it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Endpoint {
    pub(super) port: String,
    pub(super) address: Address,
    number: u32,
    first_packet: u32,
}

impl Address {
    /// Those of a port that are of one `kind`, best first. `subnets` has the IP addresses of this network namespace, with the
    /// lengths of their prefixes.
    pub(super) fn all_of(
        port: &PortState,
        kind: Kind,
        gid_index: Option<u8>,
        subnets: &[(IpAddr, u8)],
    ) -> Vec<Address> {
        let &PortState { lid, needs_global_route, mtu, .. } = port;
        let prefix_of = |ip| subnets.iter().find(|(own, _)| *own == ip).map(|&(_, prefix)| prefix);
        let mut gids = Vec::from_iter(port.usable(gid_index).filter(|(its, _)| *its == kind).map(|(_, gid)| gid));
        // Containers share a port's table, and only the addresses of their own interfaces work.
        gids.sort_by_key(|gid| prefix_of(gid.ip()).is_none());
        Vec::from_iter(gids.into_iter().map(|gid| {
            let prefix = match kind {
                Kind::InfiniBand | Kind::RoceLinkLocal => 64,
                Kind::RoceIpv4 => 96 + prefix_of(gid.ip()).unwrap_or(32),
                Kind::RoceIpv6 => prefix_of(gid.ip()).unwrap_or(128),
            };
            Address { kind, gid: gid.bytes, gid_index: gid.index, prefix, lid, needs_global_route, mtu }
        }))
    }

    fn shares_subnet_with(&self, other: &Address) -> bool {
        let common = (u128::from_be_bytes(self.gid) ^ u128::from_be_bytes(other.gid)).leading_zeros();
        self.kind == other.kind && common >= self.prefix.into()
    }

    pub(super) fn route_to(&self, other: &Endpoint) -> Route {
        let Endpoint { address: theirs, number, first_packet, .. } = *other;
        let is_local = self.kind == Kind::InfiniBand
            && self.shares_subnet_with(&theirs)
            && !(self.needs_global_route || theirs.needs_global_route);
        let global = (!is_local).then_some((self.gid_index, theirs.gid));
        Route { number, first_packet, lid: theirs.lid, global, mtu: self.mtu.min(theirs.mtu) }
    }

    /// Which of `ports`, each given by its addresses, might reach this address, and from which of their own. If any
    /// is in its subnet then only those are, since rails often do not reach each other.
    pub(super) fn partners<'a>(&self, ports: impl Iterator<Item = &'a [Address]>) -> Vec<(usize, Address)> {
        let best = |addresses: &[Address]| {
            let alike = addresses.iter().filter(|own| own.kind == self.kind);
            alike.min_by_key(|own| !own.shares_subnet_with(self)).copied()
        };
        let mut partners = Vec::from_iter(ports.enumerate().filter_map(|(index, own)| Some((index, best(own)?))));
        if partners.iter().any(|(_, own)| own.shares_subnet_with(self)) {
            partners.retain(|(_, own)| own.shares_subnet_with(self));
        }
        partners
    }
}

impl Endpoint {
    pub(super) fn new(port: &str, address: Address, pair: &QueuePair) -> Endpoint {
        Endpoint { port: port.into(), address, number: pair.number, first_packet: pair.first_packet }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;
    use crate::ports::Gid;

    /// Each GID comes as RoCE v1, or as InfiniBand's, and then as RoCE v2.
    fn state(is_ethernet: bool, mtu: u32, gids: &[&str]) -> PortState {
        let ips = gids.iter().map(|gid| gid.parse::<Ipv6Addr>().unwrap());
        let gid = |(index, ip): (u8, Ipv6Addr)| Gid { index, bytes: ip.octets(), is_roce_v2: index % 2 == 1 };
        let gids = (0..).zip(ips.flat_map(|ip| [ip, ip])).map(gid).collect();
        PortState { is_active: true, is_ethernet, needs_global_route: false, lid: 7, mtu, gids }
    }

    /// Its addresses of all kinds, each of which is the namespace's own.
    fn port(is_ethernet: bool, mtu: u32, gids: &[&str]) -> Vec<Address> {
        narrowed(None, is_ethernet, mtu, gids)
    }

    fn narrowed(gid_index: Option<u8>, is_ethernet: bool, mtu: u32, gids: &[&str]) -> Vec<Address> {
        let state = state(is_ethernet, mtu, gids);
        let subnets = Vec::from_iter(state.gids.iter().map(|gid| (gid.ip(), 24)));
        let kinds = [Kind::InfiniBand, Kind::RoceIpv4, Kind::RoceIpv6, Kind::RoceLinkLocal];
        kinds.into_iter().flat_map(|kind| Address::all_of(&state, kind, gid_index, &subnets)).collect()
    }

    #[test]
    fn a_pod_takes_its_own_address_before_those_of_its_host_and_its_neighbours() {
        let state = state(true, 5, &["fe80::1", "::ffff:10.0.0.1", "::ffff:10.0.0.7", "::ffff:10.0.0.8"]);
        let addresses = Address::all_of(&state, Kind::RoceIpv4, None, &[([10, 0, 0, 8].into(), 24)]);
        assert_eq!(Vec::from_iter(addresses.iter().map(|address| address.gid_index)), [7, 3, 5]);
        for sender in ["::ffff:10.0.0.9", "::ffff:10.9.9.9"] {
            assert_eq!(port(true, 5, &[sender])[0].partners([&addresses[..]].into_iter()), [(0, addresses[0])]);
        }
    }

    #[test]
    fn each_kind_has_its_address_of_roce_v2() {
        let addresses = port(true, 5, &["fe80::1", "fd00::1", "::ffff:10.0.0.1"]);
        let found = Vec::from_iter(addresses.iter().map(|address| (address.kind, address.gid_index)));
        assert_eq!(found, [(Kind::RoceIpv4, 5), (Kind::RoceIpv6, 3), (Kind::RoceLinkLocal, 1)]);
    }

    #[test]
    fn an_index_chooses_among_roce_addresses_and_leaves_infiniband_alone() {
        for (index, is_ethernet, expected) in [(3, true, &[3][..]), (0, true, &[0]), (9, true, &[]), (3, false, &[0])] {
            let addresses = narrowed(Some(index), is_ethernet, 5, &["fe80::1", "fd00::1", "::ffff:10.0.0.1"]);
            assert_eq!(Vec::from_iter(addresses.iter().map(|address| address.gid_index)), expected);
        }
    }

    #[test]
    fn a_route_has_the_smaller_mtu_and_is_global_unless_within_an_infiniband_subnet() {
        for (is_ethernet, other, is_global) in
            [(false, "fe80::2", false), (false, "fe81::2", true), (true, "fe80::2", true)]
        {
            let (own, address) = (port(is_ethernet, 5, &["fe80::1"])[0], port(is_ethernet, 3, &[other])[0]);
            let route = own.route_to(&Endpoint { port: String::new(), address, number: 1, first_packet: 2 });
            assert_eq!((route.global.is_some(), route.mtu), (is_global, 3));
        }
    }

    #[test]
    fn ports_in_the_same_subnet_are_the_only_partners_if_there_are_any() {
        let ports = ["::ffff:10.0.0.2", "::ffff:10.0.1.2", "fd00::2"].map(|gid| port(true, 5, &[gid]));
        for (gid, expected) in
            [("::ffff:10.0.1.1", &[1][..]), ("::ffff:10.0.9.1", &[0, 1]), ("fd00::1", &[2]), ("fe80::1", &[])]
        {
            let partners = port(true, 5, &[gid])[0].partners(ports.iter().map(Vec::as_slice));
            assert_eq!(Vec::from_iter(partners.iter().map(|&(index, _)| index)), expected);
        }
    }
}
