// SPDX-License-Identifier: Apache-2.0
//! A job's error state, for all its ranks if they were made together, or else for one that joined.
//! Nothing here waits for a device, and only the inspector's thread makes driver calls.

mod bridge;
mod courier;
mod deadlock;
mod departure;
mod diagnosis;
mod doom;
mod farewell;

mod hold;
mod inquiry;
mod inspector;
mod recording;
mod story;
mod watchdog;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::{Duration, Instant};

use crate::base::departures::{Departures as Subscribers, Subscription};
pub(crate) use bridge::Bridge;
use courier::Courier;
use crossbeam::channel::{self, Receiver, Sender};
use departure::Departures;
pub(crate) use farewell::say_goodbye_at_exit;
pub(crate) use inspector::Evidence;
use inspector::Task;
use quoit_kernels::abi::{CallNumber, Commands, Control};
use quoit_transport::control::Mesh;
use recording::Aftermath;
use story::Story;
pub(crate) use watchdog::Watchdog;

use crate::base::config::Settings;
use crate::device::Memory;
use crate::memory::Placement;
use crate::trace::{Recorder, Timeline};
use crate::{Error, Result, lock};

/// One rank's part of the state. Only `stopped` vouches for other memory, so its other atomics are relaxed.
struct Record {
    control: Control,
    recorder: Arc<Recorder>,
    /// The first error that this rank has been told of, or caused.
    error: OnceLock<Error>,
    aftermath: Aftermath,
    /// Whether its host has stopped it for a reason other than a drop.
    stopped: AtomicBool,
    /// Whether it has run calls on a caller's stream, where nobody may be checking for errors.
    unwatched: AtomicBool,
    resigned: AtomicBool,
    /// Until when its held streams stay held, whatever is ordered.
    held_until: Mutex<Option<Instant>>,
    mesh: OnceLock<Arc<Mesh>>,
    /// Read while its device memory is used from the host, or while work on that is queued.
    is_suspended: Arc<RwLock<bool>>,
    /// Those of its calls, by their digests, if they are being checked.
    placements: Mutex<BTreeMap<u16, Placement>>,
}

pub(crate) struct Health {
    /// The same for all of a job's ranks.
    pub(crate) job: u128,
    size: usize,
    /// The ranks of this host.
    pub(crate) near: Vec<usize>,
    bridges: bridge::Bridges,
    /// For the ranks from `first` on.
    records: Vec<Record>,
    first: usize,
    /// Also held to add bits to a control word, which the device may not let the host do atomically.
    departures: Mutex<Departures>,
    /// The first failed call to be explained, so that every rank tells the same story.
    fault: OnceLock<Error>,
    timeout: Duration,
    courier: Option<Courier>,
    timeline: OnceLock<Timeline>,
    /// For the inspector.
    tasks: (Sender<Task>, Receiver<Task>),
}

impl Health {
    /// Takes a control block for each rank of the job.
    pub(crate) fn shared(job: u128, blocks: Vec<Arc<dyn Memory>>, settings: &Settings) -> Health {
        let size = blocks.len();
        Health::new(job, (0, size), (0..size).collect(), blocks, settings)
    }

    /// Takes the control block of the rank that has `mesh`.
    pub(crate) fn joined(
        job: u128,
        block: Arc<dyn Memory>,
        settings: &Settings,
        near: Vec<usize>,
        mesh: Arc<Mesh>,
    ) -> Health {
        let health = Health::new(job, (mesh.rank(), mesh.size()), near, vec![block], settings);
        Health { courier: Some(Courier::new(mesh)), ..health }
    }

    fn new(
        job: u128,
        (first, size): (usize, usize),
        near: Vec<usize>,
        blocks: Vec<Arc<dyn Memory>>,
        settings: &Settings,
    ) -> Health {
        let record = |(rank, memory): (usize, Arc<dyn Memory>)| {
            // SAFETY: a backend's control blocks are zeroed and mapped at one address, and the recorder keeps it.
            let control = unsafe { Control::at(memory.address()) };
            Record {
                control,
                recorder: Arc::new(Recorder::new(
                    (rank, size),
                    &near,
                    (control, memory),
                    settings.hooks.counters_start,
                )),
                error: OnceLock::new(),
                aftermath: Aftermath::new(),
                stopped: AtomicBool::new(false),
                unwatched: AtomicBool::new(false),
                resigned: AtomicBool::new(false),
                held_until: Mutex::default(),
                mesh: OnceLock::new(),
                is_suspended: Arc::default(),
                placements: Mutex::default(),
            }
        };
        Health {
            job,
            size,
            records: (first..).zip(blocks).map(record).collect(),
            near,
            bridges: OnceLock::new(),
            first,
            departures: Mutex::default(),
            fault: OnceLock::new(),
            timeout: settings.timeout,
            courier: None,
            timeline: OnceLock::new(),
            tasks: channel::unbounded(),
        }
    }

    /// The ranks that have records here.
    pub(crate) fn ranks(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.records.len()
    }

    fn is_here(&self, rank: usize) -> bool {
        self.ranks().contains(&rank)
    }

    fn spans_hosts(&self) -> bool {
        self.near.len() < self.size
    }

    fn record(&self, rank: usize) -> &Record {
        &self.records[rank - self.first]
    }

    pub(crate) fn control(&self, rank: usize) -> Control {
        self.record(rank).control
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn suspension(&self, rank: usize) -> &Arc<RwLock<bool>> {
        &self.record(rank).is_suspended
    }

    pub(crate) fn note_placement(&self, rank: usize, placement: Placement) {
        lock(&self.record(rank).placements).insert(placement.digest(), placement);
    }

    pub(crate) fn mark_unwatched(&self, rank: usize) {
        self.record(rank).unwatched.store(true, Relaxed);
    }

    pub(crate) fn set_mesh(&self, rank: usize, mesh: &Arc<Mesh>) {
        self.record(rank).mesh.get_or_init(|| Arc::clone(mesh));
    }

    fn assign(&self, task: Task) {
        // This holds the receiver too, so it cannot fail.
        let _ = self.tasks.0.send(task);
    }

    /// Puts `story` forward as the job's fault.
    fn declare(&self, story: Story) {
        match &self.courier {
            Some(courier) => courier.confess(self, story),
            None => _ = self.fault.get_or_init(|| story.into()),
        }
    }

    /// Fails a `launch` of the rank's that can never end, for the reason in `story`.
    fn condemn(&self, rank: usize, launch: u64, story: Story) {
        self.declare(story);
        // Relaxed: the word stands alone.
        self.control(rank).expired().store(launch, Relaxed);
    }

    /// The rank's first error, counting only its own calls and what it has been told by `check`.
    pub(crate) fn own_error(&self, rank: usize) -> Option<&Error> {
        self.hear_kernels();
        let record = self.record(rank);
        // Acquire: a rank that was stopped with no call failed has its error by then, and no verdict will come.
        let has_failed = record.stopped.load(Acquire) || record.control.report().is_some();
        record
            .error
            .get()
            .or_else(|| has_failed.then(|| self.tell(record)))
            .inspect(|error| self.hand_over(rank, error))
    }

    /// Fails if this rank has an error, or if a call has failed on any rank.
    pub(crate) fn check(&self, rank: usize) -> Result<()> {
        let told =
            || self.has_fault().then(|| self.tell(self.record(rank))).inspect(|error| self.hand_over(rank, error));
        let error = self.own_error(rank).or_else(told);
        error.map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Whether a call is known to have failed. The reason may be still on its way.
    pub(crate) fn has_fault(&self) -> bool {
        self.records.iter().any(|record| record.control.report().is_some())
            || self.fault.get().is_some()
            || self.courier.as_ref().is_some_and(Courier::is_inquiring)
    }

    /// Makes the job's fault, of which there is one, the rank's error unless it has another.
    fn tell<'a>(&'a self, record: &'a Record) -> &'a Error {
        let fault = self.verdict();
        record.error.get_or_init(|| fault.clone())
    }

    fn verdict(&self) -> &Error {
        match &self.courier {
            Some(courier) => courier.await_verdict(self),
            None => self.fault.get_or_init(|| {
                let mut reports = self.ranks().filter_map(|rank| Some((rank, self.control(rank).report()?)));
                let story = reports.next().map(|(rank, report)| {
                    diagnosis::diagnose(self, rank, report, None).unwrap_or_else(|| diagnosis::guess(self, report))
                });
                let story = story.map(|story| story.with_last_calls(|rank| Some(diagnosis::standing(self, rank))));
                story.map_or_else(|| Error::unavailable("the job has stopped"), Error::from)
            }),
        }
    }

    /// Changes as the rank's launches succeed, or begin to wait.
    pub(crate) fn signs_of_life(&self, rank: usize) -> [u64; 2] {
        // Relaxed: it is only compared with itself.
        [self.progress(rank), self.control(rank).waiting().load(Relaxed)]
    }

    fn progress(&self, rank: usize) -> u64 {
        // Relaxed: it vouches for no other memory.
        self.control(rank).finished().load(Relaxed)
    }

    /// The number of the first call that the rank has not completed.
    pub(crate) fn next_call(&self, rank: usize) -> u64 {
        CallNumber::in_word(self.progress(rank)).next().get()
    }

    /// The latest collective that has succeeded on the rank. While one is running, that may be its first block alone.
    pub(crate) fn last_completed(&self, rank: usize) -> u64 {
        let finished = CallNumber::in_word(self.progress(rank));
        match self.control(rank).report().map(|report| report.fault.call()) {
            Some(failed) if !finished.is_before(failed) => CallNumber::in_word(failed.word(0).wrapping_sub(1)).get(),
            _ => finished.get(),
        }
    }

    /// Whether the rank's kernels have been told to stop, or have failed.
    pub(crate) fn is_stopping(&self, rank: usize) -> bool {
        // Relaxed: an order carries no data.
        self.control(rank).commands().load(Relaxed) & Commands::STOP != 0 || self.control(rank).report().is_some()
    }

    /// Whether a failed call is keeping its stream waiting.
    pub(crate) fn is_holding(&self, rank: usize) -> bool {
        let control = self.control(rank);
        // Relaxed: neither word vouches for other memory.
        control.holding().load(Relaxed) != 0 && control.commands().load(Relaxed) & Commands::RELEASE == 0
    }

    /// Writes a line in one piece, as other ranks may be writing theirs.
    pub(crate) fn warn_on_stderr(rank: usize, error: &Error) {
        // There is nobody to tell if this fails.
        let _ = std::io::stderr().write_all(format!("quoit: rank {rank}: {error}\n").as_bytes());
    }

    fn order(&self, rank: usize, order: u64) {
        let writing = lock(&self.departures);
        let order = if lock(&self.record(rank).held_until).is_some() { order & !Commands::RELEASE } else { order };
        let orders = self.control(rank).commands();
        // Relaxed: an order carries no data.
        orders.store(orders.load(Relaxed) | order, Relaxed);
        drop(writing);
        self.inform_kernels();
    }
}
