// SPDX-License-Identifier: Apache-2.0
//! Reads counters in device memory for the monitor. That takes the driver's thread, so no deadline depends on it.

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use quoit_kernels::abi::{Holdup, Leases, NetworkState, Scratch};
use quoit_transport::event_loop::{Context, Next, Task};

use crate::device::Memory;
use crate::memory::Registry;
use crate::monitor::{End, Event, Query};
use crate::trace::Recorder;

/// A kernel that has not polled in this time is busy, or is not running.
const POLLS_DUE: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// It keeps no device memory alive.
pub(crate) struct Inspector {
    registry: Weak<Registry>,
    recorder: Arc<Recorder>,
    /// As [`Node::states`](crate::memory::Node::states) gives them.
    scratch: Vec<Weak<dyn Memory>>,
    /// In the rank's own scratch, if the job spans hosts.
    state: NetworkState,
}

impl Inspector {
    pub(crate) fn new(
        registry: &Arc<Registry>,
        recorder: Arc<Recorder>,
        scratch: &[Arc<dyn Memory>],
        state: NetworkState,
    ) -> Inspector {
        let scratch = scratch.iter().map(Arc::downgrade).collect();
        Inspector { registry: Arc::downgrade(registry), recorder, scratch, state }
    }

    /// Finds the first call that a local rank did not complete. Its scratch outlives its process.
    pub(super) fn examine(&self, rank: usize) -> Option<Event> {
        let [turns, fault] = self.read(rank, |scratch| scratch.call_counter().address())?;
        Some(Event::Examined { rank, first_unfinished: Scratch::first_unfinished(turns, fault).get() })
    }

    /// Has every kernel of the rank's that is yet to begin leave at once, and then tells whether none is running.
    pub(super) fn fence(&self) -> Option<Event> {
        let registry = self.registry.upgrade()?;
        let _resident = registry.try_resident()?;
        let index = self.recorder.local_ranks.binary_search(&self.recorder.rank).ok()?;
        let mut words = vec![0; Scratch::FLAG_BYTES as usize / 8];
        let scratch = self.scratch[index].upgrade()?;
        // SAFETY: it is the rank's scratch, which is resident, and begins with its flags.
        unsafe {
            registry.backend.raise_flags(&[Scratch::at(scratch.address()).kernel_fault().address()]).ok()?;
            registry.backend.peek(scratch.address(), &mut words).ok()?;
        }
        Some(Event::Fenced(Leases::new(&words, index as u32).is_idle()))
    }

    /// A task that answers `query`, if the connections are the same before and after the kernel has looked at all of
    /// them and found nothing to do.
    pub(super) fn read_connections(
        self: Arc<Self>,
        query: Query,
        answer: impl Fn(Event) + Send + 'static,
    ) -> impl Task {
        let mut query = Some(query);
        let mut first_look: Option<FirstLook> = None;
        move |_: &Context| {
            let Some(pending) = &query else { return Next::Done };
            if first_look.is_none() {
                first_look = self.ends(&pending.peers).map(|ends| FirstLook::new(ends, self.idle_polls()));
            }
            let Some(look) = &mut first_look else { return Next::Done };
            if pending.is_in_messages() {
                match look.has_idled(self.idle_polls()) {
                    None => return Next::At(Instant::now() + POLL_INTERVAL),
                    Some(true) if self.ends(&pending.peers).as_ref() == Some(&look.ends) => {}
                    Some(_) => return Next::Done,
                }
            }
            if let Some(query) = query.take() {
                answer(Event::Connections(query, std::mem::take(&mut look.ends)));
            }
            Next::Done
        }
    }

    fn idle_polls(&self) -> u64 {
        // Acquire: the connections are read next.
        self.recorder.control.idle_polls().load(Acquire)
    }

    fn ends(&self, peers: &[usize]) -> Option<Vec<[End; 2]>> {
        peers.iter().map(|&peer| Some([self.end(peer, false)?, self.end(peer, true)?])).collect()
    }

    fn end(&self, peer: usize, receives: bool) -> Option<End> {
        let rank = self.recorder.rank;
        if let Ok(index) = self.recorder.local_ranks.binary_search(&peer) {
            let [begun] = self.read(rank, |scratch| scratch.messages(receives, index as u32).address())?;
            // A message that waits for its peer in one warp has begun, for all that matters here.
            let [ready] = self.read(rank, |scratch| scratch.ready(receives, index as u32).address())?;
            let holdup = if receives {
                let [credit] = self.read(rank, |scratch| scratch.inbox_position(true, index as u32).address())?;
                Holdup::full(begun, credit)
            } else {
                Holdup(self.read::<1>(rank, |scratch| scratch.holdup(index as u32).address())?[0])
            };
            let begun = if ready == begun.wrapping_add(1) { ready } else { begun };
            return Some(End { begun, is_moving: false, holdup });
        }
        let place = (peer < self.registry.upgrade()?.job.size).then(|| self.state.connection(peer as u32, receives))?;
        let words: [u64; 9] = self.read(rank, |_| place)?;
        let [begun, bytes, unmatched, .., holdup] = words;
        let [freed] = self.read(rank, |_| self.state.freed_records().address())?;
        let holdup = match receives {
            true if self.may_free_room_for(peer)? => Holdup::NONE,
            true => Holdup::full(begun, freed),
            false => Holdup(holdup),
        };
        Some(End { begun, is_moving: bytes | unmatched != 0, holdup })
    }

    /// Whether a receive from another remote rank is open. They all share one inbox, in which that may yet make room.
    fn may_free_room_for(&self, peer: usize) -> Option<bool> {
        let registry = self.registry.upgrade()?;
        let _resident = registry.try_resident()?;
        let first = self.state.connection(0, false);
        let place = |rank: usize| ((self.state.connection(rank as u32, true) - first) / 8) as usize;
        let mut words = vec![0; place(registry.job.size - 1) + 3];
        // SAFETY: the connections are in the rank's own scratch, which is resident.
        unsafe { registry.backend.peek(first, &mut words) }.ok()?;
        let is_open = |rank| words[place(rank) + 1] | words[place(rank) + 2] != 0;
        let mut others = (0..registry.job.size)
            .filter(|&rank| rank != peer && self.recorder.local_ranks.binary_search(&rank).is_err());
        Some(others.any(is_open))
    }

    /// Reads flags in the scratch of `owner`, which is a rank of this host.
    fn read<const N: usize>(&self, owner: usize, first: impl Fn(Scratch) -> u64) -> Option<[u64; N]> {
        let registry = self.registry.upgrade()?;
        let _resident = registry.try_resident()?;
        let scratch = self.scratch[self.recorder.local_ranks.binary_search(&owner).ok()?].upgrade()?;
        let mut words = [0; N];
        // SAFETY: the backend has mapped the scratch, which is resident, and the callers name flags in it.
        unsafe { registry.backend.peek(first(Scratch::at(scratch.address())), &mut words) }.ok().map(|()| words)
    }
}

/// A rank's connections, and what its kernel has done since they were read.
struct FirstLook {
    ends: Vec<[End; 2]>,
    time: Instant,
    idle_polls: u64,
    rises: u32,
}

impl FirstLook {
    fn new(ends: Vec<[End; 2]>, idle_polls: u64) -> FirstLook {
        FirstLook { ends, time: Instant::now(), idle_polls, rises: 0 }
    }

    /// Whether the kernel has made a whole poll in vain, or None if that is not yet known. The count falls when a
    /// message moves, and its first rise may be from a poll that began earlier.
    fn has_idled(&mut self, idle_polls: u64) -> Option<bool> {
        if idle_polls < self.idle_polls {
            return Some(false);
        }
        self.rises += u32::from(idle_polls > self.idle_polls);
        self.idle_polls = idle_polls;
        (self.rises == 2 || self.time.elapsed() >= POLLS_DUE).then_some(self.rises == 2)
    }
}
