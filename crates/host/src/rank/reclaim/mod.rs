// SPDX-License-Identifier: Apache-2.0
//! Taking a rank's windows back, so that no peer, proxy or NIC can change their memory again.
//!
//! New writers are refused, and those that have begun get a moment to end. One that is stopped or frozen never does, and a
//! pointer may be used at any time. The memory then gets new pages, and the writer is left with the old ones.

mod pages;
mod writers;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use quoit_transport::fork::PerProcess;

use crate::device::Backend;
use crate::memory::Access;
use crate::memory::Region;
use crate::memory::Registry;
use crate::monitor::Health;
use crate::rank::join::{Job, Seat};
use crate::{Communicator, Error, Purpose, Result, lock};

/// How long another process gets to leave a window before it is left with the old pages.
const GRACE: Duration = Duration::from_secs(1);
/// How long a writer is waited for that cannot be left so, or that is not known to be at fault.
const PATIENCE: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_micros(500);

/// All in this process that have had windows. Its lock is also held while pages are replaced.
static RECLAIMERS: PerProcess<Mutex<Vec<Weak<Reclaimer>>>> = PerProcess::new();

pub(crate) struct Reclaimer {
    job: Arc<Job>,
    rank: usize,
    registry: Arc<Registry>,
    backend: Arc<dyn Backend>,
    /// The rank's place on its host.
    index: usize,
    loans: Mutex<Vec<Arc<Loan>>>,
    /// The ranks of the host that a shrink has left out, one bit each. Relaxed: it stands alone.
    outcasts: AtomicU64,
    /// Held through a reclaim, so that a second returns no sooner than the first.
    turn: Mutex<()>,
}

/// A window's memory, for as long as peers may write to it. That can be longer than the window lasts.
struct Loan {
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
    /// Relaxed: it only says when the loan may be forgotten.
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

impl Communicator {
    /// Does what [`revoke`](Self::revoke) does, and returns once no peer, proxy or NIC can change the memory of this rank's
    /// windows again. Held streams go on only then. A shrink does the same after a fault, and so does a drop of the
    /// communicator, or of a window on registered memory.
    ///
    /// If another process is stopped while it writes, or holds a pointer, that takes a second, and the memory gets new pages
    /// with the same contents. Nothing of the caller's may be using the allocation meanwhile, and any other communicator that
    /// has a window in it fails.
    pub fn revoke_and_reclaim(&self) -> Result<()> {
        self.refuse_if_inherited()?;
        self.reclaimer.after(|| self.revoke(), Scope::All)
    }

    /// The same for [`abort`](Self::abort).
    pub fn abort_and_reclaim(&self) -> Result<()> {
        if self.is_inherited() {
            return Ok(());
        }
        self.reclaimer.after(|| self.abort(), Scope::All)
    }
}

impl Reclaimer {
    pub(crate) fn new(job: &Arc<Job>, registry: &Arc<Registry>, seat: &Seat) -> Arc<Reclaimer> {
        let (job, registry, backend, index) = (job.clone(), registry.clone(), seat.backend.clone(), seat.index);
        let (loans, outcasts, turn) = Default::default();
        Arc::new(Reclaimer { rank: registry.near[index], job, registry, backend, index, loans, outcasts, turn })
    }

    pub(crate) fn lend(self: &Arc<Self>, window: &Arc<Region>) {
        let Some(access) = window.access.clone() else { return };
        let (Region { key, bytes, is_mapped, .. }, address) = (&**window, window.address());
        let is_registered = window.purpose == Purpose::Registered;
        let loan = Loan {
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
        let mut loans = lock(&self.loans);
        // In this order: a call lets go of its windows only after it has reported any failure.
        let is_over =
            |loan: &Loan| loan.window.strong_count() == 0 && loan.access.writers() == [0; 2] && !self.has_failed();
        loans.retain(|loan| !(loan.is_dropped.load(Relaxed) && is_over(loan)));
        loans.push(Arc::new(loan));
    }

    /// Whether a rank that has gone may yet write to a window, though no call has failed.
    pub(crate) fn has_lost_a_borrower(&self) -> bool {
        self.job.health.has_any_departed() && !lock(&self.loans).is_empty()
    }

    /// Stops the rank and takes all its windows back, if the communicator has failed.
    pub(crate) fn reclaim_if_failed(&self) -> Result<()> {
        if lock(&self.loans).is_empty() || !self.has_failed() {
            return Ok(());
        }
        let (health, rank) = (&self.job.health, self.rank);
        health.check(rank).unwrap_or_else(|error| health.stop(rank, error));
        self.reclaim(Scope::All)
    }

    /// For a communicator that is being dropped, and that `leave` stops.
    pub(crate) fn reclaim_on_leaving(&self, leave: impl FnOnce()) {
        // First, as peers that are leaving too may be waiting for this.
        self.registry.forget_pointers();
        self.complain(self.after(leave, Scope::Registered { has_failed: self.has_failed() }));
    }

    /// Notes that this rank goes on without `ranks`, and so cannot agree with them on when their pointers are out of use.
    pub(crate) fn note_outcasts(&self, ranks: &[usize]) {
        self.outcasts.fetch_or(self.ranks_that(|rank| ranks.contains(&rank)), Relaxed);
    }

    /// For a window that is being dropped. A communicator that has not failed goes on, if the writers leave in time.
    pub(crate) fn reclaim_dropped(&self, key: u32) {
        let mut loans = lock(&self.loans);
        let Some(place) = loans.iter().position(|loan| loan.key == key && !loan.is_dropped.load(Relaxed)) else {
            return;
        };
        if !loans[place].is_registered {
            loans.remove(place);
            return;
        }
        let (loan, began) = (Arc::clone(&loans[place]), Instant::now());
        drop(loans);
        loan.access.close();
        loan.is_dropped.store(true, Relaxed);
        // A suspended rank's proxies are parked, and so cannot tell far writers to stop.
        while !self.has_failed() && self.registry.resident().is_ok() {
            let (writers, gone) = (self.writers(&loan, false), self.gone());
            if writers == 0 {
                break;
            } else if began.elapsed() > if writers & gone == 0 { PATIENCE } else { GRACE } {
                self.job.health.stop(self.rank, self.still_writing(writers));
            }
            thread::sleep(NAP);
        }
        self.complain(self.reclaim_if_failed());
    }

    /// A drop has no caller to return an error to.
    fn complain(&self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| Health::warn_on_stderr(self.rank, &error));
    }

    fn has_failed(&self) -> bool {
        self.job.health.has_fault() || self.job.health.is_stopping(self.rank)
    }

    /// The work behind a failed call must not meet its memory while that gets new pages.
    fn after(&self, stop: impl FnOnce(), scope: Scope) -> Result<()> {
        self.job.health.holding_streams(self.rank, || {
            stop();
            self.reclaim(scope)
        })
    }

    /// The rank has been stopped.
    fn reclaim(&self, scope: Scope) -> Result<()> {
        let _turn = lock(&self.turn);
        let mut loans = lock(&self.loans).clone();
        loans.retain(|loan| scope == Scope::All || loan.is_registered);
        // A context that has died has no memory left to guard.
        let late = self
            .shut_out(&loans, scope)
            .or_else(|error| self.backend.pulse().map_or(Ok(Vec::new()), |()| Err(error)))?;
        for loan in &late {
            self.job.health.prolong_hold(self.rank);
            self.replace_pages(loan).map_err(|error| {
                Error::system(format_args!(
                    "a late peer may yet write to window {}, which could not get new pages: {error}",
                    loan.key
                ))
            })?;
        }
        lock(&self.loans).clear();
        self.registry.note_reclaimed();
        Ok(())
    }
}
