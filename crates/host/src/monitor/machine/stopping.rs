// SPDX-License-Identifier: Apache-2.0
//! Stops this rank, and tells its kernels and the other ranks why.

use quoit_kernels::abi::Commands;

use super::Monitor;
use crate::Error;
use crate::monitor::events::{Action, KernelError};
use crate::monitor::fault::{Departure, Fault, FaultKind};
use crate::monitor::notice::Notice;
use crate::monitor::timers::Timer;

impl Monitor {
    pub(super) fn is_stopping(&self) -> bool {
        self.commands & Commands::STOP != 0 || self.kernels.failure.is_some()
    }

    pub(super) fn abort(&mut self) {
        let stall = self.kernels.stall().cloned();
        let call = stall.as_ref().map(|stall| stall.call);
        if let Some(call) = call.filter(|&call| self.may_lack_remote_ranks(call) && !self.is_stopping()) {
            let kind = FaultKind::Aborted { rank: self.rank, missing: Vec::new() };
            self.report(Some((call, Fault { call, kind, is_partial: true })));
        }
        let missing = stall.map(|stall| stall.awaited).unwrap_or_default();
        self.stop_as(Error::Aborted { rank: self.rank, call, missing }, true);
        self.command(Commands::RELEASE);
        self.resign("it was aborted".into());
    }

    pub(super) fn blame_user_kernel(&mut self, error: KernelError) {
        let (rank, call) = (self.rank, self.kernels.next_call());
        let misuse = |reason| Fault::new(call, FaultKind::Kernel { rank, reason });
        let for_want_of = |peer| {
            self.ranks.loss_behind(peer, call, false).or_else(|| Some(self.ranks.departure(peer)?.fault_in(call)))
        };
        let fault = match error {
            KernelError::Stopped => for_want_of(rank).unwrap_or_else(|| misuse("was stopped by a fault".into())),
            KernelError::Lost(peer) => {
                for_want_of(peer).unwrap_or_else(|| misuse(format!("waited in vain for rank {peer}")))
            }
            KernelError::TimedOut(peer) => Fault::new(call, self.timeout(Vec::from_iter(peer))),
            KernelError::Misuse(reason) => misuse(reason),
        };
        self.actions.push_back(Action::LogUserKernel(fault.clone().into()));
        self.raise(fault);
    }

    /// Stops the rank, and makes `fault` the job's unless that has one.
    pub(super) fn raise(&mut self, fault: Fault) {
        if !self.has_fault() {
            self.report(Some((fault.call, fault.clone())));
        }
        self.stop(fault.into());
    }

    pub(super) fn stop(&mut self, error: Error) {
        self.stop_as(error, false);
    }

    /// `is_final` says that the rank will not even split, grow or shrink.
    pub(super) fn stop_as(&mut self, error: Error, is_final: bool) {
        let first = if self.has_fault() { &error } else { self.own_error.get_or_insert(error) };
        // A set-up call that lacked a rank has stopped this one, and the calls that need this one are to name that.
        let lacked = match first {
            Error::Bootstrap { missing, .. } => {
                missing.iter().find_map(|&rank| self.ranks.departure(rank)).filter(|_| !is_final)
            }
            _ => None,
        };
        let departure = lacked.cloned().unwrap_or_else(|| Departure::failed(self.rank, first));
        self.is_stopped = true;
        self.depart(departure, is_final);
    }

    pub(super) fn depart(&mut self, departure: Departure, is_final: bool) {
        let is_first = self.note_departed(self.rank, departure.clone());
        if is_first || is_final && !self.has_said_goodbye {
            self.has_said_goodbye = is_final;
            let (first_unfinished, steps) = (self.kernels.next_call(), self.set_ups.finished);
            self.announce(&Notice::Departed { first_unfinished, departure, steps, is_final });
        }
        self.command(Commands::STOP);
    }

    pub(super) fn resign(&mut self, reason: String) {
        if !std::mem::replace(&mut self.has_resigned, true) {
            self.actions.push_back(Action::Resign(reason));
        }
    }

    pub(super) fn command(&mut self, command: u64) {
        let is_put_off = command == Commands::RELEASE && self.timers.is_running(Timer::Reclaim);
        if !is_put_off && self.commands & command == 0 {
            self.commands |= command;
            self.actions.push_back(Action::Command(self.commands));
        }
    }
}
