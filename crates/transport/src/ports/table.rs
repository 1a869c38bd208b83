// SPDX-License-Identifier: Apache-2.0
//! What a device says of one of its ports.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// Addresses of different kinds never reach each other. On equally good ports, the earlier kinds are tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

/// A port's attributes and its GID table.
#[derive(Clone, Debug, Default)]
pub struct PortState {
    /// Whether it can carry data.
    pub is_active: bool,
    /// If so it is RoCE, and otherwise InfiniBand.
    pub is_ethernet: bool,
    /// Whether packets need a global route even within the subnet.
    pub needs_global_route: bool,
    /// Its address within an InfiniBand subnet.
    pub lid: u16,
    /// As the library counts: 1 for 256 bytes, up to 5 for 4096.
    pub mtu: u32,
    /// The entries that are in use.
    pub gids: Vec<Gid>,
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug)]
pub struct Gid {
    /// Its place there.
    pub index: u8,
    /// On RoCE, an IP address in IPv6's form.
    pub bytes: [u8; 16],
    /// If not, it is of InfiniBand or of RoCE v1.
    pub is_roce_v2: bool,
}

impl PortState {
    /// The GIDs that may be used, with their kinds. On RoCE that is only the one at `gid_index`, if that is given.
    pub(crate) fn usable(&self, gid_index: Option<u8>) -> impl Iterator<Item = (Kind, &Gid)> {
        let usable = self.gids.iter().filter(move |gid| match gid_index {
            _ if !self.is_ethernet => gid.index == 0,
            Some(index) => gid.index == index,
            None => gid.is_roce_v2,
        });
        usable.map(|gid| match gid.ip() {
            _ if !self.is_ethernet => (Kind::InfiniBand, gid),
            IpAddr::V4(_) => (Kind::RoceIpv4, gid),
            IpAddr::V6(ip) if ip.is_unicast_link_local() => (Kind::RoceLinkLocal, gid),
            IpAddr::V6(_) => (Kind::RoceIpv6, gid),
        })
    }
}

impl Gid {
    pub(crate) fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.bytes).to_canonical()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Kind::InfiniBand => "InfiniBand",
            Kind::RoceIpv4 => "RoCE on IPv4",
            Kind::RoceIpv6 => "RoCE on IPv6",
            Kind::RoceLinkLocal => "RoCE on link-local IPv6",
        })
    }
}
