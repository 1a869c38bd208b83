// SPDX-License-Identifier: Apache-2.0
//! What a rank logs about its faults. Writing can block, so the monitor only queues the entries.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use crossbeam::queue::SegQueue;

use crate::base::error::{LastCalls, WaitingFor};
use crate::base::stderr;
use crate::monitor::{StallWarning, Stalled};
use crate::trace::{Recorder, Timeline};
use crate::{Error, lock};

/// How long a caller waits for the log.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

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
    Stall(StallWarning),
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

    /// Returns once all entries so far are written, with `error` if there is one, and the timeline is in its file. It gives up
    /// on a log that nobody reads.
    pub(super) fn flush(self: &Arc<Self>, error: Option<&Error>) {
        // Whether the last flush gave up, and its entries are still not written. Relaxed: it stands alone.
        static IS_STUCK: AtomicBool = AtomicBool::new(false);
        if let Some(error) = error {
            self.entries.push(Entry::Fault(error.clone()));
        }
        if !self.entries.is_empty() || self.has_logged_record.try_lock().is_err() {
            let (log, (written, receiver)) = (Arc::clone(self), mpsc::channel::<()>());
            quoit_transport::event_loop::log(move || {
                log.write();
                IS_STUCK.store(false, Relaxed);
                drop(written);
            });
            if !IS_STUCK.load(Relaxed) && receiver.recv_timeout(FLUSH_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
                IS_STUCK.store(true, Relaxed);
            }
        }
        if let Some(timeline) = self.timeline.get() {
            timeline.flush();
        }
    }

    fn describe(&self, StallWarning { waiter, waited, missing, last_calls }: &StallWarning) -> String {
        let call = match waiter {
            Stalled::Collective(call) => match self.recorder.issued_collective(*call) {
                Some(summary) => format!("{},", summary.describe(*call)),
                None => format!("call {call}"),
            },
            Stalled::Messages(call) => format!("a send or a receive before call {call}"),
            Stalled::SetUp(name) => format!("the call to {name}"),
        };
        let (communicator, waited) = (self.communicator, humantime::format_duration(*waited));
        let whom = if missing.is_empty() {
            ", though no rank says that it is late".into()
        } else {
            format!("{}{}", WaitingFor(missing), LastCalls(missing, last_calls))
        };
        format!("{call} of communicator {communicator} has stalled for {waited}{whom}")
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
                Entry::Stall(warning) => stderr::print_error(rank, &self.describe(warning)),
                Entry::Garbled { sender } => tracing::warn!(rank, sender, "cannot read a rank's notice"),
            }
            if let Entry::Call { error, is_unwatched: true } | Entry::UserKernel { error, is_unwatched: true } = &entry
            {
                stderr::print_error(rank, error);
            }
        }
    }
}
