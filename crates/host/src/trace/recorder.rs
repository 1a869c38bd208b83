// SPDX-License-Identifier: Apache-2.0
//! One rank's flight recorder. Calls tell it what is issued, and the monitor has it look at what the kernels report.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use quoit_kernels::abi::{CallNumber, Control};

use super::issued::Issued;
use crate::base::call::Summary;
use crate::device::Memory;

use super::event::{Activity, EventQueue, now};
use super::progress::{Launches, Progress, Sample};
use super::record::{CallRecord, FlightRecord, REMEMBERED, Stall};
use crate::{Error, NetworkStats, lock};

pub(crate) struct Recorder {
    pub(crate) rank: usize,
    /// The ranks of its host.
    pub(crate) local_ranks: Vec<usize>,
    /// Where the device's counters began.
    start: u64,
    pub(crate) control: Control,
    _memory: Arc<dyn Memory>,
    issued: Issued,
    /// How many launches have joined graphs. Relaxed: it vouches for nothing.
    captured: AtomicU64,
    totals: Mutex<Totals>,
    network: OnceLock<Box<dyn Fn() -> NetworkStats + Send + Sync>>,
    /// It is set if the rank has a timeline.
    pub(super) events: OnceLock<Arc<EventQueue>>,
}

impl Recorder {
    /// `memory` is a new status block, and `start` is where the device's counters begin.
    pub(crate) fn new(
        rank: usize,
        size: usize,
        local_ranks: Vec<usize>,
        memory: Arc<dyn Memory>,
        start: u64,
    ) -> Recorder {
        // SAFETY: a backend's host-mapped memory is zeroed and at one address for all, and the recorder keeps it.
        let control = unsafe { Control::at(memory.address()) };
        // Relaxed: written before any launch.
        control.finished().store(CallNumber::new(start).word(0), Relaxed);
        Recorder {
            rank,
            local_ranks,
            start,
            control,
            _memory: memory,
            issued: Issued::new(),
            captured: AtomicU64::new(0),
            totals: Mutex::new(Totals::new(size, start)),
            network: OnceLock::new(),
            events: OnceLock::new(),
        }
    }

    pub(crate) fn set_network(&self, read: impl Fn() -> NetworkStats + Send + Sync + 'static) {
        self.network.get_or_init(|| Box::new(read));
    }

    pub(crate) fn network(&self) -> NetworkStats {
        self.network.get().map(|read| read()).unwrap_or_default()
    }

    /// For a launch outside a graph. The caller holds the lock of the rank's queue.
    #[inline]
    pub(crate) fn note_issued(&self, summary: Summary, bytes: u64) {
        let collectives = self.issued.push(summary, bytes);
        if self.events.get().is_some() {
            self.mark(Activity::Issued(self.numbered(summary, collectives)));
        }
    }

    pub(crate) fn note_captured(&self) {
        self.captured.fetch_add(1, Relaxed);
    }

    pub(crate) fn captured(&self) -> u64 {
        self.captured.load(Relaxed)
    }

    /// The collective with this number, if it was issued lately. Graph replays take numbers unseen, so with them it is unknown.
    pub(crate) fn issued_collective(&self, call: u64) -> Option<Summary> {
        let mut issued = self.issued.latest().into_iter().filter(|(summary, _)| summary.is_collective());
        let (summary, _) = issued.find(|&(summary, count)| self.numbered(summary, count).collectives == call)?;
        (self.captured() == 0).then_some(summary)
    }

    fn numbered(&self, summary: Summary, issued: u64) -> CallRecord {
        CallRecord { summary, collectives: CallNumber::new(self.start.wrapping_add(issued)).get() }
    }

    /// The time, if the rank has a timeline.
    #[inline]
    pub(crate) fn stopwatch(&self) -> Option<u64> {
        self.events.get().map(|_| now())
    }

    /// Puts on the timeline, if there is one, what has gone on since `began`.
    pub(crate) fn note(&self, began: u64, activity: Activity) {
        if let Some(events) = self.events.get() {
            events.push(self.rank, began..now(), activity);
        }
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

    /// The rank's own bit stands for the remote one, if there is one.
    pub(super) fn ranks_in(&self, mask: u64, remote: Option<usize>) -> Vec<usize> {
        let local = self.local_ranks.iter().enumerate().filter(|(index, _)| mask >> index & 1 != 0);
        let mut ranks: Vec<_> = local.map(|(_, &peer)| remote.filter(|_| peer == self.rank).unwrap_or(peer)).collect();
        ranks.sort_unstable();
        ranks
    }

    pub(crate) fn sample(&self) -> Sample {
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
            waiting,
            stall: stall.map(|(call, mask)| Stall { call: call.get(), awaited: self.awaited(mask) }),
            has_failed: control.report().is_some(),
            issued: self.issued.launches(),
        }
    }

    /// Takes the waits that a traced call's kernel has timed, in place of those that were sampled meanwhile.
    pub(super) fn settle_waits<'a>(&self, waits: impl Iterator<Item = (Duration, &'a [usize])>) {
        let mut totals = lock(&self.totals);
        totals.sampled = Waits::default();
        waits.for_each(|(time, awaited)| totals.timed.add(time, awaited));
    }

    /// Brings the counters up to date, and tells whether a launch that was issued has yet to end.
    pub(crate) fn look(&self) -> bool {
        let mut totals = lock(&self.totals);
        let sample = self.sample();
        totals.take(&sample, Instant::now());
        let Launches { collectives, messages } = totals.progress.ended;
        // Messages that a collective has followed are over once it is, though no look may have seen them end.
        sample.issued.collectives > collectives || sample.issued.messages > messages && self.issued.ends_with_messages()
    }

    /// For a rank that has been idle since the last look, so that the time is not taken for a wait.
    pub(crate) fn skip_idle_time(&self) {
        lock(&self.totals).looked_at = Instant::now();
    }

    pub(crate) fn read(&self) -> FlightRecord {
        let mut totals = lock(&self.totals);
        let sample = self.sample();
        totals.take(&sample, Instant::now());
        let mut waits = totals.timed.each.clone();
        totals.sampled.each.iter().for_each(|(&rank, &time)| *waits.entry(rank).or_default() += time);
        FlightRecord {
            rank: self.rank,
            issued: self.issued.latest().into_iter().map(|(summary, count)| self.numbered(summary, count)).collect(),
            completed: totals.completed.iter().copied().collect(),
            stall: sample.stall,
            collectives: totals.progress.ended.collectives,
            replayed: totals.progress.replayed.collectives,
            bytes: self.issued.bytes().wrapping_add(totals.replayed_bytes),
            waited: totals.timed.total + totals.sampled.total,
            waits,
            failovers: self.network().failovers(),
        }
    }
}

/// What a rank's samples add up to.
struct Totals {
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

impl Totals {
    fn new(size: usize, start: u64) -> Totals {
        Totals {
            size,
            progress: Progress::new(start),
            looked_at: Instant::now(),
            completed: VecDeque::new(),
            replayed_bytes: 0,
            sampled: Waits::default(),
            timed: Waits::default(),
        }
    }

    fn take(&mut self, sample: &Sample, now: Instant) {
        let (delta, last) = (self.progress.advance(sample), sample.last());
        let replayed_bytes = delta.replayed.total().wrapping_mul(last.summary.bytes(self.size));
        self.replayed_bytes = self.replayed_bytes.wrapping_add(replayed_bytes);
        let is_new = delta.ended.total() > 0 || self.completed.back() != Some(&last);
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
        let mut totals = Totals::new(4, 0);
        for look in 1..=100 {
            totals.take(&after(50 * look, all_gather(10)), Instant::now());
            totals.take(&after(50 * look, all_gather(10)), Instant::now());
        }
        assert_eq!((totals.progress.replayed.collectives, totals.replayed_bytes), (5000, 5000 * 4 * 40));
        assert!(totals.completed.iter().map(|call| call.number().unwrap()).eq((69..=100).map(|look| 50 * look)));
    }

    #[test]
    fn a_summary_that_was_read_too_soon_is_mended() {
        let mut totals = Totals::new(2, 0);
        for (call, count) in [(1, 10), (2, 10), (2, 20)] {
            totals.take(&after(call, all_gather(count)), Instant::now());
        }
        assert!(totals.completed.iter().map(|call| call.summary).eq([all_gather(10), all_gather(20)]));
    }

    #[test]
    fn time_goes_to_each_rank_that_is_awaited_until_the_call_fails() {
        let (mut totals, second) = (Totals::new(4, 0), Duration::from_secs(1));
        for (awaited, has_failed) in [(vec![1, 3], false), (vec![3], false), (vec![], false), (vec![3], true)] {
            let stall = Some(Stall { call: 1, awaited });
            totals.take(&Sample { stall, has_failed, ..Sample::default() }, totals.looked_at + second);
        }
        assert_eq!((totals.sampled.total, totals.sampled.each), (3 * second, [(1, second), (3, 2 * second)].into()));
    }
}
