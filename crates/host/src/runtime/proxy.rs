// SPDX-License-Identifier: Apache-2.0
//! Runs a proxy's engine as a task.
//!
//! A kernel cannot wake a thread. So the task spins for a moment after its last work, and then polls less and less often
//! for as long as a kernel may make a request. When none can, it sleeps until a launch, a peer or a departure wakes it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, TryLockError, Weak};
use std::time::{Duration, Instant};

use quoit_transport::event_loop::{Context, EventLoop, Next, Task, Waker};

use crate::base::threads::DRIVER_THREAD;
use crate::base::topology::NumaNode;
use crate::device::{Queue, QueueProxy, Ticket};
use crate::proxy::{BuiltInDelivery, Delivery, Engine, POLL_INTERVAL, Stopped};
use crate::{Error, Result, lock};

/// For how long after its last work it does not sleep at all.
const SPIN_TIME: Duration = Duration::from_micros(300);
/// A sleep is this many times shorter than the idleness before it, so it adds little to a caller's time.
const SLEEP_DIVISOR: u32 = 256;
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
/// How soon the task comes back if another thread has the engine.
const RETRY_INTERVAL: Duration = Duration::from_micros(200);

/// How often an idle proxy has the queue asked whether its launches have ended.
const QUERY_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Proxy<D: Delivery = BuiltInDelivery> {
    /// None once it has stopped.
    engine: Mutex<Option<Engine<D>>>,
    waker: OnceLock<Waker>,
    launches: Arc<Launches>,
    /// SeqCst, both: either the task sees that work is expected, or whoever expects it sees that the task is asleep.
    expects_work: AtomicBool,
    is_asleep: AtomicBool,
    /// Whether the task has stopped polling for requests. Relaxed: it is set under the engine's lock.
    is_parked: AtomicBool,
    /// Whether a CPU kernel has lately done the steps itself. Relaxed: it is a hint.
    is_assisted: AtomicBool,
}

/// What is known of the kernels that may make requests. Relaxed: the task reads these after `expects_work`, and a
/// stale `ended` only prolongs its polling.
#[derive(Default)]
struct Launches {
    queue: OnceLock<Weak<dyn Queue>>,
    latest: AtomicU64,
    ended: AtomicU64,
    /// Whether a graph holds one of them, which may be replayed unseen at any time.
    is_captured: AtomicBool,
    is_query_pending: AtomicBool,
}

impl Launches {
    fn is_any_outstanding(&self) -> bool {
        self.ended.load(Relaxed) < self.latest.load(Relaxed)
    }

    /// Finds out whether they have ended. That takes the driver, and so another thread.
    fn query(self: &Arc<Self>) {
        if self.is_query_pending.swap(true, Relaxed) {
            return;
        }
        let launches = Arc::clone(self);
        let queued = DRIVER_THREAD.run_once(move || {
            let latest = launches.latest.load(Relaxed);
            if launches.queue.get().and_then(Weak::upgrade).is_none_or(|queue| queue.has_ended(latest) == Some(true)) {
                launches.ended.store(latest, Relaxed);
            }
            launches.is_query_pending.store(false, Relaxed);
        });
        if queued.is_err() {
            self.is_query_pending.store(false, Relaxed);
        }
    }
}

impl<D: Delivery> Proxy<D> {
    /// The `thread` is confined to the `node`, where the proxy's memory and its GPU are.
    pub(crate) fn start(engine: Engine<D>, thread: &EventLoop, node: Option<NumaNode>) -> Result<Arc<Self>> {
        let proxy = Arc::new(Proxy {
            engine: Mutex::new(Some(engine)),
            waker: OnceLock::new(),
            launches: Arc::default(),
            expects_work: AtomicBool::new(false),
            is_asleep: AtomicBool::new(false),
            is_parked: AtomicBool::new(false),
            is_assisted: AtomicBool::new(false),
        });
        let task = ProxyTask { proxy: Arc::downgrade(&proxy), worked_at: Instant::now(), queried_at: Instant::now() };
        let waker =
            thread.spawn(task).map_err(|error| Error::system(format_args!("cannot start the proxy: {error}")))?;
        // It cannot fail, as the task keeps the thread.
        let _ = node.map(|node| thread.run_once(move || _ = node.confine_thread()));
        proxy.with_engine(|engine| engine.wake_on_departure(waker.clone()));
        // For a departure that came before that.
        proxy.waker.get_or_init(|| waker).wake();
        Ok(proxy)
    }

    /// Waits for the step that is under way, if any, and runs `change` unless the proxy has stopped.
    pub(crate) fn with_engine(&self, change: impl FnOnce(&mut Engine<D>)) {
        if let Some(engine) = &mut *lock(&self.engine) {
            change(engine);
        }
    }

    /// Says that a request is about to come.
    pub(crate) fn expect_work(&self) {
        self.expects_work.store(true, SeqCst);
        if self.is_asleep.swap(false, SeqCst) {
            self.wake();
        }
    }

    /// Ends the connections and the task.
    pub(crate) fn close(&self) {
        let engine = lock(&self.engine).take();
        drop(engine);
        self.wake();
    }

    fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake();
        }
    }
}

impl<D: Delivery> Drop for Proxy<D> {
    fn drop(&mut self) {
        self.close();
    }
}

impl Proxy {
    /// Names the queue whose launches it is told of.
    pub(crate) fn set_queue(&self, queue: &Arc<dyn Queue>) {
        self.launches.queue.get_or_init(|| Arc::downgrade(queue));
    }
}

impl QueueProxy for Proxy {
    fn expect_launch(&self, ticket: Ticket) {
        self.launches.latest.fetch_max(ticket, Relaxed);
        self.expect_work();
    }

    fn expect_replays(&self) {
        self.launches.is_captured.store(true, Relaxed);
        self.expect_work();
    }

    fn assist(&self) -> bool {
        self.is_assisted.store(true, Relaxed);
        let Ok(mut engine) = self.engine.try_lock() else { return false };
        // The step may leave something behind that needs polling.
        if self.is_parked.load(Relaxed) {
            self.is_parked.store(false, Relaxed);
            self.wake();
        }
        step(&mut engine)
    }

    fn give_back_buffers(&self) {
        self.with_engine(Engine::give_back_buffers);
    }
}

/// Tells whether there was anything to do.
fn step<D: Delivery>(engine: &mut Option<Engine<D>>) -> bool {
    match engine.as_mut().map(Engine::step) {
        Some(Ok(has_worked)) => has_worked,
        Some(Err(Stopped)) | None => {
            *engine = None;
            false
        }
    }
}

struct ProxyTask<D: Delivery> {
    proxy: Weak<Proxy<D>>,
    worked_at: Instant,
    queried_at: Instant,
}

impl<D: Delivery> Task for ProxyTask<D> {
    fn poll(&mut self, context: &Context) -> Next {
        let Some(proxy) = self.proxy.upgrade() else { return Next::Done };
        let mut guard = match proxy.engine.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            // A CPU kernel is doing a step, and the thread's other tasks must not wait for that.
            Err(TryLockError::WouldBlock) => return Next::At(Instant::now() + RETRY_INTERVAL),
        };
        // Relaxed: seeing it late costs a needless wake-up at worst.
        proxy.is_asleep.store(false, Relaxed);
        proxy.is_parked.store(false, Relaxed);
        // A kernel that assists spares two switches of thread for each tile, as long as the task keeps out of its way.
        let is_assisted = proxy.is_assisted.swap(false, Relaxed);
        let has_worked = !is_assisted && step(&mut guard);
        let Some(engine) = &mut *guard else { return Next::Done };
        let now = Instant::now();
        if proxy.expects_work.swap(false, SeqCst) || has_worked {
            self.worked_at = now;
        }
        if !is_assisted && now - self.worked_at < SPIN_TIME {
            return Next::Soon;
        }

        engine.watch_peers(context, !is_assisted);
        let sleep = if is_assisted { Some(POLL_INTERVAL) } else { self.sleep_time(&proxy.launches, engine, now) };
        proxy.is_parked.store(sleep.is_none_or(|sleep| sleep > POLL_INTERVAL), Relaxed);
        proxy.is_asleep.store(true, SeqCst);
        // A kernel that assists may be followed by one that cannot, which must not wait for this sleep to end.
        if proxy.expects_work.load(SeqCst) || is_assisted && self.worked_at == now {
            return Next::Soon;
        }
        sleep.map_or(Next::WhenWoken, |sleep| Next::At(wake_up_time(now, sleep)))
    }
}

impl<D: Delivery> ProxyTask<D> {
    /// None is until it is woken.
    fn sleep_time(&mut self, launches: &Arc<Launches>, engine: &mut Engine<D>, now: Instant) -> Option<Duration> {
        let back_off = ((now - self.worked_at) / SLEEP_DIVISOR).clamp(SHORTEST_SLEEP, POLL_INTERVAL);
        if launches.is_captured.load(Relaxed) {
            return Some(back_off);
        }
        if launches.is_any_outstanding() {
            if now - self.worked_at.max(self.queried_at) >= QUERY_INTERVAL {
                self.queried_at = now;
                launches.query();
            }
            return Some(back_off);
        }
        engine.longest_sleep().map(|longest| if longest > POLL_INTERVAL { longest } else { back_off })
    }
}

/// The longest sleeps end on a grid that all tasks share, so that one wake-up of the thread serves them all.
fn wake_up_time(now: Instant, sleep: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    if sleep < POLL_INTERVAL {
        return now + sleep;
    }
    let past_grid = now.saturating_duration_since(*ORIGIN).as_nanos() % sleep.as_nanos();
    now + sleep - Duration::from_nanos(past_grid as u64)
}
