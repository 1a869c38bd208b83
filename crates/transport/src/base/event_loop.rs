// SPDX-License-Identifier: Apache-2.0
//! A thread that many communicators share. It runs tasks, which never block, and sleeps while none is due.
//!
//! The thread and its descriptors exist only while there are tasks, so a process that has dropped its communicators
//! has nothing of quoit's left running.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use super::event_fd::EventFd;
use super::fork::PerProcess;
use super::lock::lock;
use super::threads::Thread;

/// Keeps the control connections and the deadlines of all communicators. Nothing on it may call the driver, or log
/// other than by [`log`].
pub static MONITOR_THREAD: EventLoop = EventLoop::new("quoit-monitor");

static LOG_THREAD: EventLoop = EventLoop::new("quoit-log");

/// Runs `write` on another thread, after all earlier ones. A log blocks when nobody reads it, and a task must not.
pub fn log(write: impl FnOnce() + Send + 'static) {
    // A process that cannot start a thread loses the line.
    let _ = LOG_THREAD.run_once(write);
}

/// The same for a line at the debug level, which is worded only if it is wanted.
pub fn log_debug(line: std::fmt::Arguments) {
    if tracing::enabled!(tracing::Level::DEBUG) {
        let line = line.to_string();
        log(move || tracing::debug!("{line}"));
    }
}

/// Work for an [`EventLoop`].
pub trait Task: Send + 'static {
    /// Does what can be done without waiting. It may also be called sooner than it asked for.
    fn poll(&mut self, context: &Context) -> Next;
}

impl<F: FnMut(&Context) -> Next + Send + 'static> Task for F {
    fn poll(&mut self, context: &Context) -> Next {
        self(context)
    }
}

/// When a task is to be polled again, unless its [`Waker`] or a descriptor that it watches comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// As soon as other tasks and threads have had a turn.
    Soon,
    /// At that time.
    At(Instant),
    /// At no set time.
    WhenWoken,
    /// Never. The task is dropped.
    Done,
}

/// What a task may use while it is polled.
pub struct Context<'a> {
    shared: &'a Arc<Shared>,
    task: TaskId,
}

/// Has a task polled soon, from any thread. It does nothing once the task is done.
#[derive(Clone, Debug, Default)]
pub struct Waker {
    shared: Weak<Shared>,
    task: TaskId,
}

/// A thread and its tasks. A forked child starts with none.
pub struct EventLoop {
    name: &'static str,
    running: PerProcess<Mutex<Weak<Shared>>>,
}

type TaskId = u64;

/// Stands for the eventfd among the tasks' descriptors.
const WAKE_UP: TaskId = TaskId::MAX;

struct Shared {
    epoll: OwnedFd,
    wake_up: EventFd,
    requests: Mutex<Requests>,
}

/// What other threads have asked of the loop since it last looked.
#[derive(Default)]
struct Requests {
    spawned: Vec<(TaskId, Box<dyn Task>)>,
    woken: BTreeSet<TaskId>,
    last_id: TaskId,
    /// Whether the loop may be asleep, so that the next request must cost a system call.
    needs_waking: bool,
    has_ended: bool,
}

impl EventLoop {
    /// `name` is the thread's.
    pub const fn new(name: &'static str) -> EventLoop {
        EventLoop { name, running: PerProcess::new() }
    }

    /// Adds a task, and starts the thread if there is none. Tasks get their first poll in the order in which they came.
    pub fn spawn(&self, task: impl Task) -> io::Result<Waker> {
        let mut running = lock(&self.running);
        if let Some(shared) = running.upgrade() {
            let mut requests = lock(&shared.requests);
            if !requests.has_ended {
                return Ok(shared.add(&mut requests, Box::new(task)));
            }
        }
        let shared = Arc::new(Shared::new()?);
        let waker = shared.add(&mut lock(&shared.requests), Box::new(task));
        *running = Arc::downgrade(&shared);
        Thread::named(self.name).spawn(move || Scheduler::default().run(&shared))?;
        Ok(waker)
    }

    /// Whether the caller runs on this loop, and so must not wait for any of its tasks.
    pub fn is_current(&self) -> bool {
        thread::current().name() == Some(self.name)
    }

    /// Adds a task that does `work` and ends.
    pub fn run_once(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut work = Some(work);
        let task = move |_: &Context| {
            if let Some(work) = work.take() {
                work();
            }
            Next::Done
        };
        self.spawn(task).map(drop)
    }
}

impl Context<'_> {
    /// The task's own.
    pub fn waker(&self) -> Waker {
        Waker { shared: Arc::downgrade(self.shared), task: self.task }
    }

    /// Has the task polled for as long as `descriptor` is readable. The task must [`unwatch`](Context::unwatch) it before
    /// closing it, since a forked child's copy would keep it in the set.
    pub fn watch(&self, descriptor: BorrowedFd) -> io::Result<()> {
        Ok(epoll::add(&self.shared.epoll, descriptor, epoll::EventData::new_u64(self.task), epoll::EventFlags::IN)?)
    }

    /// Undoes `watch`, if that was done.
    pub fn unwatch(&self, descriptor: BorrowedFd) {
        // It fails only if the descriptor was not being watched.
        let _ = epoll::delete(&self.shared.epoll, descriptor);
    }
}

impl Waker {
    /// Never waits for the loop, and makes a system call only if that is asleep.
    pub fn wake(&self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.wake(&mut lock(&shared.requests), self.task);
        }
    }

    /// Does the task's [`Context::unwatch`], from any thread.
    pub fn unwatch(&self, descriptor: BorrowedFd) {
        if let Some(shared) = self.shared.upgrade() {
            Context { shared: &shared, task: self.task }.unwatch(descriptor);
        }
    }
}

impl Shared {
    fn new() -> io::Result<Shared> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let wake_up = EventFd::new()?;
        epoll::add(&epoll, &wake_up, epoll::EventData::new_u64(WAKE_UP), epoll::EventFlags::IN)?;
        Ok(Shared { epoll, wake_up, requests: Mutex::default() })
    }

    fn add(self: &Arc<Self>, requests: &mut Requests, task: Box<dyn Task>) -> Waker {
        requests.last_id += 1;
        let id = requests.last_id;
        requests.spawned.push((id, task));
        self.wake(requests, id);
        Waker { shared: Arc::downgrade(self), task: id }
    }

    fn wake(&self, requests: &mut Requests, task: TaskId) {
        requests.woken.insert(task);
        if mem::take(&mut requests.needs_waking) {
            self.wake_up.set();
        }
    }
}

/// The thread's own state.
#[derive(Default)]
struct Scheduler {
    /// Each task, and its place in `timers` if it has one.
    tasks: BTreeMap<TaskId, (Box<dyn Task>, Option<Instant>)>,
    timers: BTreeSet<(Instant, TaskId)>,
    due: BTreeSet<TaskId>,
}

impl Scheduler {
    fn run(mut self, shared: &Arc<Shared>) {
        let mut events = Vec::with_capacity(64);
        loop {
            let mut requests = lock(&shared.requests);
            self.tasks.extend(requests.spawned.drain(..).map(|(id, task)| (id, (task, None))));
            if self.tasks.is_empty() {
                requests.has_ended = true;
                return;
            }
            let is_only_spinning = !self.due.is_empty() && requests.woken.is_empty();
            self.due.append(&mut requests.woken);
            requests.needs_waking = self.due.is_empty();
            drop(requests);

            if self.due.is_empty() {
                self.sleep(shared);
            } else if is_only_spinning {
                thread::yield_now();
            }
            self.find_due(shared, &mut events);
            for task in mem::take(&mut self.due) {
                self.poll(&Context { shared, task });
            }
        }
    }

    /// By `poll`, since `epoll_wait` counts in milliseconds and a proxy sleeps for microseconds.
    fn sleep(&self, shared: &Shared) {
        let time_left = self.timers.first().map(|(time, _)| time.saturating_duration_since(Instant::now()));
        let timeout = time_left.and_then(|time| Timespec::try_from(time).ok());
        // An interruption only shortens the sleep.
        let _ = poll(&mut [PollFd::new(&shared.epoll, PollFlags::IN)], timeout.as_ref());
    }

    fn find_due(&mut self, shared: &Shared, events: &mut Vec<epoll::Event>) {
        let at_once = Timespec::try_from(Duration::ZERO).ok();
        // After an interruption the descriptors are still readable in the next round.
        let _ = epoll::wait(&shared.epoll, rustix::buffer::spare_capacity(events), at_once.as_ref());
        for event in events.drain(..) {
            match event.data.u64() {
                WAKE_UP => shared.wake_up.clear(),
                task => _ = self.due.insert(task),
            }
        }
        self.due.extend(self.timers.range(..=(Instant::now(), TaskId::MAX)).map(|&(_, task)| task));
    }

    fn poll(&mut self, context: &Context) {
        let id = context.task;
        let Some((task, timer)) = self.tasks.get_mut(&id) else { return };
        if let Some(time) = timer.take() {
            self.timers.remove(&(time, id));
        }
        // A task may run a user's code, such as a transport. Its panic must not stop other communicators.
        match catch_unwind(AssertUnwindSafe(|| task.poll(context))).unwrap_or(Next::Done) {
            Next::Soon => _ = self.due.insert(id),
            Next::At(time) => {
                *timer = Some(time);
                self.timers.insert((time, id));
            }
            Next::WhenWoken => {}
            Next::Done => _ = self.tasks.remove(&id),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;
    use std::sync::mpsc::{Receiver, channel};

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    /// A task that answers its polls with `script`, and reports the thread of each.
    fn scripted(event_loop: &EventLoop, script: Vec<Next>) -> (Waker, Receiver<thread::ThreadId>) {
        let (sender, polls) = channel();
        let mut script = script.into_iter();
        let task = move |_: &Context| {
            sender.send(thread::current().id()).unwrap();
            script.next().expect("the script has run out")
        };
        (event_loop.spawn(task).unwrap(), polls)
    }

    #[test]
    fn tasks_share_a_thread_and_each_is_polled_when_it_asks() {
        let event_loop = EventLoop::new("test");
        let (waker, sleeper) = scripted(&event_loop, vec![Next::WhenWoken, Next::Done]);
        let thread = sleeper.recv_timeout(TIMEOUT).unwrap();
        let later = Instant::now() + Duration::from_millis(30);
        let (_, timed) = scripted(&event_loop, vec![Next::Soon, Next::At(later), Next::Done]);
        assert_eq!([(); 3].map(|()| timed.recv_timeout(TIMEOUT).unwrap()), [thread; 3]);
        assert!(Instant::now() >= later && sleeper.try_recv().is_err());
        waker.wake();
        assert_eq!(sleeper.recv_timeout(TIMEOUT), Ok(thread));
    }

    #[test]
    fn the_thread_ends_with_its_last_task_and_outlives_one_that_panics() {
        let event_loop = EventLoop::new("test");
        let (waker, survivor) = scripted(&event_loop, vec![Next::WhenWoken, Next::Done]);
        let first = survivor.recv_timeout(TIMEOUT).unwrap();
        assert_eq!(scripted(&event_loop, Vec::new()).1.iter().count(), 1);
        waker.wake();
        assert_eq!(survivor.recv_timeout(TIMEOUT), Ok(first));
        let began = Instant::now();
        while waker.shared.strong_count() > 0 {
            assert!(began.elapsed() < TIMEOUT);
            thread::yield_now();
        }
        assert_ne!(scripted(&event_loop, vec![Next::Done]).1.recv_timeout(TIMEOUT).unwrap(), first);
    }

    #[test]
    fn a_readable_descriptor_wakes_its_task() {
        let event_loop = EventLoop::new("test");
        let event_fd = Arc::new(EventFd::new().unwrap());
        let (watched, (sender, polls)) = (Arc::clone(&event_fd), channel());
        let task = move |context: &Context| {
            sender.send(()).unwrap();
            context.watch(watched.as_fd()).map_or(Next::Done, |()| Next::WhenWoken)
        };
        event_loop.spawn(task).unwrap();
        polls.recv_timeout(TIMEOUT).unwrap();
        event_fd.set();
        polls.recv_timeout(TIMEOUT).unwrap();
    }
}
