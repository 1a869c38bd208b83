// SPDX-License-Identifier: Apache-2.0
//! How ports are addressed, and which two to join.

use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::sys::{PortState, QueuePair, Route};

/// Addresses of different kinds never reach each other. The better kinds come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v2 on IPv4.
    RoceIpv4,
    /// RoCE v2 on IPv6.
    RoceIpv6,
    /// The same, with an address that no router forwards.
    RoceLinkLocal,
}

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
    /// Those of a port, best first; on RoCE only the one at `gid_index`, if that is given. `subnets` has the host's
    /// IP addresses, with the lengths of their prefixes.
    pub(super) fn all_of(port: &PortState, gid_index: Option<u8>, subnets: &[(IpAddr, u8)]) -> Vec<Address> {
        let &PortState { lid, needs_global_route, mtu, .. } = port;
        let usable = port.gids.iter().filter(|gid| match gid_index {
            _ if !port.is_ethernet => gid.index == 0,
            Some(index) => gid.index == index,
            None => gid.is_roce_v2,
        });
        let mut addresses = Vec::from_iter(usable.map(|gid| {
            let ip = Ipv6Addr::from(gid.bytes).to_canonical();
            let prefix = subnets.iter().find(|(own, _)| *own == ip).map(|&(_, prefix)| prefix);
            let (kind, prefix) = match ip {
                _ if !port.is_ethernet => (Kind::InfiniBand, 64),
                IpAddr::V4(_) => (Kind::RoceIpv4, 96 + prefix.unwrap_or(32)),
                IpAddr::V6(ip) if ip.is_unicast_link_local() => (Kind::RoceLinkLocal, 64),
                IpAddr::V6(_) => (Kind::RoceIpv6, prefix.unwrap_or(128)),
            };
            Address { kind, gid: gid.bytes, gid_index: gid.index, prefix, lid, needs_global_route, mtu }
        }));
        addresses.sort_by_key(|address| address.kind);
        addresses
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
    use super::super::sys::Gid;
    use super::*;

    /// Each GID comes as RoCE v1, or as InfiniBand's, and then as RoCE v2.
    fn port(is_ethernet: bool, mtu: u32, gids: &[&str]) -> Vec<Address> {
        narrowed(None, is_ethernet, mtu, gids)
    }

    fn narrowed(gid_index: Option<u8>, is_ethernet: bool, mtu: u32, gids: &[&str]) -> Vec<Address> {
        let ips = Vec::from_iter(gids.iter().map(|gid| gid.parse::<Ipv6Addr>().unwrap()));
        let subnets = Vec::from_iter(ips.iter().map(|ip| (ip.to_canonical(), 24)));
        let gid = |(index, ip): (u8, &Ipv6Addr)| Gid { index, bytes: ip.octets(), is_roce_v2: index % 2 == 1 };
        let gids = (0..).zip(ips.iter().flat_map(|ip| [ip, ip])).map(gid).collect();
        Address::all_of(
            &PortState { is_active: true, is_ethernet, needs_global_route: false, lid: 7, mtu, gids },
            gid_index,
            &subnets,
        )
    }

    #[test]
    fn roce_v2_on_ipv4_comes_first_and_link_local_last() {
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
