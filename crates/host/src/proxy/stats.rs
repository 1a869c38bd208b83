// SPDX-License-Identifier: Apache-2.0
//! What a rank's data goes by, and what has happened to that.

use super::TransportFactory;
use crate::{NetworkStats, TransportKind};

/// Reads the transports' figures, and keeps none of their connections.
pub(crate) enum StatsReader {
    Fixed(Option<TransportKind>),
    #[cfg(feature = "ib")]
    Verbs(std::sync::Arc<quoit_transport::verbs::PathStats>),
}

impl TransportFactory {
    pub(crate) fn stats_reader(&self) -> StatsReader {
        match self {
            TransportFactory::Tcp(..) => StatsReader::Fixed(Some(TransportKind::Tcp)),
            #[cfg(feature = "ib")]
            TransportFactory::Verbs { options, .. } => StatsReader::Verbs(options.stats.clone()),
            TransportFactory::Custom(_) => StatsReader::Fixed(None),
        }
    }
}

impl StatsReader {
    pub(crate) fn read(&self) -> NetworkStats {
        match self {
            &StatsReader::Fixed(transport) => NetworkStats { transport, ..NetworkStats::default() },
            #[cfg(feature = "ib")]
            StatsReader::Verbs(stats) => {
                let (failovers, recoveries) = stats.counts();
                NetworkStats { transport: Some(TransportKind::Ib), failovers, recoveries }
            }
        }
    }
}
