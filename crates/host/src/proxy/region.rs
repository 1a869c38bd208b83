// SPDX-License-Identifier: Apache-2.0
//! The memory behind a [`ProxyRegion`]: pinned host memory and, where the NICs reach it, GPU memory for the slots.
//!
//! Each rank decides for itself where its slots are, and tells the others.

use std::sync::Arc;

use quoit_kernels::abi::ProxyRegion;

use super::peers::Peers;
use super::transports::{PROXY_KEY, TransportFactory};
use crate::base::job::Job;
use crate::device::{Backend, Memory};
use crate::memory::DeviceSlots;
use crate::transport::{Key, Segment, Transport};
use crate::{Error, Result};

/// The key of slots that are apart from the rest.
const SLOTS_KEY: Key = PROXY_KEY + 1;

#[derive(Clone)]
pub(crate) struct RegionMemory {
    region: ProxyRegion,
    pub(super) pinned: Arc<dyn Memory>,
    /// With the segment by which they are registered.
    slots_on_device: Option<(DeviceSlots, Segment)>,
    /// Whether each rank has its slots on its device.
    has_slots_apart: Arc<[bool]>,
    /// As [`Transport::writes_directly`] says.
    pub(crate) is_written_directly: bool,
}

impl RegionMemory {
    /// Opens the built-in calls' transport, and gives it new memory for `region`. `prepare` gets the address of the pinned
    /// part before any peer can write there. All ranks call this together.
    pub(crate) fn open(
        region: ProxyRegion,
        transports: &TransportFactory,
        (job, backend): (&Job, &Arc<dyn Backend>),
        prepare: impl FnOnce(u64) -> Result<()>,
    ) -> Result<(RegionMemory, Peers)> {
        // It is declared first so that after an error it outlasts the transport.
        let (slots_on_device, pinned);
        let mut opening = transports.begin(0, job, job.settings.join_timeout());
        let is_written_directly = opening.transport().is_some_and(|transport| transport.writes_directly());
        let is_apart = backend.gpu().is_some() || job.settings.hooks.slots_apart();
        let is_wanted = is_written_directly && is_apart && job.settings.tuned.knobs.network_gpu_fifos != 0;
        slots_on_device = opening.transport().filter(|_| is_wanted).and_then(|transport| {
            let refused =
                |error: &_| tracing::info!(rank = job.rank, %error, "the FIFOs between hosts are in host memory");
            register_slots(region, backend, transport).inspect_err(refused).ok()
        });
        let pinned_bytes = if slots_on_device.is_some() { region.slots().start } else { region.bytes() };
        pinned = backend.host_mapped(pinned_bytes as usize)?;
        prepare(pinned.address())?;
        // SAFETY: the engine keeps the memory for as long as its transport, and kernels follow the signals and stamps in it.
        let segment = unsafe { Segment::new(pinned.address(), pinned_bytes) }.writable_within(region.incoming());
        // Nothing relies on the order of a NIC's writes: a line vouches for itself, and a signal follows a completion.
        let (peers, notes) = opening.finish(segment.of_kind(false, false), &[slots_on_device.is_some().into()])?;
        let has_slots_apart = notes.iter().map(|note| note == &[1]).collect();
        Ok((RegionMemory { region, pinned, slots_on_device, has_slots_apart, is_written_directly }, peers))
    }

    /// The region's handle for kernels, which is good for as long as this lasts.
    pub(crate) fn placed(&self) -> ProxyRegion {
        let pinned = self.pinned.address();
        let slots = self.device_slots().map_or(pinned + self.region.slots().start, |slots| slots.memory.address());
        // SAFETY: both began as zeroes, and are aligned to pages or cache lines.
        unsafe { self.region.at(pinned, slots) }
    }

    pub(crate) fn pinned_bytes(&self) -> usize {
        self.region.bytes() as usize - self.device_slots().map_or(0, |slots| slots.bytes)
    }

    pub(crate) fn device_slots(&self) -> Option<&DeviceSlots> {
        self.slots_on_device.as_ref().map(|(slots, _)| slots)
    }

    pub(super) fn withdraw_slots(&self, transport: &mut dyn Transport) {
        if self.slots_on_device.is_some() {
            transport.deregister(SLOTS_KEY);
        }
    }

    /// Peers have been told where the slots are, so it is too late to move them to host memory.
    pub(super) fn restore_slots(&self, transport: &mut dyn Transport) -> Result<()> {
        if let Some((_, segment)) = &self.slots_on_device {
            let refused = |error| Error::system(format_args!("the FIFOs are out of the network's reach: {error}"));
            transport.register(SLOTS_KEY, segment.clone()).map_err(refused)?;
        }
        Ok(())
    }

    /// The key and the offset that reach this `offset` of `peer`'s region.
    pub(super) fn locate(&self, peer: usize, offset: u64) -> (Key, u64) {
        if !self.has_slots_apart[peer] {
            return (PROXY_KEY, offset);
        }
        offset.checked_sub(self.region.slots().start).map_or((PROXY_KEY, offset), |offset| (SLOTS_KEY, offset))
    }
}

fn register_slots(
    region: ProxyRegion,
    backend: &Arc<dyn Backend>,
    transport: &mut dyn Transport,
) -> Result<(DeviceSlots, Segment)> {
    let (slots, incoming) = (region.slots(), region.incoming());
    let memory = Arc::clone(backend).allocate_for_nics((slots.end - slots.start) as usize)?;
    // SAFETY: as for the pinned part.
    let segment = unsafe { Segment::new(memory.address(), slots.end - slots.start) };
    let segment = segment.writable_within(0..incoming.end - slots.start).of_kind(backend.gpu().is_some(), false);
    transport.register(SLOTS_KEY, segment.clone()).map_err(Error::system)?;
    let (within, pool) = (|offset| (offset - slots.start) as usize, region.incoming_pool());
    Ok((DeviceSlots { memory, bytes: within(slots.end), kept: within(pool.start)..within(pool.end) }, segment))
}
