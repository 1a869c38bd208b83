// SPDX-License-Identifier: Apache-2.0
//! What an `ncclComm_t` stands for, from before its communicator is made until it is freed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use quoit::tools::nccl::Variables;
use quoit::tools::{self, Refused};
use quoit::{AbortHandle, Communicator, Config, Op, UniqueId};

use crate::channels::Channels;
use crate::failure::{Failure, Result, invalid, misuse};
use crate::handles::{Handle, Registry};
use crate::options::Options;
use crate::placement::Placement;
use crate::{config, lock, log};

pub(crate) static COMMS: Registry<Comm> = Registry::new("communicator");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Active,
    Revoked,
    /// Revoked by a shrink, or failed and then shrunk or grown. It may still be finalized.
    Shrunk,
    Finalized,
    Freed,
}

pub(crate) struct Comm {
    /// Rises in the order in which the caller asked for communicators.
    pub(crate) serial: Handle,
    pub(crate) placement: Placement,
    pub(crate) options: Options,
    /// What its communicator is made with.
    pub(crate) config: Config,
    is_rail_only: bool,
    /// How many [`Busy`] there are for it.
    busy: AtomicUsize,
    /// The first failure of a job in the background, or of its making.
    failure: Mutex<Option<Failure>>,
    /// What `ncclCommGetUniqueId` last gave, until a grow takes it.
    pub(crate) grow_id: Mutex<Option<UniqueId>>,
    pub(crate) operators: Mutex<BTreeMap<c_int, Op>>,
    pub(crate) registrations: Mutex<BTreeSet<Handle>>,
    channels: Mutex<Option<Arc<Channels>>>,
    phase: Mutex<Phase>,
    abort: AbortHandle,
    made: OnceLock<Communicator>,
}

/// Keeps a communicator in progress until it is dropped.
pub(crate) struct Busy(Arc<Comm>);

impl Drop for Busy {
    fn drop(&mut self) {
        // Release: pairs with `Comm::is_busy`.
        self.0.busy.fetch_sub(1, Release);
    }
}

impl Comm {
    pub(crate) fn new(placement: Placement, options: Options) -> Result<Arc<Comm>> {
        log::start();
        let variables = Variables::read();
        let abort = AbortHandle::new();
        let is_blocking = variables.switch("NCCL_COMM_BLOCKING").unwrap_or(options.is_blocking);
        Ok(Arc::new(Comm {
            serial: Handle::new(),
            placement,
            options: Options { is_blocking, ..options },
            config: config::from(&variables, options)?.abort_handle(abort.clone()),
            is_rail_only: variables.switch("NCCL_CROSS_NIC") == Some(false),
            busy: AtomicUsize::new(0),
            failure: Mutex::default(),
            grow_id: Mutex::default(),
            operators: Mutex::default(),
            registrations: Mutex::default(),
            channels: Mutex::default(),
            phase: Mutex::new(Phase::Active),
            abort,
            made: OnceLock::new(),
        }))
    }

    pub(crate) fn adopt(&self, made: Communicator) -> Result<()> {
        let (rank, size, hosts) = (made.rank(), made.size(), made.properties().host_count());
        let place = if crate::IS_ON_CPU { "the CPU".into() } else { format!("cuda:{}", self.placement.ordinal) };
        tracing::info!("rank {rank} of {size} is ready on {place}; hosts: {hosts}");
        self.made.get_or_init(|| made);
        if self.options.makes_channels_at_once { self.channels().map(drop) } else { Ok(()) }
    }

    pub(crate) fn is_made(&self) -> bool {
        self.made.get().is_some()
    }

    pub(crate) fn is_busy(&self) -> bool {
        // Acquire: the caller goes on to read what the jobs left.
        self.busy.load(Acquire) > 0
    }

    pub(crate) fn occupy(self: &Arc<Self>) -> Busy {
        // Relaxed: it vouches for nothing yet.
        self.busy.fetch_add(1, Relaxed);
        Busy(Arc::clone(self))
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        lock(&self.failure).clone()
    }

    pub(crate) fn note_failure(&self, failure: Failure) {
        lock(&self.failure).get_or_insert(failure);
    }

    /// For a caller who is recovering from it, and who will poll for how that goes.
    pub(crate) fn forget_failure(&self) {
        *lock(&self.failure) = None;
    }

    /// Takes it out of use, so that its faults are no longer reported. One that the caller has revoked stays so.
    pub(crate) fn retire(&self) {
        let _ = self.enter(Phase::Shrunk, &[Phase::Active]);
    }

    /// The communicator, whatever has become of it since it was made.
    pub(crate) fn made(&self) -> Result<&Communicator> {
        self.made.get().ok_or_else(|| self.failure().unwrap_or_else(not_ready))
    }

    /// The same, unless a job is under way.
    pub(crate) fn ready(&self) -> Result<&Communicator> {
        if self.is_busy() { Err(not_ready()) } else { self.made() }
    }

    /// The same, if it can take calls.
    pub(crate) fn usable(&self) -> Result<&Communicator> {
        let made = self.ready()?;
        match self.phase() {
            Phase::Active => self.health().map(|()| made),
            phase => Err(misuse!("the communicator of rank {} {}", made.rank(), phase.describe())),
        }
    }

    /// What `ncclCommGetAsyncError` reports.
    pub(crate) fn state(&self) -> Result<()> {
        match self.phase() {
            _ if self.is_busy() => Err(Failure::IN_PROGRESS),
            // The caller has dealt with any fault, and is polling for what it did about it.
            Phase::Revoked | Phase::Shrunk => self.failure().map_or(Ok(()), Err),
            _ => self.health(),
        }
    }

    fn health(&self) -> Result<()> {
        match (self.failure(), self.made.get()) {
            (Some(failure), _) => Err(failure),
            (None, Some(made)) => Ok(made.check()?),
            (None, None) => Err(Failure::IN_PROGRESS),
        }
    }

    pub(crate) fn note_refusal(&self, what: Refused, function: &str, failure: &Failure) {
        if let Some(made) = self.made.get() {
            tools::note_refusal(made, what, function, &failure.message);
        }
    }

    pub(crate) fn has_channels(&self) -> bool {
        lock(&self.channels).is_some()
    }

    /// Those for one-sided calls. The first time, all ranks must ask for them together.
    pub(crate) fn channels(&self) -> Result<Arc<Channels>> {
        let made = self.made()?;
        match &mut *lock(&self.channels) {
            Some(channels) => Ok(Arc::clone(channels)),
            none => {
                Ok(Arc::clone(none.insert(Arc::new(Channels::new(made, self.options.signals(), self.is_rail_only)?))))
            }
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        *lock(&self.phase)
    }

    /// Moves on to `next` from one of the `earlier` phases.
    pub(crate) fn enter(&self, next: Phase, earlier: &[Phase]) -> Result<()> {
        let mut phase = lock(&self.phase);
        if !earlier.contains(&phase) {
            return Err(invalid!("the communicator {}", phase.describe()));
        }
        *phase = next;
        Ok(())
    }

    /// Ends its calls and its jobs, or its making. It never blocks.
    pub(crate) fn abort(&self) {
        self.abort.abort();
    }

    /// Waits for its work, which has a fault or an abort to end it.
    ///
    /// An error says that a late peer may yet write to one of its windows. It counts as freed all the same.
    pub(crate) fn close(&self) -> Result<()> {
        while self.is_busy() {
            thread::sleep(Duration::from_millis(1));
        }
        let mut reclaimed = Ok(());
        if let Some(made) = self.made.get() {
            if made.check().and_then(|()| made.synchronize()).is_err() {
                reclaimed = made.abort_and_reclaim();
                // The caller may free its buffers once the aborted calls have ended.
                let _ = made.synchronize();
            }
            let (rank, size, calls) = (made.rank(), made.size(), made.last_completed_call());
            tracing::info!("rank {rank} of {size} is closed after {calls} collectives");
        }
        *lock(&self.phase) = Phase::Freed;
        Ok(reclaimed?)
    }
}

impl Phase {
    fn describe(self) -> &'static str {
        match self {
            Phase::Active => "is in use",
            Phase::Revoked => "has been revoked",
            Phase::Shrunk => "has been revoked by a shrink or a grow",
            Phase::Finalized => "has been finalized",
            Phase::Freed => "has been freed",
        }
    }
}

fn not_ready() -> Failure {
    invalid!("the communicator is not ready; end the group, or poll ncclCommGetAsyncError until it is")
}
