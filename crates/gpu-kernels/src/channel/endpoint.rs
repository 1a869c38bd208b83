// SPDX-License-Identifier: Apache-2.0
//! Names this rank's end of the traffic that goes one way between it and a peer.

use crate::abi::Network;

#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) peer: u32,
    pub(crate) receives: bool,
}

impl Endpoint {
    /// Sends come before receives.
    #[inline(always)]
    pub(crate) fn at(index: u32, ranks: u32) -> Endpoint {
        Endpoint { peer: if index < ranks { index } else { index - ranks }, receives: index >= ranks }
    }

    #[inline(always)]
    pub(crate) fn index(self, ranks: u32) -> u32 {
        self.peer + if self.receives { ranks } else { 0 }
    }

    /// The receiver and the sender, if this is an end of `rank`.
    #[inline(always)]
    pub(super) fn ranks(self, rank: u32) -> (u32, u32) {
        if self.receives {
            (rank, self.peer)
        } else {
            (self.peer, rank)
        }
    }
}

/// The same for one [stripe](crate::abi::Stripes) of the traffic with a remote rank.
#[derive(Clone, Copy)]
pub(crate) struct RemoteEnd {
    pub(crate) peer: u32,
    pub(crate) receives: bool,
    pub(crate) stripe: u32,
}

impl RemoteEnd {
    #[inline(always)]
    pub(crate) fn new(Endpoint { peer, receives }: Endpoint, stripe: u32) -> RemoteEnd {
        RemoteEnd { peer, receives, stripe }
    }

    /// The number of its [pair](crate::abi::ProxyRegion) on this rank.
    #[inline(always)]
    pub(super) fn pair(self, network: &Network) -> u32 {
        self.stripe * network.table.ranks + self.peer
    }

    /// The same on its peer.
    #[inline(always)]
    pub(super) fn peers_pair(self, network: &Network) -> u32 {
        RemoteEnd { peer: network.rank, ..self }.pair(network)
    }
}
