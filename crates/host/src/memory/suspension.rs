// SPDX-License-Identifier: Apache-2.0
//! Giving a rank's device memory back, and taking it again at the same addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use quoit_kernels::abi::Scratch;

use super::Registry;
use super::snapshot::Snapshot;
use crate::device::{Memory, Pages};
use crate::memory::multicast;
use crate::memory::{MemoryExchange, Region};
use crate::{Communicator, Error, Result, lock};

/// Stands for the scratch among the windows' keys.
const SCRATCH: u32 = 0;
const SUSPEND: &str = "suspend";
const RESUME: &str = "resume";

/// All that a rank needs in order to resume.
pub(crate) struct Suspension {
    pub(crate) snapshot: Snapshot,
    /// The keys of all ranks' shares, which they renew in step.
    keys: BTreeSet<u32>,
    shares: BTreeMap<u32, Share>,
    tables: Option<Arc<dyn Memory>>,
    windows: Vec<Arc<Region>>,
    /// What the scratch begins with, and what it begins with meanwhile.
    first_words: [u64; 16],
    refusal: [u64; 16],
    /// Relaxed: it changes under the turn.
    attempts: AtomicU32,
}

/// A rank's part of a scratch region or a window, and the other ranks' parts that it has mapped and they will renew.
struct Share {
    own: Arc<dyn Memory>,
    borrowed: Vec<(usize, Arc<dyn Memory>)>,
}

impl Communicator {
    /// Gives this rank's device memory back, and keeps its addresses and the contents of its windows.
    ///
    /// All ranks must call it, and it blocks until they have. It waits for the calls made so far, but
    /// graph replays and the caller's own kernels must have ended already. Until [`resume`](Self::resume),
    /// calls and copies to or from windows are refused with [`Error::Suspended`], and a graph that is
    /// replayed fails the communicator with that error. Buffers and registered memory are left alone.
    pub fn suspend(&self) -> Result<()> {
        self.refuse_if_inherited()?;
        let _turn = lock(&self.registry.turn);
        tracing::debug!(rank = self.rank(), "suspending");
        let was_suspended = self.set_suspended(true);
        let idle = if was_suspended { Err(Error::invalid("it is suspended already")) } else { self.synchronize() };
        let windows = self.registry.live();
        let keys = self.parts(&windows).map(|(key, _)| key).collect::<BTreeSet<_>>();
        let saved = self.agree(SUSPEND, idle.map(|()| keys)).and_then(|keys| {
            // Not sooner: a peer may have needed this rank's last signals in order to come.
            self.set_parked(true);
            self.carriers.withdraw();
            // A peer's carrier may be copying into this rank's windows until it is parked too.
            self.agree(SUSPEND, Ok(()))?;
            let saved = Suspension::prepare(self, windows, &keys);
            self.agree(SUSPEND, saved.as_ref().map(drop).map_err(Error::clone)).and(saved)
        });
        let suspension = Arc::new(saved.inspect_err(|_| {
            self.set_parked(was_suspended);
            self.set_suspended(was_suspended);
        })?);
        lock(&self.registry.index).suspension = Some(Arc::clone(&suspension));
        self.agree(SUSPEND, suspension.release(self)).map(drop)
    }

    /// Takes the memory again, at the same addresses, so that graphs and handles work as they did.
    ///
    /// All ranks must call it, and it blocks until they have. If it fails on any, as for want of
    /// memory, all are left suspended, and may try again.
    pub fn resume(&self) -> Result<()> {
        self.refuse_if_inherited()?;
        let _turn = lock(&self.registry.turn);
        tracing::debug!(rank = self.rank(), "resuming");
        let suspension =
            lock(&self.registry.index).suspension.clone().ok_or_else(|| Error::invalid("it is not suspended"));
        self.agree(RESUME, suspension.as_ref().map(drop).map_err(Error::clone))?;
        let suspension = suspension?;
        if let Err(error) = suspension.renew(self) {
            // After a fault a peer may believe that all have resumed, and be using this rank's memory.
            if self.check().is_ok() {
                self.agree(RESUME, suspension.release(self))?;
            }
            return Err(error);
        }
        lock(&self.registry.index).suspension = None;
        self.set_parked(false);
        self.set_suspended(false);
        Ok(())
    }

    /// Waits for those that are using the memory from the host, and returns the earlier state.
    fn set_suspended(&self, is_suspended: bool) -> bool {
        let mut state = self.registry.is_suspended.write().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut state, is_suspended)
    }

    /// Waits for the steps that the carriers are taking.
    fn set_parked(&self, is_parked: bool) {
        *self.registry.is_parked.write().unwrap_or_else(PoisonError::into_inner) = is_parked;
    }

    /// The host's parts of each thing whose pages this rank can give back.
    fn parts<'a>(&'a self, windows: &'a [Arc<Region>]) -> impl Iterator<Item = (u32, &'a [Arc<dyn Memory>])> {
        let scratches = (SCRATCH, &self.job.memory[..self.registry.near.len()]);
        let all = windows.iter().map(|window| (window.key, &window.parts[..])).chain([scratches]);
        all.filter(|(_, parts)| parts[self.seat.index].pages().is_some())
    }
}

impl Registry {
    /// Reads part of a window from where a suspension has put it, if the rank can never resume. Tells whether it did.
    pub(crate) fn salvage(&self, window: &Region, address: u64, bytes: &mut [u8]) -> bool {
        let suspension = lock(&self.index).suspension.clone().filter(|_| window.parts[window.index].pages().is_some());
        let is_final = || self.health.upgrade().is_some_and(|health| health.has_any_departed() || health.has_fault());
        suspension.filter(|_| is_final()).map(|suspension| suspension.snapshot.read(address, bytes)).is_some()
    }
}

fn pages(memory: &Arc<dyn Memory>) -> Result<&dyn Pages> {
    memory.pages().ok_or_else(|| Error::unavailable("the memory cannot be released"))
}

impl Suspension {
    /// No rank has a call running, or can begin one. `keys` are those of each rank's shares.
    fn prepare(comm: &Communicator, windows: Vec<Arc<Region>>, keys: &[BTreeSet<u32>]) -> Result<Suspension> {
        let (backend, scratch, index) = (&**comm.backend(), &comm.job.memory[comm.seat.index], comm.seat.index);
        let (mut snapshot, mut first_words, mut start) = (Snapshot::default(), [0; 16], 0);
        // SAFETY: each range is within its memory, and nothing is running.
        unsafe {
            backend.peek(scratch.address(), &mut first_words)?;
            if let Some(end) = scratch.pages().map(|pages| pages.bytes()) {
                for skipped in comm.job.planner.layout.payload().into_iter().chain(Some(end..end)) {
                    snapshot.add(backend, scratch.address(), start..skipped.start)?;
                    start = skipped.end;
                }
            }
            for window in windows.iter().filter(|window| window.parts[index].pages().is_some()) {
                snapshot.add(backend, window.address(), 0..window.bytes)?;
            }
        }
        let share = |(key, parts): (u32, &[Arc<dyn Memory>])| {
            // What its owner has dropped stays mapped, since kernels may still be given it.
            let is_renewed = |(rank, part): &(usize, Arc<dyn Memory>)| {
                keys[*rank].contains(&key) && part.pages().is_some_and(Pages::are_borrowed)
            };
            let borrowed = comm.registry.near.iter().copied().zip(parts.iter().cloned()).filter(is_renewed).collect();
            (key, Share { own: Arc::clone(&parts[index]), borrowed })
        };
        Ok(Suspension {
            snapshot,
            keys: keys.iter().flatten().copied().collect(),
            shares: comm.parts(&windows).map(share).collect(),
            tables: lock(&comm.registry.index).tables.clone().filter(|tables| tables.pages().is_some()),
            windows,
            first_words,
            refusal: Scratch::suspended(first_words, index as u32)
                .ok_or_else(|| Error::invalid("one of its graphs is still running"))?,
            attempts: AtomicU32::new(0),
        })
    }

    fn release(&self, comm: &Communicator) -> Result<()> {
        let scratch = comm.job.memory[comm.seat.index].address();
        // A launch that fails tells its peers, whose scratch regions are not there.
        direct_notices(comm, |_| scratch);
        multicast::unbind(&self.windows);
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
            self.tables.iter().try_for_each(|tables| pages(tables)?.release())?;
            comm.backend().write(scratch, bytemuck::cast_slice(&self.refusal))
        }
    }

    /// One share at a time, so that few descriptors are open. Each step also tells how the one before went.
    fn renew(&self, comm: &Communicator) -> Result<()> {
        let mut outcome = Ok(());
        for &key in &self.keys {
            let share = self.shares.get(&key);
            let porter =
                outcome.and_then(|()| MemoryExchange::new(share.is_some_and(|share| !share.borrowed.is_empty())));
            let renew = |porter| Ok((porter, share.map_or(Ok(None), |share| self.renew_own(comm, key, &share.own))?));
            let renewed = porter.and_then(renew);
            let names = comm.agree(RESUME, renewed.as_ref().map(|(porter, _)| porter.name).map_err(Error::clone))?;
            outcome = match (renewed?, share) {
                ((porter, Some(own)), Some(Share { borrowed, .. })) => {
                    let peers: Vec<_> = borrowed.iter().map(|&(rank, _)| (rank, names[rank])).collect();
                    porter.swap(comm, own.as_fd(), &peers).and_then(|descriptors| {
                        let mut pairs = borrowed.iter().zip(descriptors);
                        // SAFETY: as in `release`.
                        pairs.try_for_each(|((_, part), theirs)| unsafe { pages(part)?.borrow(theirs.as_fd()) })
                    })
                }
                _ => Ok(()),
            };
        }
        comm.agree(RESUME, outcome.and_then(|()| self.restore(comm)))?;
        multicast::bind_again(comm, &self.windows)
    }

    fn renew_own(&self, comm: &Communicator, key: u32, own: &Arc<dyn Memory>) -> Result<Option<OwnedFd>> {
        // SAFETY: as in `release`.
        unsafe {
            let descriptor = pages(own)?.renew()?;
            // A zeroed scratch would admit a replay, and stays so if a peer dies before it is restored.
            if key == SCRATCH {
                comm.backend().write(own.address(), bytemuck::cast_slice(&self.refusal))?;
            }
            Ok(descriptor)
        }
    }

    fn restore(&self, comm: &Communicator) -> Result<()> {
        let (backend, scratches) = (&**comm.backend(), &comm.job.memory);
        // SAFETY: as in `release`; and all has pages again.
        unsafe {
            self.tables.iter().try_for_each(|tables| pages(tables)?.renew().map(drop))?;
            self.snapshot.restore(backend)?;
            backend.write(scratches[comm.seat.index].address(), bytemuck::cast_slice(&self.first_words))?;
        }
        self.windows.iter().try_for_each(|window| window.write_table(comm))?;
        direct_notices(comm, |index| scratches[index].address());
        match comm.job.settings.hooks.failing_resumes {
            Some((rank, failures)) if rank == comm.rank() && self.attempts.fetch_add(1, Relaxed) < failures => {
                Err(Error::OutOfMemory { bytes: 0, device: comm.device() })
            }
            _ => Ok(()),
        }
    }
}

fn direct_notices(comm: &Communicator, scratch_of: impl Fn(usize) -> u64) {
    let control = comm.job.health.control(comm.rank());
    (0..comm.registry.near.len()).for_each(|index| control.set_scratch(index as u32, scratch_of(index)));
}
