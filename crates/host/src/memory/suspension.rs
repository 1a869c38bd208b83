// SPDX-License-Identifier: Apache-2.0
//! Giving a rank's device memory back, and taking it again at the same addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use quoit_kernels::abi::{Control, Layout, Scratch};

use super::exchange::MemoryExchange;
use super::multicast::BIND;
use super::node::Node;
use super::region::Region;
use super::registry::Registry;
use super::snapshot::Snapshot;
use crate::device::{Memory, Pages};
use crate::{Device, Error, Result};

/// These stand for the scratch, and for the slots of the FIFOs between hosts, among the windows' keys.
const SCRATCH: u32 = 0;
const SLOTS: u32 = u32::MAX;
pub(crate) const RESUME: &str = "resume";

/// The slots of a rank's FIFOs between hosts, where those are on its device.
#[derive(Clone)]
pub(crate) struct DeviceSlots {
    pub(crate) memory: Arc<dyn Memory>,
    pub(crate) bytes: usize,
    /// The part that must come back as it was.
    pub(crate) kept: Range<usize>,
}

/// All that a rank needs in order to resume.
pub(crate) struct Suspension {
    snapshot: Arc<Snapshot>,
    /// The keys of all ranks' shares, which they renew in step.
    keys: BTreeSet<u32>,
    shares: BTreeMap<u32, Share>,
    node: Node,
    control: Control,
    tables: Option<Arc<dyn Memory>>,
    windows: Vec<Arc<Region>>,
    /// What the scratch begins with, and what it begins with meanwhile.
    first_words: [u64; 16],
    refusal: [u64; 16],
    /// Relaxed: it changes under the set-up lock.
    attempts: AtomicU32,
}

/// A rank's part of a scratch region or a window, and the other ranks' parts that it has mapped and they will renew.
struct Share {
    own: Arc<dyn Memory>,
    borrowed: Vec<(usize, Arc<dyn Memory>)>,
}

fn pages(memory: &Arc<dyn Memory>) -> Result<&dyn Pages> {
    memory.pages().ok_or_else(|| Error::unavailable("the memory cannot be released"))
}

/// A key, this rank's part, and the parts of all the host's ranks.
type Parts<'a> = (u32, &'a Arc<dyn Memory>, &'a [Arc<dyn Memory>]);

/// Each thing whose pages this rank can give back. A scratch in host memory stays, so there that is only the state.
fn releasable<'a>(
    node: &'a Node,
    slots: Option<&'a DeviceSlots>,
    windows: &'a [Arc<Region>],
) -> impl Iterator<Item = Parts<'a>> {
    let scratch = (SCRATCH, &node.state, if node.is_through_host() { &[] } else { &node.scratches[..] });
    let all = windows.iter().map(|window| (window.key, &window.parts[window.index], &window.parts[..]));
    let slots = slots.map(|slots| (SLOTS, &slots.memory, &[][..]));
    all.chain([scratch]).chain(slots).filter(|(_, own, _)| own.pages().is_some())
}

impl Suspension {
    /// The keys of what this rank can give back.
    pub(crate) fn keys(node: &Node, slots: Option<&DeviceSlots>, windows: &[Arc<Region>]) -> BTreeSet<u32> {
        releasable(node, slots, windows).map(|(key, ..)| key).collect()
    }

    /// Saves what must come back. No rank has a call running, or can begin one. `keys` has each rank's.
    pub(crate) fn prepare(
        registry: &Registry,
        node: &Node,
        slots: Option<&DeviceSlots>,
        layout: Layout,
        control: Control,
        windows: Vec<Arc<Region>>,
        keys: &[BTreeSet<u32>],
    ) -> Result<Suspension> {
        let (backend, index, scratch) = (&*registry.backend, node.index, &node.state);
        // A state that is apart has no payload in it, and no inboxes.
        let (payload, scratches) = match node.is_through_host() {
            true => (None, &[][..]),
            false => (Some(layout.payload()), &node.scratches[..]),
        };
        let mut snapshot = Snapshot::default();
        let mut first_words = [0; 16];
        // SAFETY: each range is within its memory, and nothing is running.
        unsafe {
            backend.peek(scratch.address(), &mut first_words)?;
            if let Some(end) = scratch.pages().map(|pages| pages.bytes()) {
                let mut start = 0;
                for skipped in payload.into_iter().flatten().chain(Some(end..end)) {
                    snapshot.add(backend, scratch.address(), start..skipped.start)?;
                    start = skipped.end;
                }
            }
            for (sender, theirs) in (0..).zip(scratches).filter(|_| scratch.pages().is_some()) {
                let mut positions = [[0]; 2];
                let written = Scratch::at(theirs.address()).inbox_position(false, index as u32);
                backend.peek(written.address(), &mut positions[0])?;
                backend
                    .peek(Scratch::at(scratch.address()).inbox_position(true, sender).address(), &mut positions[1])?;
                if positions[0] != positions[1] {
                    let inbox = layout.inbox(sender);
                    snapshot.add(backend, scratch.address(), inbox.start as usize..inbox.end as usize)?;
                }
            }
            if let Some(slots) = slots.filter(|slots| slots.memory.pages().is_some()) {
                snapshot.add(backend, slots.memory.address(), slots.kept.clone())?;
            }
            for window in windows.iter().filter(|window| window.parts[window.index].pages().is_some()) {
                snapshot.add(backend, window.address(), 0..window.bytes)?;
            }
        }
        let share = |(key, own, parts): Parts| {
            // What its owner has dropped stays mapped, since kernels may still be given it.
            let is_renewed = |(rank, part): &(usize, Arc<dyn Memory>)| {
                keys[*rank].contains(&key) && part.pages().is_some_and(Pages::are_borrowed)
            };
            let owners = registry.job.local_ranks.iter().copied();
            let borrowed = owners.zip(parts.iter().cloned()).filter(is_renewed).collect();
            (key, Share { own: Arc::clone(own), borrowed })
        };
        Ok(Suspension {
            snapshot: Arc::new(snapshot),
            keys: keys.iter().flatten().copied().collect(),
            shares: releasable(node, slots, &windows).map(share).collect(),
            node: node.clone(),
            control,
            tables: registry.tables().filter(|tables| tables.pages().is_some()),
            windows,
            first_words,
            refusal: Scratch::suspended(first_words, index as u32)
                .ok_or_else(|| Error::invalid("one of its graphs is still running"))?,
            attempts: AtomicU32::new(0),
        })
    }

    pub(crate) fn release(&self, registry: &Registry) -> Result<()> {
        registry.set_snapshot(Some(Arc::clone(&self.snapshot)));
        let scratch = self.node.state.address();
        // A launch that fails tells its peers, whose scratch is not there.
        self.show_scratches(|_| self.node.own().address());
        for binding in self.windows.iter().filter_map(|window| window.multicast.as_ref()) {
            binding.own.unbind();
        }
        // SAFETY: all ranks are suspended, so nothing is accessing any of this.
        unsafe {
            for (&key, Share { own, borrowed }) in &self.shares {
                borrowed.iter().try_for_each(|(_, part)| pages(part)?.release())?;
                if key == SCRATCH {
                    pages(own)?.shrink_to(Scratch::FLAG_BYTES as usize)
                } else {
                    pages(own)?.release()
                }?;
            }
            if let Some(tables) = &self.tables {
                pages(tables)?.release()?;
            }
            registry.backend.write(scratch, bytemuck::cast_slice(&self.refusal))
        }
    }

    /// Collective. It goes one share at a time, so that few descriptors are open. Each step also tells how the one
    /// before went. It calls `reconnect` once all has pages again, before any rank can have resumed.
    pub(crate) fn renew(&self, registry: &Registry, reconnect: impl FnOnce() -> Result<()>) -> Result<()> {
        let job = &*registry.job;
        let mut outcome = Ok(());
        for &key in &self.keys {
            let share = self.shares.get(&key);
            let renewed = outcome.and_then(|()| {
                let exchange = MemoryExchange::new(share.is_some_and(|share| !share.borrowed.is_empty()))?;
                Ok((exchange, share.map_or(Ok(None), |share| self.renew_own(registry, key, &share.own))?))
            });
            let names = job.agree(RESUME, renewed.as_ref().map(|(exchange, _)| exchange.name).map_err(Error::clone))?;
            outcome = match (renewed?, share) {
                ((exchange, Some(own)), Some(Share { borrowed, .. })) => {
                    let peers: Vec<_> = borrowed.iter().map(|&(rank, _)| (rank, names[rank])).collect();
                    exchange.swap(job, own.as_fd(), &peers).and_then(|descriptors| {
                        let mut pairs = borrowed.iter().zip(descriptors);
                        // SAFETY: as in `release`.
                        pairs.try_for_each(|((_, part), theirs)| unsafe { pages(part)?.borrow(theirs.as_fd()) })
                    })
                }
                _ => Ok(()),
            };
        }
        job.agree(RESUME, outcome.and_then(|()| self.restore(registry)).and_then(|()| reconnect()))?;
        if registry.multicasts() {
            self.bind_again(registry)?;
        }
        registry.set_snapshot(None);
        Ok(())
    }

    fn renew_own(&self, registry: &Registry, key: u32, own: &Arc<dyn Memory>) -> Result<Option<OwnedFd>> {
        // SAFETY: as in `release`.
        unsafe {
            let descriptor = pages(own)?.renew()?;
            // Zeroed scratch would admit a replay, and stays so if a peer dies before it is restored.
            if key == SCRATCH {
                registry.backend.write(own.address(), bytemuck::cast_slice(&self.refusal))?;
            }
            Ok(descriptor)
        }
    }

    fn restore(&self, registry: &Registry) -> Result<()> {
        let (backend, job) = (&*registry.backend, &registry.job);
        // SAFETY: as in `release`; and all has pages again.
        unsafe {
            if let Some(tables) = &self.tables {
                pages(tables)?.renew()?;
            }
            self.snapshot.restore(backend)?;
            backend.write(self.node.state.address(), bytemuck::cast_slice(&self.first_words))?;
        }
        self.windows.iter().try_for_each(|window| window.write_table(backend))?;
        self.show_scratches(|index| self.node.scratches[index].address());
        match job.settings.hooks.failing_resumes() {
            Some((rank, failures)) if rank == job.rank && self.attempts.fetch_add(1, Relaxed) < failures => {
                Err(Error::OutOfMemory { bytes: 0, device: Device::cpu() })
            }
            _ => Ok(()),
        }
    }

    /// Collective. It leaves out a window that some rank has dropped.
    fn bind_again(&self, registry: &Registry) -> Result<()> {
        let bound = self.windows.iter().filter_map(|window| Some((window, window.multicast.as_ref()?)));
        let keys =
            registry.job.agree(BIND, Ok(bound.clone().map(|(window, _)| window.key).collect::<BTreeSet<_>>()))?;
        let mut kept = bound.filter(|(window, _)| keys.iter().all(|keys| keys.contains(&window.key)));
        kept.try_for_each(|(window, binding)| binding.bind_again(&registry.job, &registry.backend, &window.parts))
    }

    /// Tells failing kernels where to find each local rank's scratch.
    fn show_scratches(&self, address_of: impl Fn(usize) -> u64) {
        (0..self.node.scratches.len()).for_each(|index| self.control.set_scratch(index as u32, address_of(index)));
    }
}
