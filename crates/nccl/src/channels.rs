// SPDX-License-Identifier: Apache-2.0
//! The proxy channels that carry a communicator's one-sided calls. A rank has a signal for each sender.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quoit::{Communicator, DeviceCommunicator, HostChannel, Requirements, Result};

pub(crate) struct Channels {
    device_comm: DeviceCommunicator,
    rank: u32,
    /// How many of each rank's signals have been waited for. It is counted as waits run, so graphs can be replayed.
    awaited: Vec<AtomicU64>,
}

impl Channels {
    /// All ranks must call it together.
    pub(crate) fn new(comm: &Communicator, is_rail_only: bool) -> Result<Channels> {
        let needs = Requirements::default().proxy_contexts(1).signals(comm.size() as u32).rail_only(is_rail_only);
        Ok(Channels {
            device_comm: comm.device_communicator(&needs)?,
            rank: comm.rank() as u32,
            awaited: (0..comm.size()).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    /// Fails if `peer` is out of reach.
    pub(crate) fn to(&self, peer: usize) -> Result<HostChannel<'_>> {
        self.device_comm.host_channel(0, peer)
    }

    /// Returns once the signal, and every put before it, has left.
    pub(crate) fn signal(&self, peer: usize) -> Result<()> {
        let channel = self.to(peer)?;
        channel.signal(self.rank, 1)?;
        channel.flush()
    }

    /// Waits for `count` more signals from `peer`.
    pub(crate) fn wait(&self, peer: usize, count: u64) -> Result<()> {
        // Relaxed: a rank's host steps run one at a time.
        let least = self.awaited[peer].fetch_add(count, Relaxed) + count;
        self.to(peer)?.wait(peer as u32, least).map(drop)
    }
}
