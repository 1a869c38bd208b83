// SPDX-License-Identifier: Apache-2.0
//! A carrier's mailboxes, and how the ranks set them up together.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use quoit_transport::Region as SharedMemory;

use super::STEP;
use super::mailbox::{Ends, Mailbox};
use crate::device::Memory;
use crate::memory::MemoryExchange;
use crate::memory::Tally;
use crate::proxy::Peers;
use crate::transport::Segment;
use crate::{Communicator, Error, Result};

pub(super) struct Depot {
    pub(super) rank: usize,
    /// This rank's place on its host.
    index: usize,
    /// The ranks of the host, and their mailboxes for each other.
    near: Vec<usize>,
    near_mailboxes: Vec<(Mailbox, SharedMemory)>,
    /// This rank's mailbox for the others, which is pinned. It has no slots on one host.
    far: (Mailbox, Option<Arc<dyn Memory>>),
    _tally: Arc<Tally>,
}

/// What a rank can make by itself.
struct Offer {
    own: SharedMemory,
    descriptor: OwnedFd,
    porter: MemoryExchange,
    far: (Mailbox, Option<Arc<dyn Memory>>),
}

impl Offer {
    fn new(comm: &Communicator) -> Result<Offer> {
        let near = &comm.registry.near;
        let (own, descriptor) = SharedMemory::shareable(near_bytes(comm)).map_err(Error::unavailable)?;
        let far = Mailbox::far(comm.size(), comm.job.settings.scratch);
        let memory =
            comm.job.fabric.as_ref().map(|_| comm.backend().host_mapped(far.bytes_if_far() as usize)).transpose()?;
        // SAFETY: the memory is new, and goes wherever the mailbox does.
        let far = memory.as_ref().map_or(Mailbox::near(0), |memory| unsafe { far.at(memory.address()) });
        Ok(Offer { own, descriptor, porter: MemoryExchange::new(near.len() > 1)?, far: (far, memory) })
    }
}

fn near_bytes(comm: &Communicator) -> usize {
    Mailbox::near(comm.registry.near.len()).landing().end as usize
}

impl Depot {
    /// Collective. The transport, if the job spans hosts, is that of `lane`. It must be dropped before the depot.
    pub(super) fn set_up(comm: &Communicator, lane: u8) -> Result<(Option<Peers>, Depot)> {
        let offer = Offer::new(comm);
        let porters = comm.agree(STEP, offer.as_ref().map(|offer| offer.porter.name).map_err(Error::clone))?;
        let depot = Depot::gather(comm, offer?, &porters);
        comm.agree(STEP, depot.as_ref().map(drop).map_err(Error::clone))?;
        let depot = depot?;
        let Some(fabric) = &comm.job.fabric else { return Ok((None, depot)) };
        let far = depot.far.0;
        // SAFETY: the depot keeps the memory, and the counts in it govern every access to the rings.
        let home = unsafe { Segment::new(far.address, far.bytes_if_far()) }.writable_within(far.landing());
        let transport = fabric.open(lane, home, &comm.seat.mesh, comm.job.settings.timeout)?;
        Ok((Some(Peers::new(transport)), depot))
    }

    fn gather(comm: &Communicator, Offer { own, descriptor, porter, far }: Offer, porters: &[u128]) -> Result<Depot> {
        let (rank, index, near) = (comm.rank(), comm.seat.index, comm.registry.near.clone());
        let mates: Vec<_> = near.iter().filter(|&&mate| mate != rank).map(|&mate| (mate, porters[mate])).collect();
        let map =
            |theirs: &OwnedFd| SharedMemory::of_peer(theirs.as_fd(), near_bytes(comm)).map_err(Error::unavailable);
        let mut regions = porter.swap(comm, descriptor.as_fd(), &mates)?.iter().map(map).collect::<Result<Vec<_>>>()?;
        regions.insert(index, own);
        // SAFETY: each region is new and that large, and stays with its mailbox.
        let mailbox = |region: SharedMemory| (unsafe { Mailbox::near(near.len()).at(region.address()) }, region);
        let near_mailboxes = regions.into_iter().map(mailbox).collect();
        let _tally = comm.registry.count(near_bytes(comm) + far.0.bytes_if_far() as usize, true);
        Ok(Depot { rank, index, near, near_mailboxes, far, _tally })
    }

    pub(super) fn ends(&self, peer: usize) -> Ends {
        match self.near.binary_search(&peer) {
            Ok(place) => {
                let (own, theirs) = (self.near_mailboxes[self.index].0, Some(self.near_mailboxes[place].0));
                Ends { peer, own, theirs, their_slot: place as u64, own_slot: self.index as u64 }
            }
            Err(_) => Ends { peer, own: self.far.0, theirs: None, their_slot: peer as u64, own_slot: self.rank as u64 },
        }
    }

    /// The ranks that have ever written to this one.
    pub(super) fn writers(&self) -> impl Iterator<Item = usize> {
        self.near_mailboxes[self.index].0.writers().map(|place| self.near[place]).chain(self.far.0.writers())
    }
}
