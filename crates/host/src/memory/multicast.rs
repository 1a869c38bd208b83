// SPDX-License-Identifier: Apache-2.0
//! Windows that NVSwitch can address on all the ranks of a host at once. No GPU has run this.
//!
//! Every step here is agreed, so a window has a multicast address on all ranks or on none.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::exchange::{MemoryExchange, Offer};
use crate::base::job::Job;
use crate::device::{Backend, Memory, Multicast};
use crate::{Error, Result};

pub(super) const BIND: &str = "bind a multicast object";

/// A window's multicast address.
pub(crate) struct Binding {
    pub(crate) own: Arc<dyn Multicast>,
    /// Those of this process's ranks. One that drops a window after a fault must stay bound for late peers.
    _neighbours: Vec<Arc<dyn Memory>>,
}

impl Binding {
    /// Collective. A switch has room for only so many, so a window may have to do without. A step must follow, which
    /// fails if this failed for want of a rank.
    pub(super) fn new(
        job: &Job,
        backend: &Arc<dyn Backend>,
        parts: Result<&[Arc<dyn Memory>]>,
        bytes: usize,
    ) -> Result<Binding> {
        let own = parts.clone().and_then(|parts| Arc::clone(backend).multicast(bytes, parts.len()));
        let neighbours = bind(job, backend, own.as_ref().map_err(Error::clone), parts.unwrap_or_default())?;
        Ok(Binding { own: own?, _neighbours: neighbours })
    }

    /// Collective. Binds the new pages of a rank that resumes, at the same address.
    pub(super) fn bind_again(&self, job: &Job, backend: &Arc<dyn Backend>, parts: &[Arc<dyn Memory>]) -> Result<()> {
        bind(job, backend, Ok(&self.own), parts).map(drop)
    }

    pub(crate) fn address(&self) -> u64 {
        self.own.address()
    }
}

/// The first rank of each host makes an object, all join it, and only then does any bind, as the driver would wait
/// for ever for one that had not joined. Returns what the ranks in this process have bound.
fn bind(
    job: &Job,
    backend: &Arc<dyn Backend>,
    own: Result<&Arc<dyn Multicast>>,
    parts: &[Arc<dyn Memory>],
) -> Result<Vec<Arc<dyn Memory>>> {
    let (local_ranks, is_first) = (&job.local_ranks, job.local_rank == 0);
    let ready = own
        .and_then(|own| Ok((own, MemoryExchange::new(true)?, if is_first { own.create()? } else { placeholder()? })));
    let name = ready.as_ref().map(|(own, exchange, _)| {
        exchange.offer(Offer { memory: Arc::clone(own) as _, backend: Arc::clone(backend), descriptor: None });
        exchange.name
    });
    let names = job.agree(BIND, name.map_err(Error::clone));
    let (own, exchange, descriptor) = ready?;
    let bound = names.and_then(|names| {
        let peers = if is_first { &local_ranks[1..] } else { &local_ranks[..1] };
        let peers: Vec<_> = peers.iter().map(|&rank| (rank, names[rank])).collect();
        let theirs = exchange.swap(job, descriptor.as_fd(), &peers);
        job.agree(BIND, theirs.and_then(|theirs| own.join((!is_first).then(|| theirs[0].as_fd()))))?;
        let neighbours =
            local_ranks.iter().filter_map(|&rank| Some(MemoryExchange::offered_by(names[rank])?.memory)).collect();
        let mut addresses: Vec<_> = parts.iter().map(|part| part.address()).collect();
        if job.settings.hooks.faulty_switch() == Some(job.rank) {
            addresses.pop();
        }
        job.agree(BIND, own.bind(parts[job.local_rank].address(), addresses)).map(|_| neighbours)
    });
    bound.inspect_err(|_| own.unbind())
}

/// Exchanges only swap, so a rank that has no descriptor to give gives this.
fn placeholder() -> Result<OwnedFd> {
    std::io::pipe().map(|(end, _)| end.into()).map_err(Error::unavailable)
}
