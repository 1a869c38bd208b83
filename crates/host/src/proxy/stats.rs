// SPDX-License-Identifier: Apache-2.0
//! What a rank's data goes by, and what has happened to that.

use super::Fabric;
use crate::{Communicator, TransportKind};

/// One rank's view of the network, from [`Communicator::network_stats`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkStats {
    transport: Option<TransportKind>,
    failovers: u64,
    recoveries: u64,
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

impl Communicator {
    /// Reports what carries this rank's data to other hosts. It is local, and never waits.
    pub fn network_stats(&self) -> NetworkStats {
        if self.is_inherited() {
            return NetworkStats::default();
        }
        self.job.health.recorder(self.rank()).network()
    }
}

/// Reads a fabric's figures, and keeps none of its connections.
pub(crate) enum Gauge {
    Fixed(Option<TransportKind>),
    #[cfg(feature = "ib")]
    Verbs(std::sync::Arc<quoit_transport::verbs::PathStats>),
}

impl Fabric {
    pub(crate) fn gauge(&self) -> Gauge {
        match self {
            Fabric::Tcp(_) => Gauge::Fixed(Some(TransportKind::Tcp)),
            #[cfg(feature = "ib")]
            Fabric::Verbs { options, .. } => Gauge::Verbs(options.stats.clone()),
            Fabric::Custom(_) => Gauge::Fixed(None),
        }
    }
}

impl Gauge {
    pub(crate) fn read(&self) -> NetworkStats {
        match self {
            &Gauge::Fixed(transport) => NetworkStats { transport, ..NetworkStats::default() },
            #[cfg(feature = "ib")]
            Gauge::Verbs(stats) => {
                let (failovers, recoveries) = stats.counts();
                NetworkStats { transport: Some(TransportKind::Ib), failovers, recoveries }
            }
        }
    }
}
