// SPDX-License-Identifier: Apache-2.0
//! One rank's thread, and the kernels that wait for it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use quoit_kernels::Kernel;
use quoit_kernels::arch::{run_grid, with_errand};
use quoit_transport::Thread;

use crate::api::HostStep;
use crate::device::{KeepAlives, Queue, Ticket, Work};
use crate::proxy::Proxy;
use crate::{Error, RawStream, Result, lock};

/// Waking a thread takes many times as long as a small call, so a waiter first yields for this long.
const VIGIL: Duration = Duration::from_micros(20);

/// The most room that a list of tasks keeps once it is empty.
const KEPT_TASKS: usize = 1024;

// Kernels are the usual task, and a box for each would be an allocation at every launch.
#[allow(clippy::large_enum_variant)]
enum Task {
    Run(Work),
    Step(HostStep, Ticket),
    Follow(Arc<dyn Queue>, Ticket),
}

/// The rank's thread takes all tasks at once, in exchange for an empty list. A task is a kilobyte,
/// and a channel would copy it twice more and allocate for it.
#[derive(Default)]
struct Backlog {
    tasks: Vec<Task>,
    is_closed: bool,
    is_awaited: bool,
}

#[derive(Default)]
pub(super) struct CpuQueue {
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
    proxy: Option<Arc<Proxy>>,
}

/// Polls for a moment, and gives way to other threads meanwhile.
fn briefly<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let mut began = None;
    loop {
        let found = poll();
        if found.is_some() || began.get_or_insert_with(Instant::now).elapsed() > VIGIL {
            return found;
        }
        thread::yield_now();
    }
}

impl CpuQueue {
    pub(super) fn start(proxy: Option<Arc<Proxy>>) -> Result<Arc<CpuQueue>> {
        let queue = Arc::new(CpuQueue { proxy, ..CpuQueue::default() });
        let worker = Arc::clone(&queue);
        let serve = move || match worker.proxy.clone() {
            Some(proxy) => with_errand(&move || proxy.assist(), || worker.serve()),
            None => worker.serve(),
        };
        let spawned = Thread::named("quoit-rank").spawn(serve);
        spawned.map(|_| queue).map_err(|error| Error::no_thread(&error))
    }

    fn serve(&self) {
        let mut tasks = Vec::new();
        loop {
            // Relaxed: it only says when to take the lock.
            briefly(|| (self.issued.load(Relaxed) != self.ended.load(Relaxed)).then_some(()));
            let waited = self.arrival.wait_while(lock(&self.backlog), |backlog| {
                backlog.is_awaited = backlog.tasks.is_empty() && !backlog.is_closed;
                backlog.is_awaited
            });
            std::mem::swap(&mut waited.unwrap_or_else(PoisonError::into_inner).tasks, &mut tasks);
            if tasks.is_empty() {
                return;
            }
            for task in &mut tasks {
                match task {
                    Task::Run(work) => self.run(work),
                    Task::Step(step, ticket) => {
                        // The proxy's own thread must do what this one would have done between polls.
                        self.proxy.iter().for_each(|proxy| proxy.expect_work());
                        step.take();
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
        let Work { plan, launch, rank, health, .. } = &*work;
        // Only this thread has the proxy's errand, and a larger grid runs on others.
        if let Some(proxy) = self.proxy.as_ref().filter(|_| plan.blocks * plan.threads > 1) {
            proxy.expect_work();
        }
        // SAFETY: `submit` was promised a sound launch, and the kernel keeps no thread.
        let run = |blocks, threads| unsafe {
            run_grid(blocks, threads, |thread| plan.kernel.run(thread, launch, work.second_parameter()))
        };
        if let Some(partners) = &work.awaited {
            // SAFETY: as above. One thread needs no starting.
            let _ = unsafe {
                run_grid(1, 1, |thread| Kernel::AwaitPeers.run(thread, launch, std::ptr::from_ref(partners).cast()))
            };
        }
        if let Err(error) = run(plan.blocks, plan.threads) {
            health.stop(*rank, Error::no_thread(&error));
            // One thread needs no starting. The call fails as it enters, and tells the peers.
            let _ = run(1, 1);
        }
        if let Some(proxy) = self.proxy.as_ref().filter(|_| launch.control.report().is_some()) {
            proxy.give_back_buffers();
        }
        work.keep_alives = KeepAlives::default();
        self.end(work.launch.ticket);
    }

    /// Lets `change` add a task, unless the queue is closed.
    fn with_backlog(&self, change: impl FnOnce(&mut Backlog)) -> Result<()> {
        let mut backlog = lock(&self.backlog);
        if backlog.is_closed {
            return Err(Error::system("the rank's thread has ended"));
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
            work.set_ticket(ticket);
            backlog.tasks.push(Task::Run(work));
            self.issued.store(ticket, Relaxed);
        })
    }

    unsafe fn submit_step(&self, step: HostStep, _: RawStream) -> Result<()> {
        self.with_backlog(|backlog| backlog.tasks.push(Task::Step(step, self.issued.fetch_add(1, Relaxed) + 1)))
    }

    fn follow(&self, other: &Arc<dyn Queue>, ticket: Ticket) -> Result<()> {
        self.with_backlog(|backlog| backlog.tasks.push(Task::Follow(Arc::clone(other), ticket)))
    }

    fn last_ticket(&self) -> Ticket {
        self.issued.load(Relaxed)
    }

    fn wait(&self, ticket: Ticket, patience: Duration) -> Result<bool> {
        // Acquire: the caller goes on to read what the kernel wrote.
        let ended = || self.ended.load(Acquire);
        let is_next = || !patience.is_zero() && ended() + 1 >= ticket;
        if ended() >= ticket || is_next() && briefly(|| (ended() >= ticket).then_some(())).is_some() {
            return Ok(true);
        } else if patience.is_zero() {
            return Ok(false);
        }
        let waited = self.progress.wait_timeout_while(lock(&self.sleepers), patience, |()| {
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
        // It fails only if the queue is closed already.
        let _ = self.with_backlog(|backlog| backlog.is_closed = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Communicator, Config, DataType, Device, Op};

    #[test]
    fn a_call_that_waited_for_another_communicator_leaves_its_buffers_alone_after_a_drop() -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(60);
        let job = |ranks| Communicator::local(&vec![Device::cpu(); ranks], &Config::default().timeout(PATIENCE));
        let (slow, dropped) = (job(2)?, job(1)?.remove(0));
        let (queue, mut shared) = (Arc::clone(&dropped.lane.queue), slow[0].buffer::<u8>(1)?);
        slow[0].send(&shared, 1)?;
        dropped.broadcast(&dropped.buffer(1)?, &mut shared, 0)?;
        let (input, output) = (AtomicU64::new(7), AtomicU64::new(0));
        let [from, to] = [&input, &output].map(|word| word.as_ptr() as u64);
        // SAFETY: both words outlive the queue's work, which is waited for below.
        unsafe { dropped.all_reduce_raw(from, to, 1, DataType::U64, Op::Sum, RawStream::NULL) }?;
        drop(dropped);

        slow[1].recv(&mut slow[1].buffer::<u8>(1)?, 0)?;
        assert!(queue.wait(queue.last_ticket(), PATIENCE)?);
        assert_eq!(output.load(Relaxed), 0);
        Ok(())
    }
}
