// SPDX-License-Identifier: Apache-2.0
//! Ends the waits of calls that cannot complete. Kernels hear of local ranks' faults by themselves, but not of remote ones',
//! nor of a death in mid-call.

use quoit_kernels::abi::CallNumber;

use super::{Expiry, Monitor};
use crate::monitor::events::Action;
use crate::monitor::timers::Timer;

impl Monitor {
    pub(super) fn lose_call(&mut self, call: u64, why: Expiry) {
        if self.first_lost_call.is_none_or(|(first, _)| is_before(call, first)) {
            self.first_lost_call = Some((call, why));
            self.timers.restart(Timer::Alert, self.now);
        }
    }

    /// For want of `rank`. This ends even a call whose first block has finished, and which so counts as completed.
    pub(super) fn lose_all_calls(&mut self, rank: usize) {
        self.lose_call(self.kernels.next_call(), Expiry::Departure(rank));
        self.are_all_calls_lost = true;
    }

    pub(super) fn end_hopeless_wait(&mut self) {
        if self.kernels.failure.is_some() {
            return self.timers.clear(Timer::Alert);
        }
        let (Some((first_lost, why)), Some(wait)) = (self.first_lost_call, &self.kernels.wait) else { return };
        let is_hopeless = match wait.collective {
            Some(call) => self.are_all_calls_lost || !is_before(call, first_lost),
            // Ranks that remain may go on sending to each other, until a call has failed.
            None => {
                let is_suspect = self.has_any_report() || self.has_lost_a_local_rank && !wait.names_a_rank;
                self.timers.run_while(Timer::LastMessage, is_suspect, self.now);
                self.timers.has_expired(Timer::LastMessage)
            }
        };
        if is_hopeless {
            self.end_wait(why);
        }
    }

    /// A wait keeps the first reason for which it was ended.
    pub(super) fn end_wait(&mut self, why: Expiry) {
        if let Some(id) = self.kernels.wait_id().filter(|&id| self.ended_wait.is_none_or(|(ended, _)| ended != id)) {
            self.ended_wait = Some((id, why));
            self.actions.push_back(Action::EndWait(id));
        }
    }
}

fn is_before(call: u64, other: u64) -> bool {
    CallNumber::new(call).is_before(CallNumber::new(other))
}
