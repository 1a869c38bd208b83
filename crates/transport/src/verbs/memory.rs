// SPDX-License-Identifier: Apache-2.0
//! The segments that a transport has registered with each of its devices.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::gpu::Gpu;
use super::sys::{Access, Device, Registration};
use crate::data::{Key, Segment};
use crate::failover::Notice;

pub(super) const TRESPASS: &str = "wrote outside the memory that it may write to";

pub(super) struct Memory {
    segments: BTreeMap<Key, Registered>,
    /// The address and the key of each.
    addresses: BTreeSet<(u64, Key)>,
    /// None unless the NICs have been seen to reach it.
    gpu: Option<Arc<dyn Gpu>>,
    /// Whether writes have landed in GPU memory since the last flush.
    needs_flush: bool,
}

struct Registered {
    segment: Segment,
    /// One for each device: of the part that peers may write to, and of the whole if that is more.
    writable: Vec<Registration>,
    whole: Option<Vec<Registration>>,
}

/// What a peer must know in order to write to a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Target {
    address: u64,
    writable: Range<u64>,
    /// One for each device.
    keys: Vec<u32>,
}

impl Target {
    /// The address at `offset` and the key to it through `device`, if so many `bytes` may be written there.
    pub(super) fn locate(&self, offset: u64, bytes: u32, device: usize) -> Option<(u64, u32)> {
        let fits = offset >= self.writable.start && offset.checked_add(bytes.into())? <= self.writable.end;
        Some((self.address.checked_add(offset).filter(|_| fits)?, *self.keys.get(device)?))
    }
}

impl Memory {
    pub(super) fn new(gpu: Option<Arc<dyn Gpu>>) -> Memory {
        Memory { segments: BTreeMap::new(), addresses: BTreeSet::new(), gpu, needs_flush: false }
    }

    pub(super) fn register(&mut self, key: Key, segment: Segment, devices: &[Arc<Device>]) -> io::Result<()> {
        let unreachable = || io::Error::new(io::ErrorKind::Unsupported, "the NICs cannot reach GPU memory");
        let gpu = segment.is_on_gpu().then(|| self.gpu.as_deref().ok_or_else(unreachable)).transpose()?;
        let on_all = |offsets: Range<u64>, access| -> io::Result<Vec<_>> {
            let range = (segment.address() + offsets.start, offsets.end - offsets.start);
            // SAFETY: peers may write to that part of a segment while it is registered, and nothing is received there.
            devices.iter().map(|device| unsafe { register(device, range, gpu, access) }).collect()
        };
        let writable =
            on_all(segment.writable(), if segment.is_strict() { Access::Remote } else { Access::RemoteRelaxed })?;
        let whole = (segment.writable() != (0..segment.bytes())).then(|| on_all(0..segment.bytes(), Access::Local));
        let whole = whole.transpose()?;
        self.addresses.insert((segment.address(), key));
        self.segments.insert(key, Registered { segment, writable, whole });
        Ok(())
    }

    pub(super) fn deregister(&mut self, key: Key) {
        if let Some(Registered { segment, .. }) = self.segments.remove(&key) {
            self.addresses.remove(&(segment.address(), key));
        }
    }

    /// The key by which `device` reads so many `bytes` at `address`.
    pub(super) fn source_key(&self, address: u64, bytes: u32, device: usize) -> Option<u32> {
        // Windows on callers' memory may overlap.
        let mut before =
            self.addresses.range(..=(address, Key::MAX)).rev().filter_map(|(_, key)| self.segments.get(key));
        let found = before.find(|own| address + u64::from(bytes) <= own.segment.address() + own.segment.bytes())?;
        Some(found.whole.as_ref().unwrap_or(&found.writable)[device].local_key)
    }

    pub(super) fn target(&self, key: Key) -> Option<Target> {
        let Registered { segment, writable, .. } = self.segments.get(&key)?;
        let keys = writable.iter().map(|registration| registration.remote_key).collect();
        Some(Target { address: segment.address(), writable: segment.writable(), keys })
    }

    /// The writes of `notice` and of all before it have completed.
    pub(super) fn carry_out(&mut self, notice: &Notice) -> Result<(), String> {
        let segment = &self.segments.get(&notice.key).ok_or_else(|| format!("it {TRESPASS}"))?.segment;
        // A completion is in host memory, and says nothing of writes that are on their way through PCIe to a GPU.
        self.needs_flush |= segment.is_on_gpu();
        if let Some(gpu) = self.gpu.as_ref().filter(|_| self.needs_flush && notice.has_signal()) {
            gpu.flush().map_err(|error| format!("cannot flush its writes to the GPU: {error}"))?;
            self.needs_flush = false;
        }
        notice.carry_out(segment).ok_or_else(|| format!("it {TRESPASS}"))
    }
}

/// GPU memory is tried as a dma-buf, and then by its address, which needs the peer-memory module.
///
/// # Safety
/// As for [`Device::register`].
pub(super) unsafe fn register(
    device: &Arc<Device>,
    range: (u64, u64),
    gpu: Option<&dyn Gpu>,
    access: Access,
) -> io::Result<Registration> {
    // SAFETY: passed on to the caller. A registration holds its dma-buf, so the descriptor may then be closed.
    let register = |dma_buf| unsafe { device.register(range, dma_buf, access) };
    let dma_buf = gpu.and_then(|gpu| gpu.dma_buf(range.0, range.1));
    let registered =
        dma_buf.as_ref().and_then(|(descriptor, offset)| register(Some((descriptor.as_fd(), *offset))).ok());
    registered.map_or_else(|| register(None), Ok)
}
