// SPDX-License-Identifier: Apache-2.0
//! A carrier's mailboxes, and how the ranks set them up together.

use std::sync::Arc;

use quoit_transport::Region as SharedMemory;

use super::STEP;
use super::mailbox::{Ends, Mailbox};
use crate::Result;
use crate::device::Memory;
use crate::memory::{Registry, Tally, share_host_memory};
use crate::proxy::{Peers, TransportFactory};
use crate::trace::Recorder;
use crate::transport::Segment;

pub(super) struct Mailboxes {
    pub(super) rank: usize,
    /// This rank's place on its host.
    index: usize,
    /// The ranks of the host, and their mailboxes for each other.
    local: Vec<usize>,
    local_mailboxes: Vec<(Mailbox, SharedMemory)>,
    /// This rank's mailbox for the others, which is pinned. It has no slots on one host.
    remote: (Mailbox, Option<Arc<dyn Memory>>),
    _tally: Arc<Tally>,
}

/// What a proxy needs of its rank.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub(crate) registry: &'a Arc<Registry>,
    pub(crate) recorder: &'a Arc<Recorder>,
    /// None on one host.
    pub(crate) transports: Option<&'a TransportFactory>,
}

impl Mailboxes {
    /// Collective. The transport, if the job spans hosts, is that of `lane`. It must be dropped before the mailboxes.
    pub(super) fn set_up(Owner { registry, transports, .. }: Owner, lane: u8) -> Result<(Option<Peers>, Mailboxes)> {
        let job = &*registry.job;
        let remote = Mailbox::remote(job.size, job.settings.scratch);
        let memory = transports.map(|_| registry.backend.host_mapped(remote.remote_bytes() as usize)).transpose();
        let memory = job.agree_on_success(STEP, memory)?;
        // SAFETY: the memory is new, and goes wherever the mailbox does.
        let remote = memory.as_ref().map_or(Mailbox::local(0), |memory| unsafe { remote.at(memory.address()) });
        let local = Mailbox::local(job.local_ranks.len());
        let local_bytes = local.landing().end as usize;
        // SAFETY: each mapping is new and that large, and stays with its mailbox.
        let mailbox = |memory: SharedMemory| (unsafe { local.at(memory.address()) }, memory);
        let mailboxes = Mailboxes {
            rank: job.rank,
            index: job.local_rank,
            local: job.local_ranks.clone(),
            local_mailboxes: share_host_memory(job, STEP, local_bytes)?.into_iter().map(mailbox).collect(),
            remote: (remote, memory),
            _tally: registry.count(local_bytes + remote.remote_bytes() as usize, true),
        };
        let Some(transports) = transports else { return Ok((None, mailboxes)) };
        // SAFETY: the mailboxes keeps the memory, and the counts in it govern every access to the rings.
        let home = unsafe { Segment::new(remote.address, remote.remote_bytes()) }.writable_within(remote.landing());
        let transport = transports.open(lane, home, &job.mesh, job.settings.timeout)?;
        Ok((Some(Peers::new(transport)), mailboxes))
    }

    pub(super) fn ends(&self, peer: usize) -> Ends {
        match self.local.binary_search(&peer) {
            Ok(place) => {
                let (own, theirs) = (self.local_mailboxes[self.index].0, Some(self.local_mailboxes[place].0));
                Ends { peer, own, theirs, their_slot: place as u64, own_slot: self.index as u64 }
            }
            Err(_) => {
                Ends { peer, own: self.remote.0, theirs: None, their_slot: peer as u64, own_slot: self.rank as u64 }
            }
        }
    }

    /// The ranks that have ever written to this one.
    pub(super) fn writers(&self) -> impl Iterator<Item = usize> {
        self.local_mailboxes[self.index].0.writers().map(|place| self.local[place]).chain(self.remote.0.writers())
    }
}
