// SPDX-License-Identifier: Apache-2.0
//! One rank as its writer follows it: from its trace ring's entries to events.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use quoit_kernels::abi::CallNumber;
use quoit_kernels::{Entry, Kernel};

use super::buffer::Reader;
use super::device_clock::DeviceClock;
use super::phases::{Wait, phases};
use crate::base::call::Summary;
use crate::trace::Stall;
use crate::trace::event::now;
use crate::trace::event::{Activity, Event};
use crate::trace::{CallRecord, Recorder};

/// How long a wait lasts before it is marked while it is still going on.
const STALLED_NS: u64 = 1_000_000_000;
/// The most waits that are kept for one call.
const MOST_WAITS: usize = 1 << 16;

struct OpenCall {
    record: CallRecord,
    kernel: Option<Kernel>,
    began: u64,
    waits: Vec<Wait>,
}

pub(super) struct Tracer {
    pub(super) recorder: Arc<Recorder>,
    pub(super) reader: Reader,
    looked_at: u64,
    open: Option<OpenCall>,
    /// Calls that have ended, each before its phases. They keep the device's times until the clock is best known.
    pub(super) ended: Vec<(Range<u64>, Activity)>,
    /// Where those that were handed over came to.
    reached: u64,
    /// The present wait, when it was first seen, and whether it has been marked.
    stall: Option<(Stall, u64, bool)>,
    failovers: u64,
    lost: u64,
}

impl Tracer {
    pub(super) fn new(recorder: Arc<Recorder>, reader: Reader) -> Tracer {
        Tracer {
            recorder,
            reader,
            looked_at: now(),
            open: None,
            ended: Vec::new(),
            reached: 0,
            stall: None,
            failovers: 0,
            lost: 0,
        }
    }

    /// Reads the trace ring, and tells whether it had anything.
    pub(super) fn look(&mut self, clock: &mut DeviceClock) -> bool {
        let before = std::mem::replace(&mut self.looked_at, now());
        let entries: Vec<_> = self.reader.entries().collect();
        if let Some(&(Entry::Entered { at, .. } | Entry::Waited { to: at, .. } | Entry::Left { at, .. })) =
            entries.last()
        {
            clock.observe(at, before..now());
        }
        entries.iter().for_each(|&entry| self.take(entry));
        let failovers = self.recorder.network().failovers();
        if failovers > self.failovers {
            self.recorder.mark(Activity::Failovers(failovers - std::mem::replace(&mut self.failovers, failovers)));
        }
        !entries.is_empty()
    }

    fn take(&mut self, entry: Entry) {
        match (entry, &mut self.open) {
            (Entry::Entered { at, call, summary, kernel }, open) => {
                let summary = Summary(summary);
                let collectives = CallNumber::new(call.wrapping_sub(summary.is_messages().into())).get();
                let record = CallRecord { summary, collectives };
                // A call that waited for its peers in one warp began there.
                if open.as_ref().is_none_or(|open| open.record != record) {
                    let kernel = Kernel::ALL.get(usize::from(kernel)).copied();
                    *open = Some(OpenCall { record, kernel, began: at, waits: Vec::new() });
                }
            }
            (Entry::Waited { from, to, awaited, remote }, Some(call)) if call.waits.len() < MOST_WAITS => {
                call.waits.push((from..to, self.recorder.ranks_in(awaited, remote.map(|rank| rank as usize))));
            }
            (Entry::Waited { .. }, call) => self.lost += u64::from(call.is_some()),
            (Entry::Left { at, succeeded, calls }, _) => self.close(at, succeeded, calls),
            (Entry::Lost(count), _) => (self.open, self.lost) = (None, self.lost + count),
        }
    }

    fn close(&mut self, at: u64, succeeded: bool, calls: u32) {
        let Some(OpenCall { record, kernel, began, waits }) = self.open.take() else { return };
        let time = began..at.max(began);
        let phases = phases(time.clone(), &waits);
        self.recorder.settle_waits(phases.iter().filter_map(|(time, phase)| match phase {
            Activity::Waiting(ranks) => Some((Duration::from_nanos(time.end - time.start), &ranks[..])),
            _ => None,
        }));
        self.ended.push((
            time,
            if succeeded { Activity::Ran { call: record, kernel, calls } } else { Activity::Unfinished(record) },
        ));
        self.ended.extend(phases);
    }

    /// Ends a call that is still running. The trace ring does not have its present wait, so the flight recorder is asked.
    pub(super) fn cut_short(&mut self, clock: &DeviceClock) {
        let on_device = |time: u64| time.wrapping_add_signed(-clock.offset());
        if let (Some(call), Some((stall, since, _))) = (&mut self.open, &self.stall) {
            call.waits.push((on_device(*since)..on_device(now()), stall.awaited.clone()));
        }
        self.close(on_device(now()), false, 1);
    }

    /// Marks a wait that has gone on for long, once.
    pub(super) fn watch_for_a_stall(&mut self) {
        let sample = self.recorder.sample();
        let stall = sample.stall.filter(|_| !sample.has_failed);
        self.stall.take_if(|(seen, ..)| Some(&*seen) != stall.as_ref());
        let Some(stall) = stall else { return };
        let (stall, since, is_marked) = self.stall.get_or_insert((stall, now(), false));
        if now() - *since >= STALLED_NS && !std::mem::replace(is_marked, true) {
            self.recorder.mark(Activity::Stalled(stall.awaited.clone()));
        }
    }

    pub(super) fn hand_over(&mut self, clock: &DeviceClock, events: &mut Vec<Event>) {
        let rank = self.recorder.rank;
        if self.lost > 0 {
            events.push(Event { rank, time: now()..now(), activity: Activity::Lost(std::mem::take(&mut self.lost)) });
        }
        let Some((first, _)) = self.ended.first() else { return };
        // The offset may have fallen since the last time, and calls must not cross.
        let offset = clock.offset().max(self.reached.wrapping_sub(first.start) as i64);
        for (time, activity) in self.ended.drain(..) {
            let time = time.start.wrapping_add_signed(offset)..time.end.wrapping_add_signed(offset);
            self.reached = self.reached.max(time.end);
            events.push(Event { rank, time, activity });
        }
    }
}
