// SPDX-License-Identifier: Apache-2.0
//! A buffer's memory, and the record of queued calls by which every access to it is ordered.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use quoit_transport::fork::Origin;

use crate::device::{Backend, KeepAlive, Memory, Reach, Ticket};
use crate::memory::Region;
use crate::memory::Registry;
use crate::rank::Comm;
use crate::rank::call_queue::CallQueue;
use crate::{Error, Result, lock};

/// A call that uses the buffer, and may not have ended.
#[derive(Clone)]
pub(crate) struct Use {
    pub(crate) calls: Arc<CallQueue>,
    pub(crate) ticket: Ticket,
    /// The queue's count of collectives, up to and including this call.
    pub(crate) collectives: u64,
}

/// A queue's calls end in order, and fail from some point on, so only its latest use is kept.
#[derive(Clone, Default)]
struct Uses {
    readers: Vec<Use>,
    writers: Vec<Use>,
    /// The last launches of the group that the latest writer was in.
    group: Vec<Use>,
}

pub(crate) struct Storage {
    backend: Arc<dyn Backend>,
    owner: Owner,
    address: u64,
    bytes: usize,
    pub(crate) reach: Reach,
    uses: Mutex<Uses>,
    pub(super) origin: Origin,
}

enum Owner {
    Itself(Arc<dyn Memory>),
    /// It is a window, whose memory goes when its communicator does.
    Rank(Arc<Registry>, Weak<Region>),
}

impl Storage {
    pub(super) fn new(backend: &Arc<dyn Backend>, bytes: usize) -> Result<Storage> {
        let (backend, memory) = (Arc::clone(backend), Arc::clone(backend).allocate(bytes)?);
        let (address, owner) = (memory.address(), Owner::Itself(memory));
        Ok(Storage {
            backend,
            owner,
            address,
            bytes,
            reach: Reach::Peers,
            uses: Mutex::default(),
            origin: Origin::here(),
        })
    }

    pub(crate) fn in_window(comm: &Comm, window: &Arc<Region>) -> Storage {
        let (backend, owner) =
            (Arc::clone(comm.backend()), Owner::Rank(Arc::clone(&comm.registry), Arc::downgrade(window)));
        let Region { bytes, reach, .. } = **window;
        Storage {
            backend,
            owner,
            address: window.address(),
            bytes,
            reach,
            uses: Mutex::default(),
            origin: Origin::here(),
        }
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn check_usable_by(&self, comm: &Comm) -> Result<()> {
        Error::if_inherited_from(self.origin)?;
        match &self.owner {
            Owner::Rank(registry, _) if !Arc::ptr_eq(registry, &comm.registry) => {
                Err(Error::invalid("a window can be given only to the rank and the communicator that made it"))
            }
            _ if Arc::ptr_eq(&self.backend, comm.backend()) => Ok(()),
            _ => Err(Error::invalid(format_args!("a buffer is not on this rank's device, {}", comm.device()))),
        }
    }

    /// None for a window whose communicator has gone.
    pub(crate) fn keep_alive(&self) -> Option<KeepAlive> {
        match &self.owner {
            Owner::Itself(memory) => Some(Arc::clone(memory) as _),
            Owner::Rank(_, window) => Some(window.upgrade()? as _),
        }
    }

    /// Runs `copy` while the memory is sure to be there.
    fn access(&self, copy: impl FnOnce() -> Result<()>) -> Result<()> {
        let Owner::Rank(registry, window) = &self.owner else { return copy() };
        let window = window.upgrade().and_then(|window| registry.window(window.key));
        let _window = window.ok_or_else(|| Error::invalid("the window was freed with its communicator"))?;
        let _resident = registry.resident()?;
        copy()
    }

    /// # Safety
    /// The bytes at `address` are in this storage, and no call that writes to it is queued meanwhile.
    pub(super) unsafe fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let Uses { writers, group, .. } = lock(&self.uses).clone();
        writers.iter().try_for_each(Use::succeed)?;
        for launch in &group {
            // How the rest of the group ended says nothing about this buffer.
            let _ = launch.calls.wait(launch.ticket);
        }
        {
            let mut uses = lock(&self.uses);
            uses.writers.clear();
            uses.group.clear();
        }
        if let Owner::Rank(registry, window) = &self.owner
            && window.upgrade().is_some_and(|window| registry.salvage(&window, address, bytes))
        {
            return Ok(());
        }
        // SAFETY: every writer has ended.
        self.access(|| unsafe { self.backend.read(address, bytes) })
    }

    /// # Safety
    /// The bytes at `address` are in this storage, and the caller has sole access to it.
    pub(super) unsafe fn write(&self, address: u64, bytes: &[u8], overwrites: bool) -> Result<()> {
        let mut uses = lock(&self.uses);
        let end = |used: &Use| match &self.owner {
            // The peers of a call that failed may still be writing to a window.
            Owner::Rank(registry, _) if !registry.is_reclaimed() => used.succeed(),
            _ => used.calls.wait(used.ticket),
        };
        uses.readers.iter().chain(&uses.writers).try_for_each(end)?;
        // SAFETY: every use has ended.
        self.access(|| unsafe { self.backend.write(address, bytes) })?;
        uses.readers.clear();
        uses.writers.retain(|writer| !overwrites && writer.calls.outcome(writer.ticket).is_err());
        Ok(())
    }

    /// Commands `calls`'s next call after other queues' writes. Returns the write that the call must
    /// check for failure as it begins.
    pub(super) fn order_read(&self, calls: &Arc<CallQueue>) -> Result<Option<Use>> {
        let writers = &mut lock(&self.uses).writers;
        writers.retain(|writer| writer.is_by(calls) || !writer.has_succeeded());
        let others = || writers.iter().filter(|writer| !writer.is_by(calls));
        // A kernel can check only one of them.
        let Some(latest) = others().next_back() else { return Ok(None) };
        let failed = others().find(|writer| writer.calls.has_ended(writer.ticket) && !writer.has_succeeded());
        if failed.is_none() && others().count() > 1 {
            return Err(too_many_writers());
        }
        others().try_for_each(|writer| writer.precede(calls))?;
        Ok(Some(failed.unwrap_or(latest).clone()))
    }

    /// Commands `calls`'s next call after all that other queues do with the buffer.
    pub(super) fn order_write(&self, calls: &Arc<CallQueue>) -> Result<()> {
        let uses = lock(&self.uses);
        uses.readers
            .iter()
            .chain(&uses.writers)
            .filter(|used| !used.is_by(calls))
            .try_for_each(|used| used.precede(calls))
    }

    pub(crate) fn record_read(&self, read: &Use) {
        let readers = &mut lock(&self.uses).readers;
        readers.retain(|reader| !reader.calls.has_ended(reader.ticket));
        read.supersede(readers);
    }

    pub(crate) fn record_group(&self, launches: &[Use]) {
        lock(&self.uses).group = launches.to_vec();
    }

    /// Other queues' writes still count if their results may remain.
    pub(crate) fn record_write(&self, write: &Use, overwrites: bool) {
        let writers = &mut lock(&self.uses).writers;
        writers.retain(|writer| writer.is_by(&write.calls) || !overwrites && !writer.has_succeeded());
        write.supersede(writers);
    }
}

fn too_many_writers() -> Error {
    Error::invalid("two other communicators are still writing what the call reads; synchronize one")
}

impl Use {
    /// The one write whose success vouches for both.
    pub(crate) fn both(a: Option<Use>, b: Option<Use>) -> Result<Option<Use>> {
        match (a, b) {
            (Some(a), Some(b)) if a.is_by(&b.calls) => Ok(Some(if a.ticket > b.ticket { a } else { b })),
            (Some(_), Some(_)) => Err(too_many_writers()),
            (a, b) => Ok(a.or(b)),
        }
    }

    /// Takes the place of its queue's use in `uses`, unless that is later: threads that share a
    /// buffer may record their calls in any order.
    fn supersede(&self, uses: &mut Vec<Use>) {
        if !uses.iter().any(|used| used.is_by(&self.calls) && used.ticket > self.ticket) {
            uses.retain(|used| !used.is_by(&self.calls));
            uses.push(self.clone());
        }
    }

    fn is_by(&self, calls: &Arc<CallQueue>) -> bool {
        Arc::ptr_eq(&self.calls, calls)
    }

    fn has_succeeded(&self) -> bool {
        self.calls.has_ended(self.ticket) && self.calls.outcome(self.ticket).is_ok()
    }

    fn succeed(&self) -> Result<()> {
        self.calls.wait(self.ticket)?;
        self.calls.outcome(self.ticket)
    }

    /// Makes `calls`'s next call wait for this one.
    fn precede(&self, calls: &CallQueue) -> Result<()> {
        if self.calls.has_ended(self.ticket) {
            return Ok(());
        }
        if self.calls.job.id == calls.job.id && self.collectives > calls.collectives.load(Relaxed) {
            let other = self.calls.job.rank;
            return Err(Error::invalid(format_args!("rank {other} gave the same buffer to this call or a later one")));
        }
        calls.monitor.note_follower(&self.calls.queue, self.ticket);
        calls.queue.follow(&self.calls.queue, self.ticket)
    }
}
