// SPDX-License-Identifier: Apache-2.0
//! The control plane under seeded faults.

mod agreements;
mod departures;
mod elections;
mod pauses;
mod silences;
mod start_up;

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use super::network::HANDSHAKE;
use super::world::*;
use crate::base::{Error, MAX_RANKS, Result, WIRE_VERSION};
use crate::bootstrap::Root;
use crate::membership::{Agreement, Delivery, News};
use crate::socket::{Event, Link};
use crate::wire::{CheckIn, Contact, Frame, Item, ListenAddress, Message, ROOT};

/// The heartbeat timeout, in ticks.
const HEARTBEAT: u64 = 16_000;

impl World {
    /// A job that has started, with heartbeats or without.
    fn running(size: usize, slowest: u64, seed: u64, beats: bool) -> World {
        World::started(size, slowest, seed, if beats { TICK * HEARTBEAT as u32 } else { Duration::MAX })
    }

    fn quit(&mut self, rank: usize, error: Error) {
        let now = self.now();
        if let Rank::Starting(client) = &mut self.ranks[rank] {
            client.quit(error, now);
        }
        self.drive(rank, None);
    }

    fn most_links(&self) -> usize {
        let mut counts = vec![0; self.ranks.len()];
        self.ends.iter().filter(|end| end.open && end.owner != ROOT).for_each(|end| counts[end.owner] += 1);
        counts.into_iter().max().unwrap()
    }

    /// Runs until nothing more happens, which must be within a minute.
    fn settle(&mut self) {
        let end = self.tick + 600_000;
        while self.step(end) {}
        assert!(self.in_flight.is_empty());
    }

    /// The end that `rank` has of a link to `peer`.
    fn link(&self, rank: usize, peer: usize) -> Link {
        Link(
            (0..self.ends.len()).find(|&end| self.ends[end].owner == rank && self.ends[end ^ 1].owner == peer).unwrap(),
        )
    }
}
