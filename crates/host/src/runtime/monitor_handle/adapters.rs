// SPDX-License-Identifier: Apache-2.0
//! The monitor as the layers below it know it: by the small traits through which they ask it and report to it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use quoit_transport::control::{self, Interrupt};

use super::MonitorHandle;
use crate::base::call::Summary;
use crate::base::departures::Subscription;
use crate::base::exit::ExitHook;
use crate::base::job::Faults;
use crate::base::set_up::{SetUpCall, Ticket};
use crate::device::QueueObserver;
use crate::monitor::{Event, KernelError};
use crate::{Error, Result, lock};

impl Faults for MonitorHandle {
    fn check(&self) -> Result<()> {
        match self.own_error() {
            Some(error) => Err(error.clone()),
            None if self.has_fault() => Err(self.first_error().clone()),
            None => Ok(()),
        }
    }

    fn has_fault(&self) -> bool {
        self.has_fault.load(Relaxed) || self.control().report().is_some()
    }

    fn stop(&self, error: Error) {
        self.handle(Event::Stop(error));
    }

    fn fail(&self, error: Error) -> Error {
        self.stop(error);
        self.first_error().clone()
    }

    fn blame_network(&self, error: Error) {
        self.handle(Event::NetworkFailed(error));
    }

    fn blame_kernel(&self, reason: String) {
        self.handle(Event::UserKernelFailed(KernelError::Misuse(reason)));
    }

    fn has_any_departed(&self) -> bool {
        self.has_any_departed.load(Relaxed)
    }

    fn first_departure(&self) -> Option<(usize, String)> {
        lock(&self.state).monitor.first_departure()
    }

    fn has_finished(&self, rank: usize) -> bool {
        lock(&self.state).monitor.has_finished(rank)
    }

    fn note_undelivered(&self, rank: usize, reason: String) {
        self.handle(Event::Undelivered(rank, reason));
    }

    fn subscribe_to_departures(&self) -> Subscription {
        let subscription = Subscription::default();
        lock(&self.state).departures.subscribe(&subscription);
        subscription
    }

    fn begin_set_up(&self, call: SetUpCall) -> Ticket {
        let interrupt = Interrupt::default();
        let mut state = self.update(None);
        state.monitor.handle(Event::SetUpBegan(call), Instant::now());
        let (id, step) = state.monitor.latest_set_up();
        state.set_ups.insert(id, (interrupt.clone(), None));
        drop(state);
        // Only now, as the monitor may have ended it at once.
        drop(self.update(None));
        self.wake();
        Ticket { id, step, interrupt }
    }

    fn divide_set_up(&self, group: usize) {
        self.handle(Event::SetUpDivided(group));
    }

    fn end_set_up(&self, id: u64, error: Option<control::Error>) -> Option<Error> {
        let (_, cause) = self.update(Some(Event::SetUpEnded(id, error))).set_ups.remove(&id)?;
        cause.map(|cause| if self.has_fault() { self.inform(cause) } else { cause })
    }
}

impl QueueObserver for MonitorHandle {
    fn issued(&self, summary: Summary, bytes: u64) {
        self.recorder.note_issued(summary, bytes);
        self.note_launch();
    }

    fn captured(&self) {
        self.recorder.note_captured();
        self.note_launch();
    }

    fn failed(&self, error: Error) {
        self.stop(error);
    }
}

/// A rank whose process exits without dropping it says goodbye, so that peers do not take that for a death.
impl ExitHook for MonitorHandle {
    fn is_busy(&self) -> bool {
        let has_failed = self.has_fault.load(Relaxed) || self.is_stopped.load(Relaxed);
        self.is_unwatched.load(Relaxed) && !has_failed && self.recorder.look()
    }

    fn run(&self) {
        const EXITED: &str = "its process exited";
        if self.is_busy() {
            // Nothing is left to consume the calls that this ends, so they need no warning.
            self.is_unwatched.store(false, Relaxed);
        }
        // Other threads may still be launching.
        self.leave(EXITED, false);
        self.mesh.set_lives_on(false);
        self.mesh.close(EXITED);
    }
}
