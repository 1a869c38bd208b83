// SPDX-License-Identifier: Apache-2.0
//! The proxy channels that carry a communicator's one-sided calls. A rank has signals of its own for each sender.
//!
//! NCCL's contexts differ only in their signals here, since a rank's one-sided calls all run in order.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quoit::{Communicator, DeviceCommunicator, HostChannel, Requirements, Result};

/// The other rank of a one-sided call, and which of the signals between the two it uses.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) peer: usize,
    pub(crate) signal: u32,
}

pub(crate) struct Channels {
    device_comm: DeviceCommunicator,
    rank: usize,
    /// For each sender.
    signals: u32,
    /// How far each signal has been waited for. It is counted as waits run, so graphs can be replayed.
    awaited: Vec<AtomicU64>,
}

impl Channels {
    /// All ranks must call it together.
    pub(crate) fn new(comm: &Communicator, signals: u32, is_rail_only: bool) -> Result<Channels> {
        let all = signals.saturating_mul(comm.size() as u32);
        let needs = Requirements::default().proxy_contexts(1).signals(all).rail_only(is_rail_only);
        Ok(Channels {
            device_comm: comm.device_communicator(&needs)?,
            rank: comm.rank(),
            signals,
            awaited: (0..all).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    /// Fails if `peer` is out of reach.
    pub(crate) fn to(&self, peer: usize) -> Result<HostChannel<'_>> {
        self.device_comm.host_channel(0, peer)
    }

    /// Returns once the signal, and every put before it, has left.
    pub(crate) fn signal(&self, Link { peer, signal }: Link) -> Result<()> {
        let channel = self.to(peer)?;
        channel.signal(self.index(self.rank, signal), 1)?;
        channel.flush()
    }

    /// Waits until the peer has signalled `count` more times.
    pub(crate) fn wait(&self, Link { peer, signal }: Link, count: u64) -> Result<()> {
        let index = self.index(peer, signal);
        // Relaxed: a rank's host steps run one at a time.
        let least = self.awaited[index as usize].fetch_add(count, Relaxed) + count;
        self.to(peer)?.wait(index, least).map(drop)
    }

    fn index(&self, sender: usize, signal: u32) -> u32 {
        sender as u32 * self.signals + signal
    }
}
