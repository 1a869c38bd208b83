// SPDX-License-Identifier: Apache-2.0
//! A job's flight recorders and its timeline, and what a fault leaves in them.

use std::sync::{Arc, Once};

use super::Health;
use crate::base::config::Settings;
use crate::device::Backend;
use crate::trace::{Clock, Recorder, Timeline, TraceBuffer};
use crate::{Error, Result};

/// What is done once for a rank's first error.
pub(super) struct Aftermath {
    recorded: Once,
    flushed: Once,
}

impl Aftermath {
    pub(super) fn new() -> Aftermath {
        Aftermath { recorded: Once::new(), flushed: Once::new() }
    }
}

impl Health {
    #[inline]
    pub(crate) fn recorder(&self, rank: usize) -> &Arc<Recorder> {
        &self.record(rank).recorder
    }

    /// What logs and timelines call the job. It is the same on all ranks, and could be a process's id.
    pub(crate) fn short_name(&self) -> u32 {
        (self.job % 999_999_999) as u32 + 1
    }

    /// Does so if the settings ask for one, and only then asks for the `clock`. There is a backend for each rank that
    /// is here, and so there is then a notebook.
    pub(crate) fn start_timeline(
        &self,
        settings: &Settings,
        backends: &[Arc<dyn Backend>],
        clock: impl FnOnce() -> Result<Clock>,
    ) -> Result<Vec<TraceBuffer>> {
        let Some(path) = &settings.trace else { return Ok(Vec::new()) };
        let notebooks = backends.iter().map(TraceBuffer::new).collect::<Result<Vec<_>>>()?;
        let ranks = self.records.iter().map(|record| &record.recorder).zip(&notebooks);
        let timeline =
            Timeline::start(path, (self.short_name(), self.size), ranks, clock()?, settings.hooks.clock_skew != 0)?;
        self.timeline.get_or_init(|| timeline);
        Ok(notebooks)
    }

    /// For a rank that is being dropped. The watchdog might come to a fault only after its process has ended.
    pub(crate) fn close_record(&self, rank: usize) {
        // Only ranks that have joined would have to wait for the verdict.
        let fault = if self.courier.is_none() && self.has_fault() { Some(self.verdict()) } else { self.fault.get() };
        fault.inspect(|fault| self.record_fault(rank, fault));
        self.flush_timeline();
    }

    fn flush_timeline(&self) {
        self.timeline.get().inspect(|timeline| timeline.flush());
    }

    /// Logs the rank's flight record and marks its timeline, the first time. It waits for no trace file.
    pub(super) fn record_fault(&self, rank: usize, error: &Error) {
        self.record(rank).aftermath.recorded.call_once(|| self.recorder(rank).note_fault(error));
    }

    /// Comes before a caller gets an error, since that may be the last that its process does.
    #[cold]
    pub(super) fn hand_over(&self, rank: usize, error: &Error) {
        self.record_fault(rank, error);
        self.record(rank).aftermath.flushed.call_once(|| self.flush_timeline());
    }
}
