// SPDX-License-Identifier: Apache-2.0
//! One rank's flight recorder. Calls tell it what is issued, and the watchdog has it look at what the kernels report.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use quoit_kernels::abi::{CallNumber, Control};

use super::issued::Issued;
use super::progress::{Progress, Sample, Stall};
use super::timeline::EventQueue;
use super::{Activity, CallRecord, FlightRecord, REMEMBERED, now};
use crate::base::call::Summary;
use crate::device::Memory;
use crate::proxy::Gauge;
use crate::{Error, NetworkStats, lock};

pub(crate) struct Recorder {
    pub(super) rank: usize,
    /// The ranks of its host.
    near: Vec<usize>,
    /// Where the device's counters began.
    start: u64,
    control: Control,
    _memory: Arc<dyn Memory>,
    issued: Issued,
    tally: Mutex<Tally>,
    gauge: OnceLock<Gauge>,
    /// It is set if the rank has a timeline.
    pub(super) tape: OnceLock<Arc<EventQueue>>,
}

impl Recorder {
    /// `control` is in `memory`.
    pub(crate) fn new(
        (rank, size): (usize, usize),
        near: &[usize],
        (control, memory): (Control, Arc<dyn Memory>),
        start: u64,
    ) -> Recorder {
        let (near, issued, tally) = (near.to_vec(), Issued::new(), Mutex::new(Tally::new(size, start)));
        Recorder {
            rank,
            near,
            start,
            control,
            _memory: memory,
            issued,
            tally,
            gauge: OnceLock::new(),
            tape: OnceLock::new(),
        }
    }

    pub(crate) fn set_gauge(&self, gauge: Gauge) {
        self.gauge.get_or_init(|| gauge);
    }

    pub(crate) fn network(&self) -> NetworkStats {
        self.gauge.get().map(Gauge::read).unwrap_or_default()
    }

    /// For a launch outside a graph. The caller holds the lock of the rank's queue.
    #[inline]
    pub(crate) fn note_issued(&self, summary: Summary, bytes: u64) {
        let collectives = self.issued.push(summary, bytes);
        if self.tape.get().is_some() {
            self.mark(Activity::Issued(self.numbered(summary, collectives)));
        }
    }

    /// How many collectives have been issued outside graphs.
    pub(crate) fn collectives_issued(&self) -> u64 {
        self.issued.launches().collectives
    }

    fn numbered(&self, summary: Summary, issued: u64) -> CallRecord {
        CallRecord { summary, collectives: CallNumber::new(self.start.wrapping_add(issued)).get() }
    }

    /// The time, if the rank has a timeline.
    #[inline]
    pub(crate) fn stopwatch(&self) -> Option<u64> {
        self.tape.get().map(|_| now())
    }

    /// Puts on the timeline, if there is one, what has gone on since `began`.
    pub(crate) fn note(&self, began: u64, activity: Activity) {
        self.tape.get().inspect(|tape| tape.push(self.rank, began..now(), activity));
    }

    #[cold]
    pub(super) fn mark(&self, activity: Activity) {
        self.note(now(), activity);
    }

    pub(crate) fn note_fault(&self, error: &Error) {
        self.mark(Activity::Fault(error.to_string()));
        tracing::warn!(rank = self.rank, "{}", self.read());
    }

    /// The ranks that its kernel's `mask` stands for.
    pub(crate) fn awaited(&self, mask: u64) -> Vec<usize> {
        // Relaxed: it only words a message.
        self.ranks_in(mask, (self.control.waiting_for_remote().load(Relaxed) as usize).checked_sub(1))
    }

    /// The rank's own bit stands for the far one, if there is one.
    pub(super) fn ranks_in(&self, mask: u64, remote: Option<usize>) -> Vec<usize> {
        let near = self.near.iter().enumerate().filter(|(index, _)| mask >> index & 1 != 0);
        let mut ranks: Vec<_> = near.map(|(_, &peer)| remote.filter(|_| peer == self.rank).unwrap_or(peer)).collect();
        ranks.sort_unstable();
        ranks
    }

    pub(super) fn sample(&self) -> Sample {
        let control = self.control;
        // Acquire: what was issued must be read later, or an eager call that has ended could pass for a replay.
        let [finished, summary, waiting] =
            [control.finished(), control.finished_summary(), control.waiting()].map(|flag| flag.load(Acquire));
        let summary = Summary(summary);
        // A block that outlasts the first may name a launch of messages again after that one has ended it.
        let is_over = |call: CallNumber| {
            waiting != call.word(1) && summary.is_messages() && (waiting >> 16) as u16 == finished as u16
        };
        let stall = control.stall().filter(|&(call, _)| !is_over(call));
        Sample {
            finished,
            summary,
            stall: stall.map(|(call, mask)| Stall { call: call.get(), awaited: self.awaited(mask) }),
            has_failed: control.report().is_some(),
            issued: self.issued.launches(),
        }
    }

    /// Takes the waits that a traced call's kernel has timed, in place of those that were sampled meanwhile.
    pub(super) fn settle_waits<'a>(&self, waits: impl Iterator<Item = (Duration, &'a [usize])>) {
        let mut tally = lock(&self.tally);
        tally.sampled = Waits::default();
        waits.for_each(|(time, awaited)| tally.timed.add(time, awaited));
    }

    /// Brings the counters up to date.
    pub(crate) fn look(&self) {
        let mut tally = lock(&self.tally);
        tally.take(&self.sample(), Instant::now());
    }

    pub(super) fn read(&self) -> FlightRecord {
        let mut tally = lock(&self.tally);
        let sample = self.sample();
        tally.take(&sample, Instant::now());
        let mut waits = tally.timed.each.clone();
        tally.sampled.each.iter().for_each(|(&rank, &time)| *waits.entry(rank).or_default() += time);
        FlightRecord {
            rank: self.rank,
            issued: self.issued.latest().into_iter().map(|(summary, count)| self.numbered(summary, count)).collect(),
            completed: tally.completed.iter().copied().collect(),
            stall: sample.stall,
            collectives: tally.progress.ended.collectives,
            replayed: tally.progress.replayed.collectives,
            bytes: self.issued.bytes().wrapping_add(tally.replayed_bytes),
            waited: tally.timed.total + tally.sampled.total,
            waits,
            failovers: self.network().failovers(),
        }
    }
}

/// What a rank's samples add up to.
struct Tally {
    size: usize,
    progress: Progress,
    looked_at: Instant,
    completed: VecDeque<CallRecord>,
    replayed_bytes: u64,
    sampled: Waits,
    timed: Waits,
}

#[derive(Default)]
struct Waits {
    total: Duration,
    each: BTreeMap<usize, Duration>,
}

impl Waits {
    fn add(&mut self, time: Duration, awaited: &[usize]) {
        self.total += time;
        awaited.iter().for_each(|&rank| *self.each.entry(rank).or_default() += time);
    }
}

impl Tally {
    fn new(size: usize, start: u64) -> Tally {
        let (progress, looked_at, (completed, sampled, timed)) =
            (Progress::new(start), Instant::now(), Default::default());
        Tally { size, progress, looked_at, completed, replayed_bytes: 0, sampled, timed }
    }

    fn take(&mut self, sample: &Sample, now: Instant) {
        let (stride, last) = (self.progress.advance(sample), sample.last());
        let replayed_bytes = stride.replayed.total().wrapping_mul(last.summary.bytes(self.size));
        self.replayed_bytes = self.replayed_bytes.wrapping_add(replayed_bytes);
        let is_new = stride.ended.total() > 0 || self.completed.back() != Some(&last);
        if is_new && last.summary != Summary::default() {
            // The summary may have been read a moment before it was written, and is then mended.
            if last.number().is_some() && self.completed.back().is_some_and(|seen| seen.collectives == last.collectives)
            {
                self.completed.pop_back();
            } else if self.completed.len() == REMEMBERED {
                self.completed.pop_front();
            }
            self.completed.push_back(last);
        }
        let elapsed = now.duration_since(std::mem::replace(&mut self.looked_at, now));
        if let Some(stall) = sample.stall.as_ref().filter(|_| !sample.has_failed) {
            self.sampled.add(elapsed, &stall.awaited);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of so many `f32`.
    fn all_gather(count: u64) -> Summary {
        Summary(count << 27 | 2 << 7)
    }

    fn after(call: u64, summary: Summary) -> Sample {
        Sample { finished: call << 16 | 1, summary, ..Sample::default() }
    }

    #[test]
    fn replays_are_counted_and_sized_though_nothing_was_issued() {
        let mut tally = Tally::new(4, 0);
        for look in 1..=100 {
            tally.take(&after(50 * look, all_gather(10)), Instant::now());
            tally.take(&after(50 * look, all_gather(10)), Instant::now());
        }
        assert_eq!((tally.progress.replayed.collectives, tally.replayed_bytes), (5000, 5000 * 4 * 40));
        assert!(tally.completed.iter().map(|call| call.number().unwrap()).eq((69..=100).map(|look| 50 * look)));
    }

    #[test]
    fn a_summary_that_was_read_too_soon_is_mended() {
        let mut tally = Tally::new(2, 0);
        for (call, count) in [(1, 10), (2, 10), (2, 20)] {
            tally.take(&after(call, all_gather(count)), Instant::now());
        }
        assert!(tally.completed.iter().map(|call| call.summary).eq([all_gather(10), all_gather(20)]));
    }

    #[test]
    fn time_goes_to_each_rank_that_is_awaited_until_the_call_fails() {
        let (mut tally, second) = (Tally::new(4, 0), Duration::from_secs(1));
        for (awaited, has_failed) in [(vec![1, 3], false), (vec![3], false), (vec![], false), (vec![3], true)] {
            let stall = Some(Stall { call: 1, awaited });
            tally.take(&Sample { stall, has_failed, ..Sample::default() }, tally.looked_at + second);
        }
        assert_eq!((tally.sampled.total, tally.sampled.each), (3 * second, [(1, second), (3, 2 * second)].into()));
    }
}
