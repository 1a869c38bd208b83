// SPDX-License-Identifier: Apache-2.0
//! The thread that watches a job's ranks, and writes their events to the file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crossbeam::channel::{Receiver, Sender};

use super::device_clock::DeviceClock;
use super::event::{Activity, Event, EventQueue};
use super::file::{TraceFile, machine};
use super::format::Format;
use super::now;
use super::tracer::Tracer;
use crate::base::notice::notice;
use crate::device::GpuId;

const LOOK_PERIOD: Duration = Duration::from_micros(100);
/// While a device's clock is rough, there is no pause between looks for this long after any event.
const VIGIL: Duration = Duration::from_millis(5);
/// A process that is killed loses no more than this much of its trace.
const WRITE_PERIOD: Duration = Duration::from_millis(100);
/// So many events are written without waiting for that.
const BATCH: usize = 4096;

/// Asks for all to be written now. It has been obeyed once it is dropped.
pub(super) struct Order {
    pub(super) is_last: bool,
    pub(super) _receipt: Sender<()>,
}

pub(super) struct Writer {
    file: TraceFile,
    format: Format,
    tape: Arc<EventQueue>,
    subjects: Vec<Tracer>,
    /// Ranks on one device share its clock.
    clocks: BTreeMap<Option<GpuId>, DeviceClock>,
    batch: Vec<Event>,
    /// Events that could not be written, and that the file does not know of yet.
    lost: u64,
}

impl Writer {
    /// The CPU device reads this machine's clock, but a test may have it measured like a GPU's.
    pub(super) fn new(file: TraceFile, format: Format, subjects: Vec<Tracer>, measures_cpu: bool) -> Writer {
        let (tape, mut clocks) = (Arc::new(EventQueue::new()), BTreeMap::new());
        let unix_time_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        for Tracer { recorder, reader, .. } in &subjects {
            recorder.tape.get_or_init(|| Arc::clone(&tape));
            recorder.mark(Activity::Start { machine: machine(), process: std::process::id(), unix_time_ms });
            clocks.insert(reader.gpu, DeviceClock::new(reader.gpu.is_none() && !measures_cpu));
        }
        Writer { file, format, tape, subjects, clocks, batch: Vec::new(), lost: 0 }
    }

    pub(super) fn serve(mut self, orders: &Receiver<Order>) {
        let (mut written_at, mut busy_at) = (Instant::now(), Instant::now());
        loop {
            let order = if busy_at.elapsed() < VIGIL && self.clocks.values().any(|clock| clock.is_rough(now())) {
                thread::yield_now();
                orders.try_recv().ok()
            } else {
                orders.recv_timeout(LOOK_PERIOD).ok()
            };
            if self.look() {
                busy_at = Instant::now();
            }
            let backlog = self.batch.len() + self.subjects.iter().map(|subject| subject.ended.len()).sum::<usize>();
            if order.is_some() || backlog >= BATCH || written_at.elapsed() >= WRITE_PERIOD {
                self.collect(order.as_ref());
                self.write();
                written_at = Instant::now();
            }
            if order.is_some_and(|order| order.is_last) {
                return;
            }
        }
    }

    /// Tells whether anything has happened.
    fn look(&mut self) -> bool {
        let (before, mut has_read) = (self.batch.len(), false);
        for subject in &mut self.subjects {
            self.clocks.entry(subject.reader.gpu).and_modify(|clock| has_read |= subject.look(clock));
        }
        self.batch.extend(self.tape.drain());
        has_read || self.batch.len() > before
    }

    fn collect(&mut self, order: Option<&Order>) {
        for subject in &mut self.subjects {
            let clock = &self.clocks[&subject.reader.gpu];
            // Any block may report a fault, and the first may not have left by the time that the caller knows.
            if order.is_some_and(|order| order.is_last || subject.recorder.sample().has_failed) {
                subject.cut_short(clock);
            }
            subject.watch_for_a_stall();
            subject.hand_over(clock, &mut self.batch);
        }
    }

    fn write(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        let (was_failing, events, mut text) = (self.lost > 0, self.batch.len() as u64, String::new());
        let lost = self.lost + self.tape.take_lost();
        if lost > 0 {
            self.batch.push(Event {
                rank: self.subjects[0].recorder.rank,
                time: now()..now(),
                activity: Activity::Lost(lost),
            });
        }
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
