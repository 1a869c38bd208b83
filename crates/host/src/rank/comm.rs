// SPDX-License-Identifier: Apache-2.0
//! All that one rank has of a communicator.

use std::fmt;
use std::sync::{Arc, Mutex};

use quoit_kernels::abi::{MAX_RANKS, Network, Ring};
use quoit_transport::fork::Origin;

use super::call_queue::CallQueue;
use super::copy_pool::CopyPool;
use super::lineage::Lineage;
use super::reclaim::Reclaimer;
use super::resources::Resources;
use crate::base::abort::AbortToken;
use crate::base::job::{Faults, Job, short_name};
use crate::device::Backend;
use crate::memory::{Node, Registry, Suspension};
use crate::monitor::Refused;
use crate::plan::Planner;
use crate::proxy::TransportFactory;
use crate::runtime::{ChannelProxies, MonitorHandle, Proxy};
use crate::{Device, Error, Result};

pub(crate) struct Comm {
    /// Counts the process's jobs, in the order in which they were begun.
    pub(crate) serial: u64,
    pub(super) origin: Origin,
    pub(super) device: Device,
    pub(crate) job: Arc<Job>,
    /// The ranks of each host.
    pub(crate) hosts: Vec<Vec<usize>>,
    pub(crate) lineage: Option<Lineage>,
    pub(crate) planner: Planner,

    /// What every launch is given.
    pub(super) scratches: [u64; MAX_RANKS as usize],
    pub(super) state: u64,
    pub(super) ring: Ring,
    pub(super) network: Network,
    /// 0 unless it is traced.
    pub(super) trace_ring: u64,

    pub(crate) calls: Arc<CallQueue>,
    pub(crate) monitor: Arc<MonitorHandle>,
    pub(crate) abort: Arc<AbortToken>,

    /// None on one node.
    pub(crate) proxy: Option<Arc<Proxy>>,
    /// None on one host.
    pub(crate) transports: Option<TransportFactory>,
    pub(crate) channel_proxies: ChannelProxies,

    pub(crate) resources: Arc<Resources>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) reclaimer: Arc<Reclaimer>,
    pub(super) copy_pool: CopyPool,
    pub(crate) suspension: Mutex<Option<Arc<Suspension>>>,
}

impl Comm {
    pub(crate) fn rank(&self) -> usize {
        self.job.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.job.size
    }

    pub(crate) fn device(&self) -> Device {
        self.device
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.registry.backend
    }

    pub(crate) fn node(&self) -> &Node {
        &self.resources.node
    }

    /// Whether this is a forked child's copy.
    pub(crate) fn is_inherited(&self) -> bool {
        self.origin.is_ancestor()
    }

    pub(crate) fn refuse_if_inherited(&self) -> Result<()> {
        Error::if_inherited_from(self.origin)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.refuse_if_inherited()?;
        self.monitor.check().map_err(|error| self.monitor.inform(error))
    }

    /// Passes on the outcome of a call that `function` was to make, and tells the monitor if it was refused.
    #[inline]
    pub(crate) fn noting_refusal<T>(&self, what: Refused, function: &str, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            self.note_refusal(what, function, error);
        }
        outcome
    }

    #[cold]
    pub(crate) fn note_refusal(&self, what: Refused, function: &str, reason: impl fmt::Display) {
        self.calls.note_refusal(what, format_args!("its {function} was refused: {reason}"));
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        const DROPPED: &str = "its communicator was dropped";
        let queue = &self.calls.queue;
        self.reclaimer.reclaim_on_leaving(|| self.monitor.leave(DROPPED, queue.last_ended() >= queue.last_ticket()));
        if queue.is_sure_to_drain() {
            // How the aborted calls ended no longer matters.
            let _ = self.calls.wait(queue.last_ticket());
        }
        Arc::clone(queue).close();
        if let Some(proxy) = &self.proxy {
            proxy.close();
        }
        self.channel_proxies.close();
        // In one process the other ranks are sure to report soon, and this one's log should have the true cause.
        if self.job.mesh.is_local() && self.monitor.has_fault() {
            self.monitor.wait_for_root_cause();
        }
        self.job.mesh.close(DROPPED);
        self.registry.close_all();
        self.monitor.close_log();
        tracing::debug!(rank = self.rank(), communicator = short_name(self.job.id), "a communicator is dropped");
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Communicator(rank {} of {} on {})", self.rank(), self.size(), self.device)
    }
}
