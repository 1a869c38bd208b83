// SPDX-License-Identifier: Apache-2.0
//! What a rank's data goes by, and what has happened to that.

use super::TransportFactory;
use crate::{NetworkStats, TransportKind};

/// Reads a transports's figures, and keeps none of its connections.
pub(crate) enum Gauge {
    Fixed(Option<TransportKind>),
    #[cfg(feature = "ib")]
    Verbs(std::sync::Arc<quoit_transport::verbs::PathStats>),
}

impl TransportFactory {
    pub(crate) fn gauge(&self) -> Gauge {
        match self {
            TransportFactory::Tcp(_) => Gauge::Fixed(Some(TransportKind::Tcp)),
            #[cfg(feature = "ib")]
            TransportFactory::Verbs { options, .. } => Gauge::Verbs(options.stats.clone()),
            TransportFactory::Custom(_) => Gauge::Fixed(None),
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
