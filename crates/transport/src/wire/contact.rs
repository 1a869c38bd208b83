// SPDX-License-Identifier: Apache-2.0
//! Where a rank or a bootstrap root listens.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

/// The most addresses that a rank offers.
pub(crate) const MAX_ADDRESSES: usize = 16;

/// Where somebody listens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListenAddress {
    pub(crate) port: u16,
    /// Best first.
    pub(crate) addresses: Vec<IpAddr>,
}

/// How to reach a rank. Its process has one listener for all the meshes that use the same interfaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub(crate) listen: ListenAddress,
    /// A random name of that listener, by which a connection to it can be recognised.
    pub(crate) listener: u64,
    /// A random name of the rank within its process, to which a hello is addressed.
    pub(crate) endpoint: u32,
}

impl ListenAddress {
    /// Keeps as many of `addresses` as a rank may offer.
    pub(crate) fn new(port: u16, mut addresses: Vec<IpAddr>) -> ListenAddress {
        addresses.truncate(MAX_ADDRESSES);
        ListenAddress { port, addresses }
    }

    /// Puts first an address that has been seen to work, if that is among these or may have been cut off.
    pub(crate) fn promote(&mut self, address: IpAddr) {
        if self.addresses.len() == MAX_ADDRESSES && !self.addresses.contains(&address) && !address.is_loopback() {
            self.addresses[MAX_ADDRESSES - 1] = address;
        }
        self.addresses.sort_by_key(|&other| other != address);
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.port != 0 && (1..=MAX_ADDRESSES).contains(&self.addresses.len())
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.addresses.iter().all(IpAddr::is_loopback)
    }

    /// The places to dial, beginning with `first`.
    pub(crate) fn candidates(&self, first: Option<IpAddr>) -> Vec<SocketAddr> {
        let others = self.addresses.iter().copied().filter(|&address| Some(address) != first);
        first.into_iter().chain(others).map(|address| SocketAddr::new(address, self.port)).collect()
    }
}
