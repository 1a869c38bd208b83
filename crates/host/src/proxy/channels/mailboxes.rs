// SPDX-License-Identifier: Apache-2.0
//! All the mailboxes that one proxy uses.

use std::sync::Arc;

use quoit_transport::Region as SharedMemory;

use super::mailbox::{Ends, Mailbox};
use crate::Result;
use crate::device::Memory;
use crate::memory::{Registry, Tally, share_host_memory};
use crate::transport::Segment;

pub(crate) struct Mailboxes {
    rank: usize,
    /// This rank's place on its host.
    index: usize,
    /// The ranks of the host, in order, each with its mailbox for the others.
    local: Vec<(usize, SharedMemory)>,
    /// This rank's mailbox for remote ranks, which is pinned. It has no slots on one host.
    remote: Mailbox,
    _remote_memory: Option<Arc<dyn Memory>>,
    _tally: Arc<Tally>,
}

impl Mailboxes {
    /// Collective, as part of `step`. Makes this rank's mailboxes, and maps those of its host's other ranks.
    pub(crate) fn set_up(registry: &Arc<Registry>, step: &str, spans_hosts: bool) -> Result<Mailboxes> {
        let job = &*registry.job;
        let remote = Mailbox::remote(job.size, job.settings.scratch);
        let memory = spans_hosts.then(|| registry.backend.host_mapped(remote.remote_bytes() as usize)).transpose();
        let memory = job.agree_on_success(step, memory)?;
        // SAFETY: the memory is new, and goes wherever the mailbox does.
        let remote = memory.as_ref().map_or(Mailbox::local(0), |memory| unsafe { remote.at(memory.address()) });
        let local_bytes = Mailbox::local(job.local_ranks.len()).landing().end as usize;
        Ok(Mailboxes {
            rank: job.rank,
            index: job.local_rank,
            local: job.local_ranks.iter().copied().zip(share_host_memory(job, step, local_bytes)?).collect(),
            remote,
            _remote_memory: memory,
            _tally: registry.count(local_bytes + remote.remote_bytes() as usize, true),
        })
    }

    /// What a transport needs.
    ///
    /// # Safety
    /// The transport is dropped before this is.
    pub(crate) unsafe fn remote_segment(&self) -> Segment {
        // SAFETY: the memory stays, and the counts in it govern every access to the rings.
        unsafe { Segment::new(self.remote.address, self.remote.remote_bytes()) }.writable_within(self.remote.landing())
    }

    fn local_mailbox(&self, index: usize) -> Mailbox {
        // SAFETY: the memory began as zeroes, is that large, and stays with this.
        unsafe { Mailbox::local(self.local.len()).at(self.local[index].1.address()) }
    }

    pub(super) fn ends(&self, peer: usize) -> Ends {
        match self.local.binary_search_by_key(&peer, |&(rank, _)| rank) {
            Ok(index) => Ends {
                peer,
                own: self.local_mailbox(self.index),
                theirs: Some(self.local_mailbox(index)),
                their_slot: index as u64,
                own_slot: self.index as u64,
            },
            Err(_) => {
                Ends { peer, own: self.remote, theirs: None, their_slot: peer as u64, own_slot: self.rank as u64 }
            }
        }
    }

    /// The ranks that have ever written to this one.
    pub(super) fn writers(&self) -> impl Iterator<Item = usize> {
        self.local_mailbox(self.index).writers().map(|index| self.local[index].0).chain(self.remote.writers())
    }
}
