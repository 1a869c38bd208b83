// SPDX-License-Identifier: Apache-2.0
//! Taking a rank's windows back, so that no peer, proxy or NIC can change their memory again.
//!
//! New writers are refused, and those that have begun get a moment to end. One that is stopped or frozen never does, and a
//! pointer may be used at any time. The memory then gets new pages, and the writer is left with the old ones.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use quoit_kernels::abi::{Leases, Scratch};
use quoit_transport::control::Ranks;
use quoit_transport::fork::PerProcess;

use super::resources::Resources;
use crate::base::job::Faults;
use crate::base::stderr;
use crate::device::{Backend, Memory};
use crate::memory::{Access, Region, Registry};
use crate::monitor::Event;
use crate::runtime::MonitorHandle;
use crate::{Error, Purpose, Result, lock};

/// How long another process gets to leave a window before it is left with the old pages.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// How long a writer is waited for that cannot be left so, or that is not known to be at fault.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// All in this process that have had windows. Its lock is also held while pages are replaced.
static RECLAIMERS: PerProcess<Mutex<Vec<Weak<Reclaimer>>>> = PerProcess::new();

pub(crate) struct Reclaimer {
    monitor: Arc<MonitorHandle>,
    resources: Arc<Resources>,
    rank: usize,
    registry: Arc<Registry>,
    backend: Arc<dyn Backend>,
    /// The rank's place on its host.
    index: usize,
    exposures: Mutex<Vec<Arc<Exposure>>>,
    /// The ranks of the host that a shrink has left out, one bit each. Relaxed: it stands alone.
    excluded: AtomicU64,
    /// Held through a reclaim, so that a second returns no sooner than the first.
    reclaiming: Mutex<()>,
}

/// A window's memory, for as long as peers may write to it. That can be longer than the window lasts.
struct Exposure {
    key: u32,
    address: u64,
    bytes: usize,
    window: Weak<Region>,
    access: Arc<Access>,
    is_registered: bool,
    /// Whether peers have mappings of their own, so that new pages keep them out.
    is_mapped: bool,
    /// For registered memory that is mapped, which allocation it was in.
    allocation: Option<u64>,
    /// Relaxed: it only says when the exposure may be forgotten.
    is_dropped: AtomicBool,
}

/// Which windows to take back.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    All,
    /// The communicator is being dropped, and its own windows with it. Unless it has failed, pointers to the others are
    /// the business of the program, as they are at any time before.
    Registered {
        has_failed: bool,
    },
    /// Those in an allocation that is about to get new pages, so that only the rank's own kernels and proxies matter.
    Replaced,
}

impl Reclaimer {
    pub(super) fn new(registry: &Arc<Registry>, monitor: &Arc<MonitorHandle>, resources: &Arc<Resources>) -> Reclaimer {
        Reclaimer {
            monitor: Arc::clone(monitor),
            resources: Arc::clone(resources),
            rank: registry.job.rank,
            registry: Arc::clone(registry),
            backend: Arc::clone(&registry.backend),
            index: registry.job.local_rank,
            exposures: Mutex::default(),
            excluded: AtomicU64::new(0),
            reclaiming: Mutex::default(),
        }
    }

    /// Takes all the rank's windows back, once `stop` has stopped it.
    pub(crate) fn reclaim_all(&self, stop: impl FnOnce()) -> Result<()> {
        self.after(stop, Scope::All)
    }

    pub(crate) fn add_window(self: &Arc<Self>, window: &Arc<Region>) {
        let Some(access) = window.access.clone() else { return };
        let (Region { key, bytes, is_mapped, .. }, address) = (&**window, window.address());
        let is_registered = window.purpose == Purpose::Registered;
        let exposure = Exposure {
            key: *key,
            address,
            bytes: *bytes,
            window: Arc::downgrade(window),
            access,
            is_registered,
            is_mapped: *is_mapped,
            allocation: (is_registered && *is_mapped).then(|| self.backend.allocation_id(address)).flatten(),
            is_dropped: AtomicBool::new(false),
        };
        let (mut all, own) = (lock(&RECLAIMERS), Arc::downgrade(self));
        all.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&own));
        all.push(own);
        let mut exposures = lock(&self.exposures);
        // In this order: a call lets go of its windows only after it has reported any failure.
        let is_over = |exposure: &Exposure| {
            exposure.window.strong_count() == 0 && exposure.access.writers() == [0; 2] && !self.has_failed()
        };
        exposures.retain(|exposure| !(exposure.is_dropped.load(Relaxed) && is_over(exposure)));
        exposures.push(Arc::new(exposure));
    }

    /// Whether a rank that has gone may yet write to a window, though no call has failed.
    pub(crate) fn has_lost_a_writer(&self) -> bool {
        self.monitor.has_any_departed() && !lock(&self.exposures).is_empty()
    }

    /// Stops the rank and takes all its windows back, if the communicator has failed.
    pub(crate) fn reclaim_if_failed(&self) -> Result<()> {
        if lock(&self.exposures).is_empty() || !self.has_failed() {
            return Ok(());
        }
        if let Err(error) = self.monitor.check() {
            self.monitor.stop(error);
        }
        self.reclaim(Scope::All)
    }

    /// For a communicator that is being dropped, and that `leave` stops.
    pub(crate) fn reclaim_on_leaving(&self, leave: impl FnOnce()) {
        // First, as peers that are leaving too may be waiting for this.
        self.registry.forget_pointers();
        self.report(self.after(leave, Scope::Registered { has_failed: self.has_failed() }));
    }

    /// Notes that this rank goes on without `ranks`, and so cannot agree with them on when their pointers are out of use.
    pub(crate) fn note_excluded(&self, ranks: &[usize]) {
        self.excluded.fetch_or(self.ranks_that(|rank| ranks.contains(&rank)), Relaxed);
    }

    /// For a window that is being dropped. A communicator that has not failed goes on, if the writers leave in time.
    pub(crate) fn reclaim_dropped(&self, key: u32) {
        let mut exposures = lock(&self.exposures);
        let Some(place) =
            exposures.iter().position(|exposure| exposure.key == key && !exposure.is_dropped.load(Relaxed))
        else {
            return;
        };
        if !exposures[place].is_registered {
            exposures.remove(place);
            return;
        }
        let (exposure, began) = (Arc::clone(&exposures[place]), Instant::now());
        drop(exposures);
        exposure.access.close();
        exposure.is_dropped.store(true, Relaxed);
        // A suspended rank's proxies are parked, and so cannot tell remote writers to stop.
        while !self.has_failed() && self.registry.resident().is_ok() {
            let (writers, gone) = (self.writers(&exposure, false), self.gone());
            if writers == 0 {
                break;
            } else if began.elapsed() > if writers & gone == 0 { WRITER_TIMEOUT } else { GRACE_PERIOD } {
                self.monitor.stop(self.still_writing(writers));
            }
            thread::sleep(POLL_INTERVAL);
        }
        self.report(self.reclaim_if_failed());
    }

    /// A drop has no caller to return an error to.
    fn report(&self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| stderr::print_error(self.rank, &error));
    }

    fn has_failed(&self) -> bool {
        self.monitor.has_fault() || self.monitor.is_stopping()
    }

    /// The work behind a failed call must not meet its memory while that gets new pages.
    fn after(&self, stop: impl FnOnce(), scope: Scope) -> Result<()> {
        self.monitor.handle(Event::ReclaimBegan);
        stop();
        let outcome = self.reclaim(scope);
        self.monitor.handle(Event::ReclaimEnded);
        outcome
    }

    /// The rank has been stopped.
    fn reclaim(&self, scope: Scope) -> Result<()> {
        let _reclaiming = lock(&self.reclaiming);
        let mut exposures = lock(&self.exposures).clone();
        exposures.retain(|exposure| scope == Scope::All || exposure.is_registered);
        // A context that has died has no memory left to guard.
        let late = self
            .shut_out(&exposures, scope)
            .or_else(|error| self.backend.check_alive().map_or(Ok(Vec::new()), |()| Err(error)))?;
        for exposure in &late {
            self.monitor.handle(Event::ReclaimProgressed);
            self.replace_pages(exposure).map_err(|error| {
                Error::system(format_args!(
                    "a late peer may yet write to window {}, which could not get new pages: {error}",
                    exposure.key
                ))
            })?;
        }
        lock(&self.exposures).clear();
        self.registry.note_reclaimed();
        Ok(())
    }
}

/// Finding who may still write to the windows, and waiting for them. Sets of ranks have a bit for each of the host's.
impl Reclaimer {
    /// Refuses new writers, and waits for the others. Returns the exposures that other processes may still write to, and then
    /// no kernel of this rank's is at work.
    fn shut_out(&self, exposures: &[Arc<Exposure>], scope: Scope) -> Result<Vec<Arc<Exposure>>> {
        if exposures.is_empty() {
            return Ok(Vec::new());
        }
        exposures.iter().for_each(|exposure| {
            if scope == Scope::All { exposure.access.close_all() } else { exposure.access.close() }
        });
        // While the rank is suspended no kernel leases, the scratch regions have no pages, and nor have quoit's own windows.
        let resident = self.registry.resident().ok();
        let own = 1 << self.index;
        if resident.is_some() {
            self.revoke_leases()?;
        }
        let (began, mut words) = (Instant::now(), vec![0; Scratch::FLAG_BYTES as usize / 8]);
        loop {
            self.monitor.handle(Event::ReclaimProgressed);
            if resident.is_some() {
                // SAFETY: the scratch is mapped while the rank is resident, and begins with its flags.
                unsafe { self.backend.peek(self.resources.node.state.address(), &mut words) }?;
            }
            // Through host memory no rank lends its buffers, and the state shows no lease.
            let leases = Leases::new(&words, self.index as u32);
            // New pages keep out only those that have mappings of their own.
            let mut inseparable = if leases.is_idle() || self.monitor.is_holding() { 0 } else { own };
            let (mut late, holders) = (Vec::new(), leases.holders() & !self.dead());
            for exposure in exposures.iter().filter(|exposure| exposure.is_registered || resident.is_some()) {
                let holders = if leases.may_reach(exposure.key) { holders } else { 0 };
                let writers = holders | self.writers(exposure, scope != Scope::Registered { has_failed: false });
                inseparable |= if exposure.is_mapped { writers & own } else { writers };
                late.extend((writers != 0).then(|| Arc::clone(exposure)));
            }
            let is_overdue = began.elapsed() > GRACE_PERIOD || scope == Scope::Replaced;
            if inseparable == 0 && is_overdue || late.is_empty() && scope != Scope::Replaced {
                return Ok(late);
            } else if began.elapsed() > WRITER_TIMEOUT {
                return Err(self.still_writing(inseparable));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// After this the rank's queued calls offer nothing, and no peer's block begins a lease.
    fn revoke_leases(&self) -> Result<()> {
        let node = &self.resources.node;
        let flag_in = |(index, memory): (usize, &Arc<dyn Memory>)| {
            // SAFETY: it is a rank's scratch.
            let scratch = unsafe { Scratch::at(memory.address()) };
            if index == node.index { node.state_flags().kernel_fault() } else { scratch.peer_failed() }.address()
        };
        let flags: Vec<_> = node.scratches.iter().enumerate().map(flag_in).collect();
        // SAFETY: the caller keeps the rank resident, and so all the scratch mapped.
        unsafe { self.backend.raise_flags(&flags) }
    }

    /// The living ranks that may write to an exposure other than by a call.
    fn writers(&self, exposure: &Exposure, has_failed: bool) -> u64 {
        let [copiers, holders] = exposure.access.writers();
        let distrusted = match (exposure.is_mapped, has_failed) {
            // Kernels of this process are the caller's to end.
            (false, _) => 0,
            (true, true) => u64::MAX,
            (true, false) => self.gone(),
        };
        (copiers | holders & distrusted) & !self.dead()
    }

    /// The ranks that have departed, or that this one has gone on without.
    fn gone(&self) -> u64 {
        self.ranks_that(|rank| self.monitor.has_departed(rank)) | self.excluded.load(Relaxed)
    }

    fn dead(&self) -> u64 {
        self.ranks_that(|rank| self.monitor.is_dead(rank))
    }

    fn ranks_that(&self, holds: impl Fn(usize) -> bool) -> u64 {
        self.registry.job.local_ranks.iter().enumerate().map(|(index, &rank)| u64::from(holds(rank)) << index).sum()
    }

    fn still_writing(&self, writers: u64) -> Error {
        let local_ranks = self.registry.job.local_ranks.iter().enumerate();
        let ranks: Vec<_> = local_ranks.filter(|(index, _)| writers >> index & 1 != 0).map(|(_, &rank)| rank).collect();
        let (writers, own) = (Ranks(&ranks), self.rank);
        Error::system(format_args!(
            "a kernel or a proxy of {writers} is still writing to a window that rank {own} takes back"
        ))
    }
}

/// Giving a window's allocation new pages, which concerns every communicator that has a window there.
impl Reclaimer {
    fn replace_pages(&self, exposure: &Exposure) -> Result<()> {
        let (all, window) = (lock(&RECLAIMERS), exposure.window.upgrade());
        let allocation = self.backend.allocation_id(exposure.address);
        let is_there = if exposure.is_registered {
            allocation.is_some() && allocation == exposure.allocation
        } else {
            window.is_some()
        };
        if !is_there {
            // It has been freed, or has new pages already.
            return Ok(());
        }
        tracing::warn!(rank = self.rank, window = exposure.key, "a window gets new pages, to keep out a late peer");
        let is_other =
            |other: &Arc<Reclaimer>| !std::ptr::eq(&**other, self) && Arc::ptr_eq(&other.backend, &self.backend);
        if let Some(allocation) = allocation {
            all.iter().filter_map(Weak::upgrade).filter(is_other).try_for_each(|other| other.fail_if_in(allocation))?;
        }
        // SAFETY: the range is in the allocation that was exported for it, or is the whole of a window that is held.
        unsafe { self.backend.replace_pages(exposure.address, exposure.bytes) }
    }

    /// The rank's peers keep the old pages, so its calls would miss what they write.
    fn fail_if_in(&self, allocation: u64) -> Result<()> {
        let mut exposures = lock(&self.exposures).clone();
        exposures.retain(|exposure| {
            exposure.window.strong_count() > 0 && self.backend.allocation_id(exposure.address) == Some(allocation)
        });
        if !exposures.is_empty() {
            let reason = "the memory of a window got new pages, to keep out a late peer of another communicator";
            self.monitor.stop(Error::system(reason));
        }
        self.shut_out(&exposures, Scope::Replaced).map(drop)
    }
}
