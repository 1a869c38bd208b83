// SPDX-License-Identifier: Apache-2.0
//! What a rank's data goes by, and what has happened to that.

use crate::TransportKind;

/// One rank's view of the network, from [`Communicator::network_stats`](crate::Communicator::network_stats).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkStats {
    pub(crate) transport: Option<TransportKind>,
    pub(crate) failovers: u64,
    pub(crate) recoveries: u64,
}

impl NetworkStats {
    /// `Ib` or `Tcp`. None on one host, or with a [transport](crate::transport) of the caller's.
    pub fn transport(&self) -> Option<TransportKind> {
        self.transport
    }

    /// How often a path that this rank sends on has failed. A port has a path to each peer, for calls and for channels.
    pub fn failovers(&self) -> u64 {
        self.failovers
    }

    /// How often such a path has come back.
    pub fn recoveries(&self) -> u64 {
        self.recoveries
    }
}
