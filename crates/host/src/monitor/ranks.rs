// SPDX-License-Identifier: Apache-2.0
//! All that a monitor knows of each rank, its own included.

use std::collections::BTreeMap;

use quoit_kernels::abi::CallNumber;

use super::fault::{Departure, Fault, FaultKind};
use super::notice::{Finding, Finish, Report};
use super::progress::{StepId, Steps};

#[derive(Default)]
struct RankState {
    /// Why it will start no more calls. It may still be connected, and report.
    departure: Option<Departure>,
    /// Whether it had reported a fault by then, which is the reason to give for the calls that lack it.
    has_reported_first: bool,
    /// If it left with no call under way: how far it had got, and why some of what it sent will never land, if so.
    finish: Option<Finish>,
    undelivered: Option<String>,
    /// Whether the control plane has said that it left or was lost.
    is_disconnected: bool,
    /// Whether its device has died.
    is_dead: bool,
    /// Whether its last call has been read from its scratch.
    is_examined: bool,
    /// Whether its process is stopped, though its host answers.
    is_paused: bool,
    /// Once it has departed: how many steps of set-up calls it had finished, and why it will not even split, if so.
    steps: Option<Steps>,
    final_reason: Option<String>,
    report: Option<Report>,
}

impl RankState {
    fn is_heard(&self) -> bool {
        self.is_disconnected || self.report.is_some()
    }
}

/// Only ranks that something has happened to have an entry.
pub(super) struct RankTable {
    pub(super) size: usize,
    states: BTreeMap<usize, RankState>,
    /// These spare each event a pass over all ranks: how many have reported or never will, and whose report has the first finding.
    heard: usize,
    first_finder: Option<usize>,
    first_to_depart: Option<usize>,
}

impl RankTable {
    pub(super) fn new(size: usize) -> RankTable {
        RankTable { size, states: BTreeMap::new(), heard: 0, first_finder: None, first_to_depart: None }
    }

    fn update<T>(&mut self, rank: usize, change: impl FnOnce(&mut RankState) -> T) -> T {
        let state = self.states.entry(rank).or_default();
        let was_heard = state.is_heard();
        let outcome = change(state);
        self.heard += usize::from(state.is_heard() && !was_heard);
        outcome
    }

    /// Returns whether it is news. A rank keeps its first departure.
    pub(super) fn set_departed(&mut self, rank: usize, departure: Departure) -> bool {
        let is_news = self.departure(rank).is_none();
        if is_news {
            self.first_to_depart.get_or_insert(rank);
            self.update(rank, |state| {
                state.departure = Some(departure);
                state.has_reported_first = state.report.is_some();
            });
        }
        is_news
    }

    /// Returns whether it is news.
    pub(super) fn set_dead(&mut self, rank: usize) -> bool {
        !self.update(rank, |state| std::mem::replace(&mut state.is_dead, true))
    }

    pub(super) fn set_disconnected(&mut self, rank: usize) {
        self.update(rank, |state| state.is_disconnected = true);
    }

    pub(super) fn set_paused(&mut self, rank: usize, is_paused: bool) {
        self.update(rank, |state| state.is_paused = is_paused);
    }

    /// For a rank that has said that it departs.
    pub(super) fn set_last_step(&mut self, rank: usize, steps: Steps, final_reason: Option<String>) {
        self.update(rank, |state| {
            state.steps = Some(steps);
            state.final_reason = final_reason;
        });
    }

    pub(super) fn set_finished(&mut self, rank: usize, finish: Finish) {
        self.update(rank, |state| state.finish = Some(finish));
    }

    pub(super) fn set_undelivered(&mut self, rank: usize, reason: String) {
        self.update(rank, |state| _ = state.undelivered.get_or_insert(reason));
    }

    pub(super) fn set_examined(&mut self, rank: usize) {
        self.update(rank, |state| state.is_examined = true);
    }

    pub(super) fn add_report(&mut self, rank: usize, report: Report) {
        self.update(rank, |state| _ = state.report.get_or_insert(report));
        // The earliest call's. Of equals, one that will name all missing ranks, and then the lowest rank's.
        let precedence = |rank| self.finding_of(rank).map(|it| (it.call, !it.fault.is_partial, it.finder, rank));
        let first = [Some(rank), self.first_finder].into_iter().flatten().filter_map(precedence).min();
        self.first_finder = first.map(|(.., rank)| rank);
    }

    pub(super) fn departure(&self, rank: usize) -> Option<&Departure> {
        self.states.get(&rank)?.departure.as_ref()
    }

    /// Its departure, unless that only followed a fault.
    pub(super) fn departure_as_cause(&self, rank: usize) -> Option<&Departure> {
        self.states.get(&rank).filter(|state| !state.has_reported_first)?.departure.as_ref()
    }

    pub(super) fn finish(&self, rank: usize) -> Option<Finish> {
        self.states.get(&rank)?.finish
    }

    /// Whether it has departed, and perhaps with its part undone in a call that counts as finished.
    pub(super) fn may_have_left_in_mid_call(&self, rank: usize) -> bool {
        self.departure(rank).is_some() && !self.finish(rank).is_some_and(|finish| finish.is_certain)
    }

    /// The lost data, if any, that is to be named in place of `rank` for a wait that seems to lack it. The wait is a
    /// message's or a user's kernel's, unless it is in the collective `call`.
    pub(super) fn loss_behind(&self, rank: usize, call: u64, is_collective: bool) -> Option<Fault> {
        let loss = |(&rank, state): (&usize, &RankState)| {
            Some(Fault::new(call, FaultKind::Network { rank, reason: state.undelivered.clone()? }))
        };
        let has_made_it = |finish: Finish| CallNumber::new(call).is_before(CallNumber::new(finish.next_call));
        match is_collective {
            // It needs all ranks, and `rank` is only the first that was seen to leave.
            true => self.finish(rank).filter(|&it| has_made_it(it)).and_then(|_| self.states.iter().find_map(loss)),
            false => self.states.get_key_value(&rank).and_then(loss),
        }
    }

    /// A rank that has said that it will not finish this step, and why. One that has only stopped making
    /// calls counts if the step needs health.
    pub(super) fn absent_from(&self, step: StepId) -> Option<(usize, String)> {
        self.states.iter().filter(|(_, state)| state.steps.is_some_and(|steps| steps.lacks(step))).find_map(
            |(&rank, state)| {
                let stopped =
                    state.departure.as_ref().filter(|_| step.needs_health).map(|departure| departure.blame(rank));
                stopped.or_else(|| Some((rank, state.final_reason.clone()?)))
            },
        )
    }

    /// The rank to blame for the first departure that was heard of, and why.
    pub(super) fn first_departure(&self) -> Option<(usize, String)> {
        let rank = self.first_to_depart?;
        Some(self.departure(rank)?.blame(rank))
    }

    /// A rank that has gone without saying how far it got, and why.
    pub(super) fn vanished(&self) -> Option<(usize, String)> {
        let (&rank, state) =
            self.states.iter().find(|(_, state)| state.is_disconnected && state.final_reason.is_none())?;
        Some(state.departure.as_ref()?.blame(rank))
    }

    /// Whether it can be expected to read a notice.
    pub(super) fn is_listening(&self, rank: usize) -> bool {
        self.states.get(&rank).is_none_or(|state| !state.is_disconnected && !state.is_paused)
    }

    pub(super) fn paused(&self) -> impl Iterator<Item = usize> {
        self.states.iter().filter(|(_, state)| state.is_paused && !state.is_disconnected).map(|(&rank, _)| rank)
    }

    /// What to say in place of the last call of a rank that has not told it.
    pub(super) fn describe_silence(&self, rank: usize) -> String {
        let is_paused = self.states.get(&rank).is_some_and(|state| state.is_paused);
        if is_paused { "unknown, as its process is paused" } else { "unknown, as it does not answer" }.into()
    }

    pub(super) fn is_dead(&self, rank: usize) -> bool {
        self.states.get(&rank).is_some_and(|state| state.is_dead)
    }

    pub(super) fn is_examined(&self, rank: usize) -> bool {
        self.states.get(&rank).is_some_and(|state| state.is_examined)
    }

    pub(super) fn report(&self, rank: usize) -> Option<&Report> {
        self.states.get(&rank)?.report.as_ref()
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = (usize, &Report)> {
        self.states.iter().filter_map(|(&rank, state)| Some((rank, state.report.as_ref()?)))
    }

    /// Whether every rank has reported, or never will.
    pub(super) fn are_all_heard(&self) -> bool {
        self.heard == self.size
    }

    /// Of all findings so far, the one that comes first.
    pub(super) fn first_finding(&self) -> Option<&Finding> {
        self.finding_of(self.first_finder?)
    }

    fn finding_of(&self, rank: usize) -> Option<&Finding> {
        self.report(rank)?.finding.as_ref()
    }
}
