// SPDX-License-Identifier: Apache-2.0
//! What the ends of a transport's connections share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::connector::Connector;
use super::devices::Devices;
use super::memory::Memory;
use super::nics::Nics;
use super::path_stats::PathStats;
use super::sys::Fabric;
use crate::base::event_loop;
use crate::ports::Choice;

/// What all of a rank's transports are opened with.
#[derive(Clone)]
pub struct Options {
    /// For the log.
    pub rank: usize,
    /// The ports to use.
    pub choice: Choice,
    /// They stay open, also between one transport and the next.
    pub devices: Devices,
    /// What its queue pairs are set to.
    pub fabric: Fabric,
    /// How many paths lead from each port to a peer. All ports together have at most 256.
    pub queue_pairs: usize,
    /// For how long all paths to a peer may keep failing. With none, the first failure of a path is an error.
    pub outage_timeout: Option<Duration>,
    /// What they share.
    pub stats: Arc<PathStats>,
}

/// An end of the connection with a peer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Outbound(usize),
    Inbound(usize),
}

impl Owner {
    pub(super) fn peer(self) -> usize {
        let (Owner::Outbound(peer) | Owner::Inbound(peer)) = self;
        peer
    }
}

/// What all ends share.
pub(super) struct Common {
    pub(super) rank: usize,
    pub(super) nics: Nics,
    pub(super) connector: Connector,
    pub(super) memory: Memory,
    pub(super) queue_pairs: usize,
    /// The end and the path of each queue pair, by its name.
    pub(super) owners: BTreeMap<u32, (Owner, usize)>,
    /// The peers and paths whose incoming queue pairs are to be closed, once their completions have been taken.
    pub(super) halted: Vec<(usize, u8)>,
    pub(super) outage_timeout: Option<Duration>,
    pub(super) stats: Arc<PathStats>,
    /// When the present call of `progress` began.
    pub(super) now: Instant,
}

impl Common {
    /// The port at which a `path` from this rank begins.
    pub(super) fn port_of(&self, path: usize) -> usize {
        path / self.queue_pairs
    }

    pub(super) fn paths_from(&self, port: usize) -> Range<usize> {
        port * self.queue_pairs..(port + 1) * self.queue_pairs
    }

    pub(super) fn note_failover(&self, peer: usize, path: &str) {
        let (rank, path) = (self.rank, path.to_owned());
        event_loop::log(move || {
            tracing::warn!(rank, peer, path, "a path has failed, and its traffic moves to other ports")
        });
        self.stats.failovers.fetch_add(1, Relaxed);
    }

    pub(super) fn note_recovery(&self, peer: usize, port: usize) {
        let (rank, port) = (self.rank, self.nics.ports[port].name.clone());
        event_loop::log(move || tracing::info!(rank, peer, port, "a path is back in use"));
        self.stats.recoveries.fetch_add(1, Relaxed);
    }
}
