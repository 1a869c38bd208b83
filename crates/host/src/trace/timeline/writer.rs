// SPDX-License-Identifier: Apache-2.0
//! The task that follows a rank, and writes its events to the file.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel::{self, Sender};
use crossbeam::queue::SegQueue;
use quoit_transport::event_loop::{Context, EventLoop, Next, Task, Waker};
use quoit_transport::fork::PerProcess;

use super::buffer::TraceBuffer;
use super::clock::Clock;
use super::device_clock::DeviceClock;
use super::file::{TraceFile, machine};
use super::format::Format;
use super::tracer::Tracer;
use crate::base::config;
use crate::base::exit::{self, ExitHook};
use crate::base::job::{Job, short_name};
use crate::base::stderr::notice;
use crate::device::GpuId;
use crate::trace::Recorder;
use crate::trace::event::now;
use crate::trace::event::{Activity, Event, EventQueue};
use crate::{Error, Result, lock};

/// The writers have a thread to themselves, as a file system can hang.
static TRACE_THREAD: EventLoop = EventLoop::new("quoit-trace");

/// A GPU, or None for the CPU, and whether its kernels read a clock of their own.
type ClockKey = (Option<GpuId>, bool);

/// Ranks on one device share the estimate of its clock, so that their calls line up.
static DEVICE_CLOCKS: PerProcess<Mutex<BTreeMap<ClockKey, DeviceClock>>> = PerProcess::new();

const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// While a device's clock is rough, there is no pause between polls for this long after any event.
const SPIN_TIME: Duration = Duration::from_millis(5);
/// A process that is killed loses no more than this much of its trace.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// So many events are written without waiting for that.
const BATCH: usize = 4096;
/// How long anything waits for a writer.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// That of one rank. Dropping it never waits.
pub(crate) struct Timeline(Arc<Requests>);

#[derive(Default)]
struct Requests {
    queue: SegQueue<Flush>,
    writer: OnceLock<Waker>,
}

/// Asks for all to be written now. That has been done once it is dropped.
struct Flush {
    kind: FlushKind,
    _receipt: Sender<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum FlushKind {
    Interim,
    /// A call that is still running is written as unfinished.
    Exit,
    /// Likewise, and the writer ends.
    Drop,
}

impl Timeline {
    pub(crate) fn start(
        path: &Path,
        job: &Job,
        recorder: &Arc<Recorder>,
        buffer: &TraceBuffer,
        clock: Clock,
    ) -> Result<Timeline> {
        let file = TraceFile::open(path).map_err(|reason| config::invalid("QUOIT_TRACE", reason))?;
        let events = Arc::clone(recorder.events.get_or_init(|| Arc::new(EventQueue::new())));
        let unix_time_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        recorder.mark(Activity::Start { machine: machine(), process: std::process::id(), unix_time_ms });
        let requests = Arc::new(Requests::default());
        let reader = buffer.reader();
        let writer = Writer {
            file,
            format: Format::new((short_name(job.id), job.size), clock),
            requests: Arc::clone(&requests),
            events,
            // The CPU device reads this machine's clock, but a test may have it measured like a GPU's.
            device: (reader.gpu, reader.gpu.is_none() && job.settings.hooks.clock_skew() == 0),
            tracer: Tracer::new(Arc::clone(recorder), reader),
            batch: Vec::new(),
            lost: 0,
            written_at: Instant::now(),
            busy_at: Instant::now(),
        };
        let waker = TRACE_THREAD.spawn(writer).map_err(|error| Error::no_thread(&error))?;
        requests.writer.get_or_init(|| waker);
        exit::register(Arc::downgrade(&requests) as _);
        Ok(Timeline(requests))
    }

    /// Returns once all that has happened so far is in the file.
    pub(crate) fn flush(&self) {
        self.0.flush(FlushKind::Interim, FLUSH_TIMEOUT);
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.0.flush(FlushKind::Drop, Duration::ZERO);
    }
}

impl Requests {
    fn flush(&self, kind: FlushKind, timeout: Duration) {
        let (_receipt, done) = channel::bounded(0);
        self.queue.push(Flush { kind, _receipt });
        if let Some(writer) = self.writer.get() {
            writer.wake();
        }
        // It ends as the request is dropped. A writer that is late has nothing to tell.
        let _ = done.recv_timeout(timeout);
    }
}

impl ExitHook for Requests {
    fn run(&self) {
        self.flush(FlushKind::Exit, FLUSH_TIMEOUT);
    }
}

struct Writer {
    file: TraceFile,
    format: Format,
    requests: Arc<Requests>,
    events: Arc<EventQueue>,
    /// Its key among the clocks: which device it is, and whether that reads this machine's clock.
    device: (Option<GpuId>, bool),
    tracer: Tracer,
    batch: Vec<Event>,
    /// Events that could not be written, and that the file does not know of yet.
    lost: u64,
    written_at: Instant,
    busy_at: Instant,
}

impl Task for Writer {
    fn poll(&mut self, _: &Context) -> Next {
        let mut clocks = lock(&DEVICE_CLOCKS);
        let clock = clocks.entry(self.device).or_insert_with(|| DeviceClock::new(self.device.1));
        let flushes: Vec<_> = std::iter::from_fn(|| self.requests.queue.pop()).collect();
        let is_last = flushes.iter().any(|flush| flush.kind != FlushKind::Interim);

        let batched = self.batch.len();
        let has_read = self.tracer.look(clock);
        self.batch.extend(self.events.drain());
        if has_read || self.batch.len() > batched {
            self.busy_at = Instant::now();
        }
        let backlog = self.batch.len() + self.tracer.ended.len();
        if !flushes.is_empty() || backlog >= BATCH || self.written_at.elapsed() >= WRITE_INTERVAL {
            // Any block may report a fault, and the first may not have left by the time that the caller knows.
            if is_last || !flushes.is_empty() && self.tracer.recorder.sample().has_failed {
                self.tracer.cut_short(clock);
            }
            self.tracer.watch_for_a_stall();
            self.tracer.hand_over(clock, &mut self.batch);
            self.write();
            self.written_at = Instant::now();
        }
        if flushes.iter().any(|flush| flush.kind == FlushKind::Drop) {
            Next::Done
        } else if self.busy_at.elapsed() < SPIN_TIME && clock.is_rough(now()) {
            Next::Soon
        } else {
            Next::At(Instant::now() + POLL_INTERVAL)
        }
    }
}

impl Writer {
    fn write(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let was_failing = self.lost > 0;
        let events = self.batch.len() as u64;
        let lost = self.lost + self.events.take_lost();
        if lost > 0 {
            let rank = self.tracer.recorder.rank;
            self.batch.push(Event { rank, time: now()..now(), activity: Activity::Lost(lost) });
        }
        let mut text = String::new();
        self.batch.drain(..).for_each(|event| self.format.write(&event, &mut text));
        let path = self.file.path.clone();
        let outcome = self.file.append(text.as_bytes());
        if outcome.is_err() || self.file.path != path {
            self.format.forget_names();
        }
        self.lost = if outcome.is_err() { lost + events } else { 0 };
        if let Some(error) = outcome.err().filter(|_| !was_failing) {
            let path = self.file.path.display();
            notice(format_args!("the timeline is losing events, as {path} cannot be written to: {error}"));
        }
    }
}
