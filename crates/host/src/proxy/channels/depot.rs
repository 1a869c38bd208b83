// SPDX-License-Identifier: Apache-2.0
//! A carrier's mailboxes, and how the ranks set them up together.

use std::sync::Arc;

use quoit_transport::Region as SharedMemory;

use super::STEP;
use super::mailbox::{Ends, Mailbox};
use crate::Result;
use crate::device::Memory;
use crate::memory::{Registry, Tally, share_host_memory};
use crate::proxy::{Fabric, Peers};
use crate::trace::Recorder;
use crate::transport::Segment;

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

/// What a proxy needs of its rank.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub(crate) registry: &'a Arc<Registry>,
    pub(crate) recorder: &'a Arc<Recorder>,
    /// None on one host.
    pub(crate) fabric: Option<&'a Fabric>,
}

impl Depot {
    /// Collective. The transport, if the job spans hosts, is that of `lane`. It must be dropped before the depot.
    pub(super) fn set_up(Owner { registry, fabric, .. }: Owner, lane: u8) -> Result<(Option<Peers>, Depot)> {
        let job = &*registry.job;
        let far = Mailbox::far(job.size, job.settings.scratch);
        let memory = fabric.map(|_| registry.backend.host_mapped(far.bytes_if_far() as usize)).transpose();
        let memory = job.agree_on_success(STEP, memory)?;
        // SAFETY: the memory is new, and goes wherever the mailbox does.
        let far = memory.as_ref().map_or(Mailbox::near(0), |memory| unsafe { far.at(memory.address()) });
        let near = Mailbox::near(job.local_ranks.len());
        let near_bytes = near.landing().end as usize;
        // SAFETY: each mapping is new and that large, and stays with its mailbox.
        let mailbox = |memory: SharedMemory| (unsafe { near.at(memory.address()) }, memory);
        let depot = Depot {
            rank: job.rank,
            index: job.local_rank,
            near: job.local_ranks.clone(),
            near_mailboxes: share_host_memory(job, STEP, near_bytes)?.into_iter().map(mailbox).collect(),
            far: (far, memory),
            _tally: registry.count(near_bytes + far.bytes_if_far() as usize, true),
        };
        let Some(fabric) = fabric else { return Ok((None, depot)) };
        // SAFETY: the depot keeps the memory, and the counts in it govern every access to the rings.
        let home = unsafe { Segment::new(far.address, far.bytes_if_far()) }.writable_within(far.landing());
        let transport = fabric.open(lane, home, &job.mesh, job.settings.timeout)?;
        Ok((Some(Peers::new(transport)), depot))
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
