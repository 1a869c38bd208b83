// SPDX-License-Identifier: Apache-2.0
//! Giving a rank's device memory back for a while.

use std::sync::Arc;

use quoit_kernels::abi::Scratch;

use crate::memory::{RESUME, Suspension};
use crate::proxy::{Engine, RegionMemory};
use crate::{Communicator, Error, MemoryStats, Purpose, Result, lock};

const SUSPEND: &str = "suspend";

impl Communicator {
    /// Gives this rank's device memory back, and keeps its addresses and the contents of its windows.
    ///
    /// All ranks must call it, and it blocks until they have. It waits for the calls made so far, but
    /// graph replays and the caller's own kernels must have ended already. Until [`resume`](Self::resume),
    /// calls and copies to or from windows are refused with [`Error::Suspended`], and a graph that is
    /// replayed fails the communicator with that error. Buffers and registered memory are left alone.
    pub fn suspend(&self) -> Result<()> {
        let comm = self.comm();
        comm.refuse_if_inherited()?;
        let (job, registry, node) = (&comm.job, &*comm.registry, comm.node());
        let _set_up = lock(&registry.set_up_lock);
        tracing::debug!(rank = job.rank, "suspending");
        let was_suspended = registry.set_suspended(true);
        let idle = if was_suspended { Err(Error::invalid("it is suspended already")) } else { self.synchronize() };
        let windows = registry.live();
        let slots = comm.resources.region.as_ref().and_then(RegionMemory::device_slots);
        let keys = idle.map(|()| Suspension::keys(node, slots, &windows));
        let prepared = job.agree(SUSPEND, keys).and_then(|keys| {
            // Not sooner: a peer may have needed this rank's last signals in order to come.
            registry.set_parked(true);
            comm.channel_proxies.withdraw();
            // A peer's proxy may be copying into this rank's windows until it is parked too.
            job.agree(SUSPEND, Ok(()))?;
            let control = comm.monitor.recorder.control;
            let prepared = Suspension::prepare(registry, node, slots, comm.planner.layout, control, windows, &keys);
            job.agree_on_success(SUSPEND, prepared)
        });
        let suspension = Arc::new(prepared.inspect_err(|_| {
            registry.set_parked(was_suspended);
            registry.set_suspended(was_suspended);
        })?);
        *lock(&comm.suspension) = Some(Arc::clone(&suspension));
        job.agree_on_success(SUSPEND, self.release(&suspension))
    }

    /// No rank has a call running, so nothing is on its way to the slots that the NICs lose.
    fn release(&self, suspension: &Suspension) -> Result<()> {
        if let Some(proxy) = &self.comm().proxy {
            proxy.with_engine(Engine::withdraw_slots);
        }
        suspension.release(&self.comm().registry)
    }

    fn restore_slots(&self) -> Result<()> {
        let mut outcome = Ok(());
        if let Some(proxy) = &self.comm().proxy {
            proxy.with_engine(|engine| outcome = engine.restore_slots());
        }
        outcome
    }

    /// Takes the memory again, at the same addresses, so that graphs and handles work as they did.
    ///
    /// All ranks must call it, and it blocks until they have. If it fails on any, as for want of
    /// memory, all are left suspended, and may try again.
    pub fn resume(&self) -> Result<()> {
        let comm = self.comm();
        comm.refuse_if_inherited()?;
        let (job, registry) = (&comm.job, &*comm.registry);
        let _set_up = lock(&registry.set_up_lock);
        tracing::debug!(rank = job.rank, "resuming");
        let suspension = lock(&comm.suspension).clone().ok_or_else(|| Error::invalid("it is not suspended"));
        let suspension = job.agree_on_success(RESUME, suspension)?;
        if let Err(error) = suspension.renew(registry, || self.restore_slots()) {
            // After a fault a peer may believe that all have resumed, and be using this rank's memory.
            if self.check().is_ok() {
                job.agree(RESUME, self.release(&suspension))?;
            }
            return Err(error);
        }
        *lock(&comm.suspension) = None;
        registry.set_parked(false);
        registry.set_suspended(false);
        Ok(())
    }

    /// Reports the memory that this rank holds. It is local, and never waits for a call.
    pub fn memory_stats(&self) -> MemoryStats {
        let comm = self.comm();
        if comm.is_inherited() {
            return MemoryStats::default();
        }
        let region = comm.resources.region.as_ref();
        let on_host = region.map_or(0, RegionMemory::pinned_bytes);
        let (node, scratch) = (comm.node(), comm.planner.layout.bytes as usize);
        let mut stats = match node.is_through_host() {
            true => comm.registry.stats(&*node.state, Scratch::FLAG_BYTES as usize, on_host + scratch),
            false => comm.registry.stats(&*node.state, scratch, on_host),
        };
        if let Some(slots) = region.and_then(RegionMemory::device_slots) {
            stats.add(Purpose::Scratch, &*slots.memory, slots.bytes);
        }
        stats
    }
}
