// SPDX-License-Identifier: Apache-2.0
//! Makes this rank's report of a fault, and finds the root cause once it has the others'.

use super::{Expiry, Monitor};
use crate::Error;
use crate::monitor::fault::{Fault, FaultKind};
use crate::monitor::kernels::{Failure, Reason};
use crate::monitor::notice::{Finding, Notice, Report};
use crate::monitor::root_cause::root_cause;
use crate::monitor::timers::Timer;

impl Monitor {
    pub(super) fn has_any_report(&self) -> bool {
        self.timers.is_running(Timer::Reports) || self.timers.has_expired(Timer::Reports)
    }

    /// Whether nothing more is to be waited for, as `timer` has expired or no news can come.
    fn is_past(&self, timer: Timer) -> bool {
        self.is_disconnected || self.timers.has_expired(timer)
    }

    pub(super) fn seek_root_cause(&mut self) {
        if self.root_cause.is_some() {
            return;
        }
        if self.ranks.report(self.rank).is_none() {
            let finding =
                self.kernels.failure.as_ref().and_then(|failure| Some((failure.call, self.explain(failure)?)));
            if finding.is_none() && !self.has_any_report() || self.awaits_own_header() {
                return;
            }
            self.report(finding);
        }
        if self.ranks.are_all_heard() || self.is_past(Timer::Reports) {
            let unexplained = || Error::bootstrap("a call failed, and no rank said why");
            let found = root_cause(&self.ranks);
            if let Some(fault) = found.as_ref().filter(|fault| fault.concerns_set_up()) {
                self.fail_set_ups_for(fault);
            }
            self.root_cause = found.map(Error::from).or_else(|| self.is_past(Timer::Finding).then(unexplained));
        }
    }

    /// Whether to put off the report until this rank has made the call in which others found a mismatch.
    fn awaits_own_header(&self) -> bool {
        let is_mismatch =
            self.ranks.first_finding().is_some_and(|it| matches!(it.fault.kind, FaultKind::Mismatch { .. }));
        is_mismatch && self.kernels.failure.is_none() && !self.is_past(Timer::OwnHeader)
    }

    /// None if that takes news which has not come.
    fn explain(&self, failure: &Failure) -> Option<Fault> {
        let call = failure.call;
        let for_want_of = |rank| {
            let loss = self.ranks.loss_behind(rank, call, failure.header.is_some());
            loss.or_else(|| Some(self.ranks.departure_as_cause(rank)?.fault_in(call)))
        };
        let known = match (&failure.reason, self.ended_wait) {
            (Reason::Found(kind), _) => Some(Fault::new(call, kind.clone())),
            (&Reason::Departed(rank), _) | (Reason::WaitEnded(_), Some((_, Expiry::Departure(rank)))) => {
                for_want_of(rank)
            }
            (Reason::WaitEnded(missing), Some((_, Expiry::Deadline))) => {
                Some(Fault { call, kind: self.timeout(missing.clone()), is_partial: self.may_lack_remote_ranks(call) })
            }
            (Reason::WaitEnded(_) | Reason::Told, _) => None,
        };
        if known.is_some() || self.has_any_report() || !self.is_past(Timer::Explanation) {
            return known;
        }
        let silent = FaultKind::PeerLost { rank: failure.origin, reason: "it failed, and has not said why".into() };
        for_want_of(failure.origin).or(Some(Fault::new(call, silent)))
    }

    pub(super) fn timeout(&self, missing: Vec<usize>) -> FaultKind {
        FaultKind::Timeout { timeout: self.timers.limits.timeout, missing, last_calls: Vec::new() }
    }

    /// Whether the rank is in collective `call`, and so may be waiting for ranks that its kernels cannot see.
    pub(super) fn may_lack_remote_ranks(&self, call: u64) -> bool {
        self.spans_hosts() && self.kernels.progress().begun == call
    }

    /// Does nothing if this rank has reported.
    pub(super) fn report(&mut self, finding: Option<(u64, Fault)>) {
        if self.ranks.report(self.rank).is_some() {
            return;
        }
        let failure = self.kernels.failure.as_ref();
        let own = finding.map(|(call, fault)| Finding { finder: self.rank, call, fault });
        let report = Report {
            finding: own.or_else(|| self.ranks.first_finding().cloned()),
            header: failure.and_then(|failure| Some((failure.call, failure.header?))),
            placement: failure.and_then(|failure| failure.placement),
            progress: self.progress(),
        };
        self.announce(&Notice::Report(report.clone()));
        self.add_report(self.rank, report);
    }

    pub(super) fn add_report(&mut self, rank: usize, report: Report) {
        if let Some(finding) = &report.finding {
            self.lose_call(finding.call, Expiry::Fault);
        }
        self.ranks.add_report(rank, report);
        self.timers.start(Timer::Reports, self.now);
        self.timers.start(Timer::OwnHeader, self.now);
    }
}
