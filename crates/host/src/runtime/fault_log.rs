// SPDX-License-Identifier: Apache-2.0
//! What a rank logs about its faults. Writing can block, so the monitor only queues the entries.

use std::sync::{Arc, Mutex, OnceLock};

use crossbeam::queue::SegQueue;

use crate::base::stderr;
use crate::trace::{Recorder, Timeline};
use crate::{Error, lock};

pub(super) enum Entry {
    /// The rank's first error, or the job's. Only the first such entry is written, with the flight record.
    Fault(Error),
    /// `is_unwatched` says that it ran on a caller's stream, where nobody may be checking for errors.
    Call {
        error: Error,
        is_unwatched: bool,
    },
    UserKernel {
        error: Error,
        is_unwatched: bool,
    },
    Garbled {
        sender: usize,
    },
}

pub(super) struct FaultLog {
    communicator: u32,
    recorder: Arc<Recorder>,
    pub(super) timeline: OnceLock<Timeline>,
    entries: SegQueue<Entry>,
    /// Whether the flight record has been logged. Its lock is held while entries are written.
    has_logged_record: Mutex<bool>,
}

impl FaultLog {
    pub(super) fn new(communicator: u32, recorder: Arc<Recorder>) -> FaultLog {
        let timeline = OnceLock::new();
        FaultLog { communicator, recorder, timeline, entries: SegQueue::new(), has_logged_record: Mutex::new(false) }
    }

    /// Never blocks.
    pub(super) fn push(self: &Arc<Self>, entry: Entry) {
        self.entries.push(entry);
        let log = Arc::clone(self);
        quoit_transport::event_loop::log(move || log.write());
    }

    /// Returns once all entries so far are written, with `error` if there is one, and the timeline is in its file.
    pub(super) fn flush(&self, error: Option<&Error>) {
        if let Some(error) = error {
            self.entries.push(Entry::Fault(error.clone()));
        }
        self.write();
        if let Some(timeline) = self.timeline.get() {
            timeline.flush();
        }
    }

    fn write(&self) {
        let mut has_logged_record = lock(&self.has_logged_record);
        let rank = self.recorder.rank;
        while let Some(entry) = self.entries.pop() {
            match &entry {
                Entry::Fault(_) if *has_logged_record => {}
                Entry::Fault(error) => {
                    *has_logged_record = true;
                    self.recorder.note_fault(error);
                }
                Entry::Call { error, .. } => {
                    tracing::error!(rank, communicator = self.communicator, %error, "a call failed")
                }
                Entry::UserKernel { error, .. } => tracing::error!(rank, %error, "a user's kernel gave up"),
                Entry::Garbled { sender } => tracing::warn!(rank, sender, "cannot read a rank's notice"),
            }
            if let Entry::Call { error, is_unwatched: true } | Entry::UserKernel { error, is_unwatched: true } = &entry
            {
                stderr::print_error(rank, error);
            }
        }
    }
}
