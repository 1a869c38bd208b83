// SPDX-License-Identifier: Apache-2.0
//! A communicator's shape: its teams.

use crate::rank::Comm;
use crate::{Communicator, Device};

/// What [`Communicator::properties`] reports. A rank is in three teams: the *world*, of all ranks; its
/// *host*, whose ranks can address each other's windows; and its *rail*, of the ranks that have its place on
/// their hosts. Hosts may differ in size, and their ranks need not be consecutive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    id: u64,
    rank: usize,
    size: usize,
    device: Device,
    host: Vec<usize>,
    rail: Vec<usize>,
    hosts: Vec<Vec<usize>>,
    rails: usize,
}

impl Communicator {
    /// Reports this rank's teams, and how many there are of each kind. It is local.
    pub fn properties(&self) -> Properties {
        let Comm { hosts, job, .. } = self.comm();
        Properties {
            id: job.id as u64,
            rank: self.rank(),
            size: self.size(),
            device: self.device(),
            host: job.local_ranks.clone(),
            rail: hosts.iter().filter_map(|ranks| ranks.get(job.local_rank).copied()).collect(),
            hosts: hosts.clone(),
            rails: hosts.iter().map(Vec::len).max().unwrap_or(1),
        }
    }
}

impl Properties {
    /// A random number that all ranks have, and that tells their communicator from others.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// This rank's place in the world.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The size of the world.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where this rank runs.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The ranks of this rank's host, rising.
    pub fn host(&self) -> &[usize] {
        &self.host
    }

    /// This rank's place among them.
    pub fn host_rank(&self) -> usize {
        self.place_in(&self.host)
    }

    /// How many host teams there are. With one, nothing uses the network.
    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    /// The ranks of each host team, rising.
    pub fn hosts(&self) -> impl Iterator<Item = &[usize]> {
        self.hosts.iter().map(Vec::as_slice)
    }

    /// The ranks of this rank's rail, in the order of their hosts' first ranks.
    pub fn rail(&self) -> &[usize] {
        &self.rail
    }

    /// This rank's place among them.
    pub fn rail_rank(&self) -> usize {
        self.place_in(&self.rail)
    }

    /// How many rail teams there are, which is how many ranks the largest host has.
    pub fn rail_count(&self) -> usize {
        self.rails
    }

    fn place_in(&self, team: &[usize]) -> usize {
        team.iter().position(|&rank| rank == self.rank).unwrap_or(0)
    }
}
