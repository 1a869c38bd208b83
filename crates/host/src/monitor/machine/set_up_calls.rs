// SPDX-License-Identifier: Apache-2.0
//! Ends the set-up calls that cannot succeed, and has all their ranks give one cause.

use std::time::Duration;

use quoit_transport::control;

use super::Monitor;
use crate::Error;
use crate::base::set_up::{SetUpCall, Takers};
use crate::monitor::events::Action;
use crate::monitor::fault::{Fault, FaultKind};
use crate::monitor::notice::Notice;
use crate::monitor::refusals::Refused;
use crate::monitor::set_up::{Cause, Open, SetUpFailure, Target};
use crate::monitor::timers::Timer;
use crate::monitor::waits::Waiter;

/// How long before a step's deadline its rank asks who is late.
const TIME_FOR_ANSWERS: Duration = Duration::from_secs(1);

impl Monitor {
    pub(super) fn begin_set_up(&mut self, call: SetUpCall) {
        if matches!(call.takers, Takers::Healthy | Takers::All) {
            // The caller has been given the job's fault, and this call is its way to recover.
            let is_informed = self.is_caller_informed && self.has_fault();
            self.set_ups.skip_failed_steps(|cause| {
                is_informed && matches!(cause, Cause::Fault(fault) if fault.concerns_set_up())
            });
            let until_question = call.timeout - TIME_FOR_ANSWERS.min(call.timeout / 2);
            self.timers.restart_for(Timer::LastQuestion, until_question, self.now);
            self.timers.clear(Timer::LastStep);
        }
        self.failed_connects.remove(&call.name);
        self.set_ups.begin(call);
    }

    pub(super) fn divide_step(&mut self, group: usize) {
        self.set_ups.finish_step();
        if let Some(step) = self.set_ups.get_mut(Waiter::Step) {
            step.group = Some(group);
        }
    }

    pub(super) fn leave_set_up(&mut self, id: u64, error: Option<control::Error>) {
        let is_step = self.set_ups.get(Waiter::Step).is_some_and(|step| step.id == id);
        match error {
            None if is_step => self.set_ups.finish_step(),
            None => self.set_ups.finish_meeting(id),
            Some(error) if is_step => self.fail_step_by(error),
            Some(error) => self.fail_meeting_by(id, error),
        }
        if is_step {
            self.timers.clear(Timer::LastQuestion);
        }
        self.set_ups.end(id);
    }

    /// Its members all hear of a death or a deadline from the control plane, but not of what one lacks before it links up.
    fn fail_meeting_by(&mut self, id: u64, error: control::Error) {
        let Some(meeting) = self.set_ups.with_id(id).filter(|meeting| meeting.error.is_none()) else { return };
        let control::Error::Failed(reason) = &error else { return };
        if let Takers::AgreedSurvivors(_) = meeting.takers {
            // The rank will not try again until the others have come to the next agreement.
            self.fail_set_up(meeting.target(), Cause::Control(error));
        } else {
            // The caller may try again with the rest still in it.
            let (reason, position) = (format!("its last try failed: {reason}"), self.position());
            if let Takers::Pair(_) = meeting.takers {
                self.failed_connects.add(meeting.name().into(), reason.clone(), position, self.now);
            }
            self.refusal.set(Refused::Child, reason, position, self.now);
        }
    }

    /// For a step whose caller has met this error, which it gives unless the monitor knows better.
    fn fail_step_by(&mut self, mut error: control::Error) {
        let Some(step) = self.set_ups.get(Waiter::Step).filter(|step| step.error.is_none()) else { return };
        // An exchange knows only the rank whose piece it lacks, which may be waiting too.
        if let control::Error::TimedOut { missing, detail, .. } = &mut error
            && step.group.is_none()
        {
            let late = self.late_ranks(&step.need, &[]);
            if !late.is_empty() {
                *missing = late;
                detail.clear();
            }
        }
        let target = step.target();
        match error {
            control::Error::Aborted => {
                self.fail_set_up(target, Cause::Control(gone(self.rank, "it was aborted".into())))
            }
            control::Error::Expelled(_) => {}
            error => {
                self.fail_set_up(target, Cause::Control(error));
                self.end_hopeless_set_ups();
            }
        }
    }

    /// For the job's root cause, in which a set-up call has a part. A shrink goes on, since the others may now come to it.
    pub(super) fn fail_set_ups_for(&mut self, fault: &Fault) {
        // The caller may be given the error, and come to its next step, before the ranks in this one have said that it failed.
        let step = self.set_ups.begun.next(false);
        if self.ranks.reports().any(|(_, report)| !report.progress.steps.lacks(step)) {
            self.set_ups.add_failure(SetUpFailure {
                target: Target::Step { step, group: None },
                cause: Cause::Fault(fault.clone()),
            });
        }
        for waiter in [Waiter::Step, Waiter::Meeting] {
            let open = self
                .set_ups
                .get(waiter)
                .filter(|open| matches!(open.takers, Takers::Healthy | Takers::All | Takers::Pair(_)));
            if let Some(open) = open.filter(|open| self.set_ups.failure_of(open).is_none()) {
                self.fail_set_up(open.target(), Cause::Fault(fault.clone()));
            }
        }
    }

    /// Tells all ranks, before any can hear of it from the call itself.
    pub(super) fn fail_set_up(&mut self, target: Target, cause: Cause) {
        let failure = SetUpFailure { target, cause };
        self.announce(&Notice::SetUpFailed(failure.clone()));
        self.set_ups.add_failure(failure);
    }

    pub(super) fn end_hopeless_set_ups(&mut self) {
        // The caller has left out the step that has failed on the others, if they blame this rank or it had one refused too.
        if let Some(refusal) = self.refusal.standing(self.position()) {
            let is_of_set_up = matches!(refusal.what, Refused::SetUp | Refused::Child);
            self.set_ups.skip_failed_steps(|cause| match cause {
                Cause::Fault(Fault { kind: FaultKind::Refused { rank, .. }, .. }) => is_of_set_up || *rank == self.rank,
                _ => false,
            });
        }
        let exchanging = self.set_ups.get(Waiter::Step).filter(|step| step.error.is_none() && step.group.is_none());
        self.timers.run_while(Timer::LastStep, exchanging.is_some() && self.ranks.vanished().is_some(), self.now);
        if let Some(step) = exchanging.filter(|step| self.set_ups.failure_of(step).is_none())
            && let Some((rank, reason)) = self.absent_from(step)
        {
            self.fail_set_up(step.target(), Cause::Control(gone(rank, reason)));
        }

        for waiter in [Waiter::Step, Waiter::Meeting] {
            let Some(open) = self.set_ups.get(waiter).filter(|open| open.error.is_none()) else { continue };
            let own_error =
                self.own_error.as_ref().or(self.root_cause.as_ref()).filter(|_| open.takers == Takers::Healthy);
            let error = own_error.cloned().or_else(|| Some(self.error_for(self.set_ups.failure_of(open)?)));
            if let (Some(error), Some(open)) = (error, self.set_ups.get_mut(waiter)) {
                open.error = Some(error.clone());
                self.actions.push_back(Action::EndSetUp(open.id, error));
            }
        }
    }

    fn error_for(&self, cause: &Cause) -> Error {
        match (cause, &self.root_cause) {
            // The others have gone on to recover from a fault of which this caller has yet to learn.
            (Cause::Fault(Fault { kind: FaultKind::Deadlock(_), .. }), Some(error)) if !self.is_caller_informed => {
                error.clone()
            }
            _ => cause.error_on(self.rank),
        }
    }

    /// A rank that the step will lack, and why.
    fn absent_from(&self, step: &Open) -> Option<(usize, String)> {
        let step = step.need.step()?;
        let vanished = || self.ranks.vanished().filter(|_| self.timers.has_expired(Timer::LastStep));

        // The root cause is on its way, and says more.
        if step.needs_health && self.has_fault() {
            return None;
        }
        self.ranks.absent_from(step).or_else(vanished)
    }
}

fn gone(rank: usize, reason: String) -> control::Error {
    control::Error::Gone { rank, reason }
}
