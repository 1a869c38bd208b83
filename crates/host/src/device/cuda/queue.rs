// SPDX-License-Identifier: Apache-2.0
//! One rank's launches, kept in order across whatever streams they go to.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use cust::sys;

use super::capture::Capture;
use super::driver::{Handle, NOT_READY, call, check, new_event, new_stream, status};
use super::graph_order::{Captured, GraphOrder};
use super::host_functions::{Callback, CallbackThread};
use super::{Context, cleanup, registered};

use crate::device::{HostFunction, KeepAlives, Queue, QueueObserver, QueueProxy, Ticket, Work};

use crate::{Error, RawStream, Result, lock};

type Event = Handle<sys::CUevent_st>;

/// Events made in advance. More are made only when more calls than ever before are in flight.
const FIRST_EVENTS: usize = 32;

pub(super) struct GpuQueue {
    context: Arc<Context>,
    stream: Handle<sys::CUstream_st>,
    /// Ties together the streams that share a launch.
    tie: Event,
    /// Held through a launch, which blocks when the driver's own queue is full.
    launching: Mutex<Captured>,
    in_flight: Mutex<InFlight>,
    /// Raised under both locks, so relaxed.
    issued: AtomicU64,
    ended: AtomicU64,
    observer: Arc<dyn QueueObserver>,
    proxy: Option<Arc<dyn QueueProxy>>,
    orders_graphs: bool,
    /// Whether graphs or users' kernels may run without its knowledge. It is raised under `launching`, so relaxed.
    has_unseen_work: AtomicBool,
    /// Started for the first host step.
    callback_thread: Mutex<Option<CallbackThread>>,
}

/// Puts one item of work on a stream, with its ticket unless it is being captured.
trait Put: FnOnce(sys::CUstream, Option<Ticket>) -> Result<()> {}

impl<F: FnOnce(sys::CUstream, Option<Ticket>) -> Result<()>> Put for F {}

#[derive(Default)]
struct InFlight {
    /// The tickets after `ended`.
    running: VecDeque<Running>,
    spare: Vec<Event>,
    /// The id of the stream that the last ticket went to.
    last_stream: Option<u64>,
}

/// The lock on a queue's launches, and what those that have ended kept alive. That is dropped after the lock is let go, as
/// freeing memory waits while the process exits, which waits for quoit's threads, which may want the lock.
struct Retiring<'a> {
    in_flight: MutexGuard<'a, InFlight>,
    retired: Vec<KeepAlives>,
}

struct Running {
    /// It follows the kernel.
    event: Event,
    position: Position,
    keep_alives: KeepAlives,
}

/// A launch's place among those of all the process's queues.
#[derive(Clone, Copy)]
struct Position {
    stream: Option<u64>,
    /// The count of `LAUNCHES` before it was launched, and once it had been.
    before: u64,
    after: u64,
}

/// SeqCst: a launch that reads another's count here went to the driver after that one.
static LAUNCHES: AtomicU64 = AtomicU64::new(0);

impl GpuQueue {
    pub(super) fn new(
        context: Arc<Context>,
        observer: Arc<dyn QueueObserver>,
        proxy: Option<Arc<dyn QueueProxy>>,
        orders_graphs: bool,
    ) -> Result<GpuQueue> {
        let _current = context.enter()?;
        let queue = GpuQueue {
            stream: new_stream()?,
            tie: new_event()?,
            launching: Mutex::new(Captured::new()?),
            in_flight: Mutex::default(),
            issued: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            observer,
            proxy,
            orders_graphs,
            has_unseen_work: AtomicBool::new(false),
            callback_thread: Mutex::default(),
            context,
        };
        for _ in 0..FIRST_EVENTS {
            lock(&queue.in_flight).spare.push(new_event()?);
        }
        Ok(queue)
    }

    fn retiring(&self) -> Retiring<'_> {
        Retiring { in_flight: lock(&self.in_flight), retired: Vec::new() }
    }

    /// Forgets the calls up to `ticket` if that one has ended, and tells whether it has. The context
    /// must be current.
    fn retire(&self, Retiring { in_flight, retired }: &mut Retiring, ticket: Ticket) -> Result<bool> {
        let count = ticket.saturating_sub(self.ended.load(Relaxed)) as usize;
        let Some(Running { event, .. }) = count.checked_sub(1).and_then(|index| in_flight.running.get(index)) else {
            return Ok(count == 0);
        };
        // SAFETY: the event is this queue's.
        match unsafe { status!(cuEventQuery(event.0)) } {
            NOT_READY => return Ok(false),
            status => check("cuEventQuery", status)?,
        }
        let InFlight { running, spare, .. } = &mut **in_flight;
        for Running { event, keep_alives, .. } in running.drain(..count) {
            spare.push(event);
            if !keep_alives.own.is_empty() {
                retired.push(keep_alives);
            }
        }
        // Release: pairs with `wait`, whose caller goes on to read what the kernel reported.
        self.ended.store(ticket, Release);
        Ok(true)
    }

    /// Looks at the launches that have not ended, earliest first. None if the device has died or the process is exiting.
    fn find_unfinished<T>(&self, find: impl FnOnce(&VecDeque<Running>) -> Option<T>) -> Option<T> {
        cleanup::unless_exiting(|| {
            let (_current, mut retiring) = (self.context.enter().ok()?, self.retiring());
            while self.retire(&mut retiring, self.ended.load(Relaxed) + 1).ok()? {}
            find(&retiring.in_flight.running)
        })?
    }

    /// Makes `stream` wait for `ticket`.
    ///
    /// # Safety
    /// `stream` is valid in the current context, which is this queue's.
    unsafe fn hold_back(&self, stream: sys::CUstream, ticket: Ticket) -> Result<()> {
        let in_flight = lock(&self.in_flight);
        let index = ticket.checked_sub(self.ended.load(Relaxed) + 1);
        match index.and_then(|index| in_flight.running.get(index as usize)) {
            // SAFETY: both handles are live.
            Some(Running { event, .. }) => unsafe { call!(cuStreamWaitEvent(stream, event.0, 0)) },
            None => Ok(()),
        }
    }

    /// # Safety
    /// As for `enqueue`, with the context current.
    unsafe fn launch_eagerly(
        &self,
        last: &Captured,
        keep_alives: KeepAlives,
        put: impl Put,
        stream: sys::CUstream,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let stream_id = Some(unsafe { self.context.stream_id(stream) }?);
        let (event, is_in_order) = {
            let mut retiring = self.retiring();
            if !keep_alives.own.is_empty() {
                // Buffers that were dropped are freed as their calls retire, so those cannot be left for long.
                while self.retire(&mut retiring, self.ended.load(Relaxed) + 1)? {}
            } else if retiring.in_flight.spare.is_empty() {
                // A query costs as much for many calls as for one.
                let half_way = self.ended.load(Relaxed) + retiring.in_flight.running.len().div_ceil(2) as u64;
                self.retire(&mut retiring, half_way)?;
            }
            (retiring.in_flight.spare.pop().map_or_else(new_event, Ok)?, retiring.in_flight.last_stream == stream_id)
        };
        let ticket = self.issued.load(Relaxed) + 1;
        let before = LAUNCHES.load(SeqCst);
        // Before the launch, which may block until the kernel has ended.
        if let Some(proxy) = &self.proxy {
            proxy.expect_launch(ticket);
        }
        // SAFETY: passed on to the caller; and the event is this queue's.
        let (is_queued, marked) = unsafe {
            let ordered = match &last.graph_order {
                Some(graph_order) => graph_order.wait(stream),
                None if is_in_order => Ok(()),
                None => self.hold_back(stream, ticket - 1),
            };
            let queued = ordered.and_then(|()| put(stream, Some(ticket)));
            let is_queued = queued.is_ok();
            let passed =
                queued.and_then(|()| last.graph_order.iter().try_for_each(|graph_order| graph_order.record(stream)));
            (is_queued, passed.and_then(|()| call!(cuEventRecord(event.0, stream))))
        };
        let mut in_flight = lock(&self.in_flight);
        if let Err(error) = marked {
            if is_queued {
                // Nothing will tell when the kernel has ended, so its memory must stay.
                std::mem::forget(keep_alives);
            }
            in_flight.spare.push(event);
            return Err(error);
        }
        let position = Position { stream: stream_id, before, after: LAUNCHES.fetch_add(1, SeqCst) + 1 };
        in_flight.running.push_back(Running { event, position, keep_alives });
        in_flight.last_stream = stream_id;
        self.issued.store(ticket, Relaxed);
        Ok(())
    }

    /// # Safety
    /// As for `submit`, of what `put` queues.
    unsafe fn enqueue(&self, keep_alives: KeepAlives, streams: &[Option<RawStream>], put: impl Put) -> Result<()> {
        let _current = self.context.enter()?;
        let mut captured = lock(&self.launching);
        let handle = |stream: &Option<RawStream>| stream.map_or(self.stream.0, |stream| stream.handle().cast());
        let (target, others) = (handle(&streams[0]), streams[1..].iter().map(handle));
        // SAFETY: passed on to the caller; and the event is this queue's.
        unsafe {
            let capture = if streams[0].is_some() { Capture::on(target)? } else { None };
            for other in others.clone() {
                if Capture::on(other)?.map(|capture| capture.id) != capture.as_ref().map(|capture| capture.id) {
                    return Err(Error::invalid(
                        "a group's sends and receives must be all in one capture, or all in none",
                    ));
                }
            }
            let tie = |earlier, later| {
                call!(cuEventRecord(self.tie.0, earlier)).and_then(|()| call!(cuStreamWaitEvent(later, self.tie.0, 0)))
            };
            others.clone().try_for_each(|other| tie(other, target))?;
            if capture.is_some() && self.orders_graphs && captured.graph_order.is_none() {
                let graph_order = GraphOrder::new(Arc::clone(&self.context))?;
                self.hold_back(self.stream.0, self.last_ticket()).and_then(|()| graph_order.record(self.stream.0))?;
                captured.graph_order = Some(graph_order);
            }
            if let (Some(proxy), Some(_)) = (&self.proxy, &capture) {
                proxy.expect_replays();
            }
            match capture {
                Some(capture) => {
                    self.observer.captured();
                    self.has_unseen_work.store(true, Relaxed);
                    captured.join(&capture, keep_alives, || put(target, None), target)?;
                }
                None => self.launch_eagerly(&captured, keep_alives, put, target)?,
            }
            others.clone().try_for_each(|other| tie(target, other))
        }
    }
}

impl Queue for GpuQueue {
    unsafe fn submit(&self, mut work: Work, streams: &[Option<RawStream>]) -> Result<()> {
        let has_several_kernels = work.awaited.is_some() || work.marker.is_some();
        let shared = has_several_kernels.then(|| work.keep_alives.shared.clone());
        // SAFETY: passed on to the caller.
        unsafe {
            self.enqueue(std::mem::take(&mut work.keep_alives), streams, |stream, ticket: Option<Ticket>| {
                if let Some(ticket) = ticket {
                    work.set_ticket(ticket, &*self.observer);
                }
                // Its first kernel may have been queued, and nothing will tell when it has ended.
                self.context.kernels.launch(&work, stream).inspect_err(|_| std::mem::forget(shared))
            })
        }
    }

    unsafe fn submit_step(&self, step: HostFunction, stream: RawStream) -> Result<()> {
        let (mut keep_alives, mut callback_thread) = (KeepAlives::default(), lock(&self.callback_thread));
        let callback_thread = match &mut *callback_thread {
            Some(running) => running,
            none => none.insert(CallbackThread::start()?),
        };
        keep_alives.shared = Some(step.shared.clone());
        let callback = Callback::new(&self.context, step)?;
        keep_alives.own.push(callback.clone());
        // SAFETY: passed on to the caller; and the callback is kept alive.
        unsafe {
            self.enqueue(keep_alives, &[Some(stream)], |stream, ticket: Option<Ticket>| {
                callback_thread.put(&callback, ticket.is_none(), stream)
            })
        }
    }

    unsafe fn capture_on(&self, stream: Option<RawStream>) -> Result<Option<u64>> {
        let (_current, Some(stream)) = (self.context.enter()?, stream) else { return Ok(None) };
        // SAFETY: passed on to the caller.
        Ok(unsafe { Capture::on(stream.handle().cast()) }?.map(|capture| capture.id))
    }

    fn follow_replays(&self) -> Result<()> {
        if !self.orders_graphs || lock(&self.launching).graph_order.is_none() {
            return Ok(());
        }
        // SAFETY: it queues nothing but events, on the queue's own stream.
        unsafe { self.enqueue(KeepAlives::default(), &[None], |_, _| Ok(())) }
    }

    fn follow(&self, other: &Arc<dyn Queue>, ticket: Ticket) -> Result<()> {
        let other = (&**other as &dyn Any).downcast_ref::<GpuQueue>();
        let other = other.ok_or_else(|| Error::invalid("a buffer is in use on another kind of device"))?;
        let _current = self.context.enter()?;
        // SAFETY: the stream is this queue's, and queues that share a buffer share a context.
        unsafe { other.hold_back(self.stream.0, ticket) }
    }

    fn last_ticket(&self) -> Ticket {
        self.issued.load(Relaxed)
    }

    fn expect_users_kernels(&self) {
        let _launching = lock(&self.launching);
        self.has_unseen_work.store(true, Relaxed);
    }

    fn last_ended(&self) -> Ticket {
        // Acquire: the caller goes on to read how the kernels ended.
        self.ended.load(Acquire)
    }

    fn is_behind(&self, other: &dyn Queue) -> bool {
        let other =
            (other as &dyn Any).downcast_ref::<GpuQueue>().filter(|other| Arc::ptr_eq(&other.context, &self.context));
        let (Some(other), Some(own)) = (other, self.find_unfinished(|running| Some(running.front()?.position))) else {
            return false;
        };
        let is_ahead =
            |running: &Running| running.position.stream == own.stream && running.position.after <= own.before;
        other.find_unfinished(|running| running.iter().position(is_ahead)).is_some()
    }

    /// Polls, since the driver's waits cannot be interrupted.
    fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<bool> {
        // Acquire: pairs with `retire`.
        if self.ended.load(Acquire) >= ticket {
            return Ok(true);
        }
        let (_current, began) = (self.context.enter()?, Instant::now());
        loop {
            let (has_ended, waited) = (self.retire(&mut self.retiring(), ticket)?, began.elapsed());
            if has_ended || waited >= timeout {
                return Ok(has_ended);
            } else if waited < Duration::from_micros(200) {
                thread::yield_now();
            } else {
                thread::sleep(Duration::from_micros(20));
            }
        }
    }

    fn has_ended(&self, ticket: Ticket) -> Option<bool> {
        cleanup::unless_exiting(|| self.wait(ticket, Duration::ZERO))?.ok()
    }

    fn is_sure_to_drain(&self) -> bool {
        false
    }

    fn close(self: Arc<Self>) {
        cleanup::defer(move || self.has_ended(self.last_ticket()) != Some(false));
    }
}

impl registered::Pause for GpuQueue {
    fn pause_if_idle(&self) -> Option<MutexGuard<'_, Captured>> {
        let paused = self.launching.try_lock().ok()?;
        (!self.has_unseen_work.load(Relaxed) && self.has_ended(self.last_ticket()) != Some(false)).then_some(paused)
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        registered::unpin_soon();
        let Ok(_current) = self.context.enter() else { return };
        let (in_flight, captured) = (lock(&self.in_flight), lock(&self.launching));
        let running = in_flight.running.iter().map(|running| &running.event);
        // SAFETY: the handles are this queue's, and are not used again. Neither call waits.
        unsafe {
            for event in running.chain(&in_flight.spare).chain([&captured.event, &self.tie]) {
                status!(cuEventDestroy_v2(event.0));
            }
            status!(cuStreamDestroy_v2(self.stream.0));
        }
    }
}
