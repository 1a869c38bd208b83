// SPDX-License-Identifier: Apache-2.0
//! A rank's [`Monitor`] at work. Any thread may hand it an event. The monitor's thread brings it the time, the news and
//! what the kernels show, and whoever has the lock carries out its actions. None of that waits for a device.

mod adapters;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, Once, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, TryRecvError};
use quoit_kernels::abi::{CallNumber, Commands, Control};
use quoit_transport::control::{Interrupt, Mesh, News};
use quoit_transport::event_loop::{Context, MONITOR_THREAD, Next, Waker};
use quoit_transport::fork::PerProcess;

use super::fault_log::{Entry, FaultLog};
use super::inspector::Inspector;
use super::queue_order::QueueOrder;
use super::user_kernels::UserKernels;
use crate::base::config::Settings;
use crate::base::departures::Departures;
use crate::base::exit;
use crate::base::threads::DRIVER_THREAD;
use crate::device::{self, Queue};
use crate::memory::Placement;
use crate::monitor::{Action, Event, KernelState, Limits, Monitor, POLL_INTERVAL, Place, Refused};
use crate::trace::{Recorder, Timeline};
use crate::{Error, OnFault, Result, lock};

/// How late a timer must be to show a pause, and how long the control plane then gets to deliver what it has.
const PAUSE: Duration = Duration::from_millis(250);
const CATCH_UP: Duration = Duration::from_millis(50);

/// All in this process, for the probes that pass from one communicator to another.
static MONITORS: PerProcess<Mutex<BTreeMap<Place, Weak<MonitorHandle>>>> = PerProcess::new();

/// Every launch reads the monitor's conclusions, so those are copied to where they take no lock. Atomics that say
/// nothing else are relaxed, as they vouch for no other memory.
pub(crate) struct MonitorHandle {
    this: Weak<MonitorHandle>,
    pub(crate) recorder: Arc<Recorder>,
    mesh: Arc<Mesh>,
    is_on_gpu: bool,
    state: Mutex<State>,
    log: Arc<FaultLog>,
    flushed_log: Once,
    informed_caller: Once,
    place: Place,
    queue_order: OnceLock<Arc<QueueOrder>>,
    /// Whether the last allocation of a buffer failed.
    has_shortage: AtomicBool,

    /// The first error that this rank has caused, or been told of by `check`.
    error: OnceLock<Error>,
    root_cause: OnceLock<Error>,
    concluded: Condvar,
    is_stopped: AtomicBool,
    has_fault: AtomicBool,
    has_any_departed: AtomicBool,

    /// Whether it has run calls on a caller's stream, where nobody may be checking for errors.
    is_unwatched: AtomicBool,

    has_user_kernels: AtomicBool,
    /// Whether the task has found the rank idle, and must be woken for a launch.
    is_idle: AtomicBool,
    is_retired: AtomicBool,
    task: OnceLock<(Waker, Arc<Inspector>)>,
}

struct State {
    monitor: Monitor,
    /// None once it is disconnected.
    news: Option<Receiver<News>>,
    departures: Departures,
    user_kernels: Vec<Weak<UserKernels>>,
    /// Those of the rank's calls, by their digests, if they are being checked.
    placements: BTreeMap<u16, Placement>,
    /// After a pause, when timers may expire again.
    timers_resume_at: Option<Instant>,
    /// The set-up calls that callers are in, by their ids, and why the monitor has ended any.
    set_ups: BTreeMap<u64, (Interrupt, Option<Error>)>,
}

/// Keeps a monitor's task running. Kernels need that even after their communicator has been dropped.
pub(crate) struct MonitorTask(Arc<MonitorHandle>);

impl Drop for MonitorTask {
    fn drop(&mut self) {
        self.0.is_retired.store(true, Relaxed);
        self.0.wake();
    }
}

impl MonitorHandle {
    /// `communicator` is what logs call the job.
    pub(crate) fn new(
        communicator: u32,
        recorder: Arc<Recorder>,
        mesh: Arc<Mesh>,
        settings: &Settings,
        is_on_gpu: bool,
    ) -> Arc<MonitorHandle> {
        let hold_timeout =
            if settings.on_fault == OnFault::Trap { Some(Duration::ZERO) } else { settings.hold_timeout };
        let place = Place { job: communicator, rank: mesh.rank() };
        let limits = Limits { timeout: settings.timeout, hold_timeout, stall_warning: settings.stall_warning };
        let state = State {
            monitor: Monitor::new(place, mesh.size(), recorder.local_ranks.clone(), limits, Instant::now()),
            news: Some(mesh.news()),
            departures: Departures::default(),
            user_kernels: Vec::new(),
            placements: BTreeMap::new(),
            timers_resume_at: None,
            set_ups: BTreeMap::new(),
        };
        Arc::new_cyclic(|this| MonitorHandle {
            this: this.clone(),
            log: Arc::new(FaultLog::new(communicator, Arc::clone(&recorder))),
            recorder,
            mesh,
            is_on_gpu,
            state: Mutex::new(state),
            flushed_log: Once::new(),
            informed_caller: Once::new(),
            place,
            queue_order: OnceLock::new(),
            has_shortage: AtomicBool::new(false),
            error: OnceLock::new(),
            root_cause: OnceLock::new(),
            concluded: Condvar::new(),
            is_stopped: AtomicBool::new(false),
            has_fault: AtomicBool::new(false),
            has_any_departed: AtomicBool::new(false),
            is_unwatched: AtomicBool::new(false),

            has_user_kernels: AtomicBool::new(false),
            is_idle: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
            task: OnceLock::new(),
        })
    }

    pub(crate) fn start(self: &Arc<Self>, inspector: Inspector) -> Result<MonitorTask> {
        // The task's first poll waits for the lock, and so finds the inspector.
        let _state = lock(&self.state);
        let handle = Arc::clone(self);
        let waker = MONITOR_THREAD.spawn(move |_: &Context| handle.poll()).map_err(|error| Error::no_thread(&error))?;
        self.mesh.wake_on_news(waker.clone());
        self.task.get_or_init(|| (waker, Arc::new(inspector)));
        let mut monitors = lock(&MONITORS);
        monitors.retain(|_, monitor| monitor.strong_count() > 0);
        monitors.insert(self.place, self.this.clone());
        // Ranks of one process all end with it.
        if !self.mesh.is_local() {
            exit::register(self.this.clone());
        }
        Ok(MonitorTask(Arc::clone(self)))
    }

    /// Never waits. What the event does to this rank's kernels is done when it returns.
    pub(crate) fn handle(&self, event: Event) {
        drop(self.update(Some(event)));
        self.wake();
    }

    fn wake(&self) {
        if let Some((waker, _)) = self.task.get() {
            waker.wake();
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    fn control(&self) -> Control {
        self.recorder.control
    }

    fn poll(&self) -> Next {
        // One last update follows the retirement, so that no fault goes unlogged.
        let is_retired = self.is_retired();
        let state = self.update(None);
        if is_retired {
            return Next::Done;
        }
        // AcqRel: either this sees a launch that is being issued, or that launch sees the flag and wakes the task.
        self.is_idle.swap(true, AcqRel);
        let has_eager_launches = self.recorder.look();
        // Graph replays and users' kernels are launched unseen, so a rank that has either is never idle.
        let has_launches = has_eager_launches || self.recorder.captured() > 0 || !state.user_kernels.is_empty();
        let (interval, is_idle) = state.monitor.poll_interval(has_launches);
        if !is_idle {
            self.is_idle.store(false, Relaxed);
        }
        let tick = next_tick(interval);
        Next::At(state.timers_resume_at.or(state.monitor.poll_timeout()).map_or(tick, |timeout| timeout.min(tick)))
    }

    /// Gives the monitor all that has happened, and then `event`.
    fn update(&self, event: Option<Event>) -> MutexGuard<'_, State> {
        let mut guard = lock(&self.state);
        let State { monitor, news, user_kernels, placements, timers_resume_at, .. } = &mut *guard;
        let now = Instant::now();
        monitor.handle(Event::Observed(KernelState::read(&self.recorder, placements)), now);
        while let Some(receiver) = news {
            match receiver.try_recv() {
                Ok(news) => monitor.handle(Event::News(news), now),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    *news = None;
                    monitor.handle(Event::Disconnected, now);
                }
            }
        }
        user_kernels.retain(|kernels| kernels.strong_count() > 0);
        let errors = user_kernels.iter().filter_map(|kernels| kernels.upgrade()?.take_error());
        for event in errors.map(Event::UserKernelFailed).chain(event) {
            monitor.handle(event, now);
        }
        // A timer that is long overdue shows that the process was paused, and what came meanwhile has yet to be read.
        let was_paused = monitor.poll_timeout().is_some_and(|due| now > due + PAUSE);
        if !was_paused || now >= *timers_resume_at.get_or_insert(now + CATCH_UP) {
            *timers_resume_at = None;
            monitor.handle_timeout(now);
        }

        // Before the actions, so that no peer and no kernel can show this rank an error that it does not know of.
        self.publish(monitor);
        while let Some(action) = guard.monitor.poll_action() {
            self.perform(action, &mut guard);
        }
        let must_stop = self.is_stopping() || guard.monitor.has_fault();
        for kernels in guard.user_kernels.iter().filter_map(Weak::upgrade) {
            kernels.inform(must_stop);
        }
        guard
    }

    fn publish(&self, monitor: &Monitor) {
        if let Some(error) = monitor.own_error() {
            self.error.get_or_init(|| error.clone());
        }
        self.has_fault.store(monitor.has_fault(), Relaxed);
        // Release: pairs with `has_failed`.
        self.is_stopped.store(monitor.is_stopped(), Release);
        if let Some(error) = monitor.root_cause().filter(|_| self.root_cause.get().is_none()) {
            // Every rank logs it. The one that the others waited for has no failed call, and its record matters most.
            self.log.push(Entry::Fault(error.clone()));
            self.root_cause.get_or_init(|| error.clone());
            self.concluded.notify_all();
        }
    }

    /// The lock is held, so a load and a store can add a bit. A device may not let the host do that atomically.
    fn perform(&self, action: Action, state: &mut State) {
        let control = self.control();
        let bit_of = |rank| self.recorder.local_ranks.binary_search(&rank).map_or(0, |index| 1 << index);
        match action {
            Action::Announce(bytes) => self.mesh.announce(bytes),
            Action::Tell(peer, bytes) => self.mesh.tell(peer, bytes),
            Action::Resign(reason) => self.mesh.resign(&reason),
            // Relaxed: these three words stand alone.
            Action::Command(commands) => control.commands().store(commands, Relaxed),
            Action::EndWait(id) => control.expired().store(id, Relaxed),
            Action::MarkDead(rank) => control.dead().store(control.dead().load(Relaxed) | bit_of(rank), Relaxed),
            Action::MarkDeparted(rank) => {
                // First, so that `has_departed` is true for whoever has been told.
                self.has_any_departed.store(true, Relaxed);
                // Release: a kernel that sees the bit must see the headers of the calls that the rank finished.
                control.departed().store(control.departed().load(Relaxed) | bit_of(rank), Release);
                state.departures.publish(rank);
            }
            Action::EndSetUp(id, error) => {
                if let Some((interrupt, cause)) = state.set_ups.get_mut(&id) {
                    interrupt.raise(error.to_string());
                    *cause = Some(error);
                }
            }
            Action::Examine(_)
            | Action::ReadConnections(_)
            | Action::ReadQueue(_)
            | Action::Hand(..)
            | Action::Fence => self.inspect(action),
            Action::LogStall(warning) => self.log.push(Entry::Stall(warning)),
            Action::LogCall(error) => {
                self.log.push(Entry::Call { error, is_unwatched: self.is_unwatched.load(Relaxed) })
            }
            Action::LogUserKernel(error) => self.log.push(Entry::UserKernel { error, is_unwatched: self.is_on_gpu }),
            Action::LogGarbled(sender) => self.log.push(Entry::Garbled { sender }),
        }
    }

    fn inspect(&self, action: Action) {
        let Some((_, inspector)) = self.task.get() else { return };
        let (inspector, this) = (Arc::clone(inspector), self.this.clone());
        let answer = move |event| {
            if let Some(handle) = this.upgrade() {
                handle.handle(event);
            }
        };
        // If no thread can be started there is no answer, and a timer ends the wait.
        let _ = match action {
            Action::Examine(rank) => DRIVER_THREAD.run_once(move || inspector.examine(rank).map_or((), answer)),
            Action::ReadConnections(query) => DRIVER_THREAD.spawn(inspector.read_connections(query, answer)).map(drop),
            Action::Fence => DRIVER_THREAD.run_once(move || inspector.fence().map_or((), answer)),
            Action::ReadQueue(probe) => {
                let order = self.queue_order.get().cloned();
                DRIVER_THREAD.run_once(move || {
                    order.and_then(|order| order.state()).map_or((), |state| answer(Event::Queue(probe, state)))
                })
            }
            // Not here, where this monitor's lock is held.
            Action::Hand(blocker, probe) => DRIVER_THREAD.run_once(move || {
                let other = lock(&MONITORS).get(&blocker.place).and_then(Weak::upgrade);
                if let Some(other) = other {
                    other.handle(Event::Handed(blocker.wait, probe));
                }
            }),
            _ => Ok(()),
        };
    }
}

/// What the rank's callers ask.
impl MonitorHandle {
    /// The rank's first error, counting only its own calls and what it has been told by `check`.
    pub(crate) fn own_error(&self) -> Option<&Error> {
        self.hear_user_kernels();
        (self.has_failed() || self.error.get().is_some()).then(|| self.first_error())
    }

    fn has_failed(&self) -> bool {
        // Acquire: a rank that was stopped with no call failed has its error by then, and no root cause will come.
        self.is_stopped.load(Acquire) || self.control().report().is_some()
    }

    /// Whether `own_error` would have to wait for the other ranks' reports.
    pub(crate) fn awaits_root_cause(&self) -> bool {
        self.has_failed() && self.error.get().is_none() && self.update(None).monitor.root_cause().is_none()
    }

    /// Logs the error before a caller gets it, since that may be the last that its process does.
    #[cold]
    fn first_error(&self) -> &Error {
        let error = self.error.get().unwrap_or_else(|| {
            let root_cause = self.wait_for_root_cause();
            self.error.get_or_init(|| root_cause.clone())
        });
        self.flushed_log.call_once(|| self.flush_log(Some(error)));
        error
    }

    /// The caller updates the monitor too, since its task ends with the rank's last kernel, and a buffer may outlive that.
    pub(crate) fn wait_for_root_cause(&self) -> &Error {
        loop {
            let state = self.update(None);
            self.wake();
            if let Some(error) = self.root_cause.get() {
                return error;
            }
            drop(self.concluded.wait_timeout(state, POLL_INTERVAL).unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Says goodbye, and whether the rank has finished its calls. `has_drained` is true if its queue is known to be empty.
    pub(crate) fn leave(&self, reason: &str, has_drained: bool) {
        if has_drained || !self.recorder.look() {
            // No queue sees a graph's replays.
            self.handle(Event::Finished { is_certain: has_drained && self.recorder.captured() == 0 });
        }
        self.handle(Event::Leave(reason.into()));
    }

    /// For a rank that is being dropped. The monitor's thread might come to a fault only after the process has ended.
    pub(crate) fn close_log(&self) {
        self.flush_log(None);
    }

    fn flush_log(&self, error: Option<&Error>) {
        drop(self.update(None));
        self.log.flush(error);
    }

    /// Fails the job if a user's kernel has given up.
    pub(crate) fn hear_user_kernels(&self) {
        let has_new_error = |kernels: &Weak<UserKernels>| kernels.upgrade().is_some_and(|it| it.has_new_error());
        if self.has_user_kernels.load(Relaxed) && lock(&self.state).user_kernels.iter().any(has_new_error) {
            drop(self.update(None));
            self.wake();
        }
    }

    /// Keeps their status block up to date for as long as `kernels` lives.
    pub(crate) fn add_user_kernels(&self, kernels: &Arc<UserKernels>) {
        self.has_user_kernels.store(true, Relaxed);
        lock(&self.state).user_kernels.push(Arc::downgrade(kernels));
        drop(self.update(None));
        self.wake();
    }

    /// Passes on an error that a caller is about to be given.
    pub(crate) fn inform(&self, error: Error) -> Error {
        self.informed_caller.call_once(|| self.handle(Event::CallerInformed));
        error
    }

    /// Takes the outcome of each allocation of a buffer. A rank that cannot have one may not make its next call.
    pub(crate) fn note_allocation(&self, error: Option<&Error>) {
        let is_short = matches!(error, Some(Error::OutOfMemory { .. }));
        match (self.has_shortage.swap(is_short, Relaxed), error) {
            (_, Some(error)) if is_short => {
                self.handle(Event::Refused(Refused::Buffer, format!("it could not make a buffer: {error}")))
            }
            (true, _) => self.handle(Event::ShortageEnded),
            (false, _) => {}
        }
    }

    pub(crate) fn set_queue(&self, queue: &Arc<dyn Queue>) {
        self.queue_order.get_or_init(|| QueueOrder::new(self.place, Arc::clone(&self.recorder), queue));
    }

    /// Notes that the rank's next launch waits for `ticket` of `other`.
    pub(crate) fn note_follower(&self, other: &Arc<dyn Queue>, ticket: device::Ticket) {
        if let Some(order) = self.queue_order.get() {
            order.note_follower(other, ticket);
        }
    }

    pub(crate) fn set_timeline(&self, timeline: Timeline) {
        self.log.timeline.get_or_init(|| timeline);
    }

    pub(crate) fn note_placement(&self, placement: Placement) {
        lock(&self.state).placements.insert(placement.digest(), placement);
    }

    pub(crate) fn mark_unwatched(&self) {
        self.is_unwatched.store(true, Relaxed);
    }

    /// The latest collective that has succeeded. While one is running, that may be its first block alone.
    pub(crate) fn last_completed_call(&self) -> u64 {
        // Relaxed: it vouches for no other memory.
        let finished = CallNumber::in_word(self.control().finished().load(Relaxed));
        match self.control().report().map(|report| report.fault.call()) {
            Some(failed) if !finished.is_before(failed) => CallNumber::in_word(failed.word(0).wrapping_sub(1)).get(),
            _ => finished.get(),
        }
    }

    /// Whether the rank's kernels have been told to stop, or have failed.
    pub(crate) fn is_stopping(&self) -> bool {
        // Relaxed: a command carries no data.
        self.control().commands().load(Relaxed) & Commands::STOP != 0 || self.control().report().is_some()
    }

    /// Whether a failed call is keeping its stream waiting.
    pub(crate) fn is_holding(&self) -> bool {
        // Relaxed: neither word vouches for other memory.
        self.control().holding().load(Relaxed) != 0 && self.control().commands().load(Relaxed) & Commands::RELEASE == 0
    }

    /// Whether the rank's queue has had its time to drain, since it was stopped and a caller began to wait.
    pub(crate) fn is_drain_overdue(&self) -> bool {
        self.update(None).monitor.is_drain_overdue()
    }

    /// Every send asks, so it takes no lock while all ranks are there.
    #[inline]
    pub(crate) fn has_departed(&self, rank: usize) -> bool {
        self.has_any_departed.load(Relaxed) && lock(&self.state).monitor.has_departed(rank)
    }

    /// Whether a rank of this host will touch no memory again, as its device or its process has ended.
    pub(crate) fn is_dead(&self, rank: usize) -> bool {
        let has_dead_device = lock(&self.state).monitor.is_dead(rank);
        has_dead_device || self.has_departed(rank) && self.mesh.has_ended(rank)
    }

    fn note_launch(&self) {
        // AcqRel: pairs with `poll`.
        if self.is_idle.swap(false, AcqRel) {
            self.recorder.skip_idle_time();
            self.wake();
        }
    }
}

/// The next multiple of `interval`. All ranks have the same, so the thread wakes once for all of them.
fn next_tick(interval: Duration) -> Instant {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let (epoch, now) = (*EPOCH, Instant::now());
    now + interval - Duration::from_nanos(((now - epoch).as_nanos() % interval.as_nanos()) as u64)
}
