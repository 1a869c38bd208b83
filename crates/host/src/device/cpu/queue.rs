// SPDX-License-Identifier: Apache-2.0
//! One rank's thread, and the kernels that wait for it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use quoit_kernels::Kernel;
use quoit_kernels::arch::{run_grid, with_errand};
use quoit_transport::Thread;

use crate::device::{HostFunction, KeepAlives, Queue, QueueObserver, QueueProxy, Ticket, Work};

use crate::{Error, RawStream, Result, lock};

/// Waking a thread takes many times as long as a small call, so a waiter first yields for this long.
const SPIN_TIME: Duration = Duration::from_micros(20);

/// The thread ends after this long without a task, so that an idle communicator has none.
const IDLE_TIMEOUT: Duration = Duration::from_millis(250);

/// The most room that a list of tasks keeps once it is empty.
const KEPT_TASKS: usize = 1024;

// Kernels are the usual task, and a box for each would be an allocation at every launch.
#[allow(clippy::large_enum_variant)]
enum Task {
    Run(Work),
    Step(HostFunction, Ticket),
    Follow(Arc<dyn Queue>, Ticket),
}

/// The rank's thread takes all tasks at once, in exchange for an empty list. A task is a kilobyte,
/// and a channel would copy it twice more and allocate for it.
#[derive(Default)]
struct Backlog {
    tasks: Vec<Task>,
    is_closed: bool,
    is_awaited: bool,
    has_thread: bool,
}

pub(super) struct CpuQueue {
    this: Weak<CpuQueue>,
    backlog: Mutex<Backlog>,
    arrival: Condvar,
    /// Relaxed: it changes under the backlog's lock.
    issued: AtomicU64,
    ended: AtomicU64,
    /// The earliest ticket that a sleeper wants. It changes under `sleepers`. SeqCst, as is the store to
    /// `ended`: either the rank's thread sees the sleeper, or the sleeper sees that its call has ended.
    wanted: AtomicU64,
    sleepers: Mutex<()>,
    progress: Condvar,
    /// Whether the thread waits for another queue. Relaxed, with SeqCst fences: either a caller that has stopped the
    /// rank sees it clear, and waits, or the next kernel sees the order to stop.
    following: AtomicBool,
    observer: Arc<dyn QueueObserver>,
    proxy: Option<Arc<dyn QueueProxy>>,
}

/// Polls for a moment, and gives way to other threads meanwhile.
fn briefly<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let mut began = None;
    loop {
        let found = poll();
        if found.is_some() || began.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return found;
        }
        thread::yield_now();
    }
}

impl CpuQueue {
    pub(super) fn new(observer: Arc<dyn QueueObserver>, proxy: Option<Arc<dyn QueueProxy>>) -> Arc<CpuQueue> {
        Arc::new_cyclic(|this| CpuQueue {
            this: this.clone(),
            backlog: Mutex::default(),
            arrival: Condvar::new(),
            issued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            wanted: AtomicU64::new(0),
            sleepers: Mutex::default(),
            progress: Condvar::new(),
            following: AtomicBool::new(false),
            observer,
            proxy,
        })
    }

    fn start_thread(&self) -> Result<()> {
        let Some(queue) = self.this.upgrade() else { return Ok(()) };
        let serve = move || match queue.proxy.clone() {
            Some(proxy) => with_errand(&move || proxy.assist(), || queue.serve()),
            None => queue.serve(),
        };
        Thread::named("quoit-rank").spawn(serve).map(drop).map_err(|error| Error::no_thread(&error))
    }

    fn serve(&self) {
        let mut tasks = Vec::new();
        loop {
            // Relaxed: it only says when to take the lock.
            briefly(|| (self.issued.load(Relaxed) != self.ended.load(Relaxed)).then_some(()));
            let waited = self.arrival.wait_timeout_while(lock(&self.backlog), IDLE_TIMEOUT, |backlog| {
                backlog.is_awaited = backlog.tasks.is_empty() && !backlog.is_closed;
                backlog.is_awaited
            });
            let (mut backlog, _) = waited.unwrap_or_else(PoisonError::into_inner);
            std::mem::swap(&mut backlog.tasks, &mut tasks);
            if tasks.is_empty() {
                backlog.has_thread = false;
                return;
            }
            drop(backlog);
            for task in &mut tasks {
                match task {
                    Task::Run(work) => self.run(work),
                    Task::Step(step, ticket) => {
                        // The proxy's own thread must do what this one would have done between polls.
                        if let Some(proxy) = &self.proxy {
                            proxy.expect_launch(*ticket);
                        }
                        (step.run)();
                        self.end(*ticket);
                    }
                    Task::Follow(other, ticket) => {
                        self.following.store(true, Relaxed);
                        while other.wait(*ticket, Duration::from_secs(1)) == Ok(false) {}
                        self.following.store(false, Relaxed);
                        fence(SeqCst);
                    }
                }
            }
            tasks.clear();
            tasks.shrink_to(KEPT_TASKS);
        }
    }

    fn run(&self, work: &mut Work) {
        if let Some(marker) = work.marker.take() {
            self.run_kernels(&marker);
        }
        self.run_kernels(work);
        work.keep_alives = KeepAlives::default();
        self.end(work.launch.ticket);
    }

    fn run_kernels(&self, work: &Work) {
        let Work { kernel, blocks, threads, ref launch, .. } = *work;
        // Only this thread has the proxy's callback, and a larger grid runs on others.
        if let Some(proxy) = self.proxy.as_ref().filter(|_| blocks * threads > 1) {
            proxy.expect_launch(launch.ticket);
        }
        // SAFETY: `submit` was promised a sound launch, and the kernel keeps no thread.
        let run = |blocks, threads| unsafe {
            run_grid(blocks, threads, |thread| kernel.run(thread, launch, work.second_parameter()))
        };
        if let Some(partners) = &work.awaited {
            // SAFETY: as above. One thread needs no starting.
            let _ = unsafe {
                run_grid(1, 1, |thread| Kernel::AwaitPeers.run(thread, launch, std::ptr::from_ref(partners).cast()))
            };
        }
        if let Err(error) = run(blocks, threads) {
            self.observer.failed(Error::no_thread(&error));
            // One thread needs no starting. The call fails as it enters, and tells the peers.
            let _ = run(1, 1);
        }
        if let Some(proxy) = self.proxy.as_ref().filter(|_| launch.control.report().is_some()) {
            proxy.give_back_buffers();
        }
    }

    /// Lets `change` add a task, unless the queue is closed.
    fn with_backlog(&self, change: impl FnOnce(&mut Backlog)) -> Result<()> {
        let mut backlog = lock(&self.backlog);
        if backlog.is_closed {
            return Err(Error::system("the rank's queue is closed"));
        }
        if !backlog.has_thread {
            self.start_thread()?;
            backlog.has_thread = true;
        }
        change(&mut backlog);
        let is_awaited = std::mem::take(&mut backlog.is_awaited);
        drop(backlog);
        if is_awaited {
            self.arrival.notify_one();
        }
        Ok(())
    }

    fn end(&self, ticket: Ticket) {
        self.ended.store(ticket, SeqCst);
        if self.wanted.load(SeqCst) <= ticket {
            let _sleepers = lock(&self.sleepers);
            self.wanted.store(Ticket::MAX, SeqCst);
            self.progress.notify_all();
        }
    }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, mut work: Work, _: &[Option<RawStream>]) -> Result<()> {
        self.with_backlog(|backlog| {
            let ticket = self.issued.load(Relaxed) + 1;
            work.set_ticket(ticket, &*self.observer);
            backlog.tasks.push(Task::Run(work));
            self.issued.store(ticket, Relaxed);
        })
    }

    unsafe fn submit_step(&self, step: HostFunction, _: RawStream) -> Result<()> {
        self.with_backlog(|backlog| backlog.tasks.push(Task::Step(step, self.issued.fetch_add(1, Relaxed) + 1)))
    }

    fn follow(&self, other: &Arc<dyn Queue>, ticket: Ticket) -> Result<()> {
        self.with_backlog(|backlog| backlog.tasks.push(Task::Follow(Arc::clone(other), ticket)))
    }

    fn last_ticket(&self) -> Ticket {
        self.issued.load(Relaxed)
    }

    fn last_ended(&self) -> Ticket {
        // Acquire: the caller goes on to read how the kernels ended.
        self.ended.load(Acquire)
    }

    fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<bool> {
        // Acquire: the caller goes on to read what the kernel wrote.
        let ended = || self.ended.load(Acquire);
        let is_next = || !timeout.is_zero() && ended() + 1 >= ticket;
        if ended() >= ticket || is_next() && briefly(|| (ended() >= ticket).then_some(())).is_some() {
            return Ok(true);
        } else if timeout.is_zero() {
            return Ok(false);
        }
        let waited = self.progress.wait_timeout_while(lock(&self.sleepers), timeout, |()| {
            self.wanted.fetch_min(ticket, SeqCst);
            self.ended.load(SeqCst) < ticket
        });
        Ok(!waited.unwrap_or_else(PoisonError::into_inner).1.timed_out())
    }

    fn is_sure_to_drain(&self) -> bool {
        fence(SeqCst);
        !self.following.load(Relaxed)
    }

    fn close(self: Arc<Self>) {
        lock(&self.backlog).is_closed = true;
        self.arrival.notify_one();
    }
}
