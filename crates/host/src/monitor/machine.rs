// SPDX-License-Identifier: Apache-2.0
//! One rank's monitor.

mod lateness;
mod lost_calls;
mod reports;
mod set_up_calls;
mod stopping;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use quoit_kernels::abi::Commands;
use quoit_transport::control::News;

use super::cycle::Place;
use super::deadlock::Detector;
use super::events::{Action, Event};
use super::fault::Departure;
use super::kernels::KernelState;
use super::notice::{Finish, Notice};
use super::progress::Progress;
use super::ranks::RankTable;
use super::refusals::{FailedConnects, LastRefusal, Position, Refused};
use super::set_up::SetUps;
use super::stall::Answers;
use super::timers::{Limits, Timer, Timers};
use super::waits::{Need, Waiter};
use crate::Error;

pub(crate) struct Monitor {
    rank: usize,
    /// The ranks of its host, rising.
    local_ranks: Vec<usize>,
    /// The time of the event that is being handled.
    now: Instant,
    ranks: RankTable,
    timers: Timers,
    kernels: KernelState,
    set_ups: SetUps,
    refusal: LastRefusal,
    failed_connects: FailedConnects,
    /// The id of each wait that is being looked into, and when it was first seen.
    waits: BTreeMap<Waiter, (u64, Instant)>,
    detector: Detector,
    /// The latest question about who is late that all ranks have heard, and the answers to any.
    question: Option<Need>,
    answers: Answers,
    actions: VecDeque<Action>,

    /// The first collective that some rank will not complete, and why.
    first_lost_call: Option<(u64, Expiry)>,
    /// Whether calls before that one are given up too.
    are_all_calls_lost: bool,
    /// Whether a rank of this host has gone without a goodbye, and so perhaps in the middle of a message.
    has_lost_a_local_rank: bool,
    /// The latest wait that has been ended, and why.
    ended_wait: Option<(u64, Expiry)>,
    commands: u64,
    waiting_callers: usize,
    is_disconnected: bool,
    has_resigned: bool,
    /// Whether the others have been told that this rank will not even split.
    has_said_goodbye: bool,
    is_caller_informed: bool,
    /// Whether no kernel is running, and none that is queued will do anything.
    is_fenced: bool,
    is_stopped: bool,
    own_error: Option<Error>,
    root_cause: Option<Error>,
}

/// Why a wait is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expiry {
    Deadline,
    /// That rank will not do its part.
    Departure(usize),
    /// A fault has been reported.
    Fault,
}

impl Monitor {
    pub(crate) fn new(place: Place, size: usize, local_ranks: Vec<usize>, limits: Limits, now: Instant) -> Monitor {
        Monitor {
            rank: place.rank,
            local_ranks,
            now,
            ranks: RankTable::new(size),
            timers: Timers::new(limits),
            kernels: KernelState::default(),
            set_ups: SetUps::default(),
            refusal: LastRefusal::default(),
            failed_connects: FailedConnects::default(),
            waits: BTreeMap::new(),
            detector: Detector::new(place),
            question: None,
            answers: Answers::default(),
            actions: VecDeque::new(),
            first_lost_call: None,
            are_all_calls_lost: false,
            has_lost_a_local_rank: false,
            ended_wait: None,
            commands: 0,
            waiting_callers: 0,
            is_disconnected: false,
            has_resigned: false,
            has_said_goodbye: false,
            is_caller_informed: false,
            is_fenced: false,
            is_stopped: false,
            own_error: None,
            root_cause: None,
        }
    }

    pub(crate) fn handle(&mut self, event: Event, now: Instant) {
        if matches!(&event, Event::Observed(kernels) if *kernels == self.kernels) {
            return;
        }
        self.now = now;
        self.timers.restart(Timer::Active, now);
        match event {
            Event::Observed(kernels) => self.observe(kernels),
            Event::News(news) => self.hear(news),
            Event::Disconnected => self.is_disconnected = true,
            Event::Abort => self.abort(),
            Event::Revoke => {
                self.stop(Error::Revoked { rank: self.rank, call: self.kernels.stall().map(|stall| stall.call) });
                self.command(Commands::RELEASE);
            }
            Event::Finished { .. } if self.is_stopping() => {}
            Event::Finished { is_certain } => {
                self.announce(&Notice::Finished(Finish { next_call: self.kernels.next_call(), is_certain }));
            }
            Event::Leave(reason) => {
                self.depart(Departure::gone(self.rank, reason), true);
                self.command(Commands::RELEASE);
            }
            Event::Stop(error) => self.stop(error),
            Event::NetworkFailed(error) => {
                self.raise(Departure::failed(self.rank, &error).fault_in(self.kernels.next_call()));
            }
            Event::Undelivered(rank, reason) => {
                self.ranks.set_undelivered(rank, reason);
                self.lose_all_calls(rank);
            }
            Event::DeviceDied(error) => {
                self.resign(error.to_string());
                self.stop_as(error, true);
                if self.note_dead(self.rank) {
                    self.announce(&Notice::Died);
                }
            }
            Event::UserKernelFailed(error) => self.blame_user_kernel(error),
            Event::CallerWaits => self.waiting_callers += 1,
            Event::CallerReturns => self.waiting_callers -= 1,
            Event::CallerPolls => self.timers.restart(Timer::Polled, now),
            Event::SendsInVain(peer) => {
                if let Some(departure) = self.ranks.departure(peer) {
                    self.raise(departure.fault_in(self.kernels.next_call()));
                }
            }
            Event::CallerInformed => self.is_caller_informed = true,
            Event::Refused(what, reason) => self.refusal.set(what, reason, self.position(), now),
            Event::ShortageEnded => self.refusal.overtake(|what| what == Refused::Buffer),
            Event::SetUpBegan(call) => self.begin_set_up(call),
            Event::SetUpDivided(group) => self.divide_step(group),
            Event::SetUpEnded(id, error) => self.leave_set_up(id, error),
            Event::ReclaimProgressed if !self.timers.is_running(Timer::Reclaim) => {}
            Event::ReclaimBegan | Event::ReclaimProgressed => self.timers.restart(Timer::Reclaim, now),
            Event::ReclaimEnded => {
                self.timers.clear(Timer::Reclaim);
                self.command(Commands::RELEASE);
            }
            Event::Examined { rank, first_unfinished } => {
                self.note_examined(rank, first_unfinished);
                if self.spans_hosts() {
                    self.announce(&Notice::Examined { rank, first_unfinished });
                }
            }
            Event::Connections(query, ends) => self.take_connections(query, &ends),
            Event::Queue(probe, state) => self.take_queue(probe, state),
            Event::Handed(wait, probe) => self.take_handed_probe(wait, probe),
            Event::Fenced(is_idle) => {
                self.is_fenced |= is_idle;
                self.timers.clear(Timer::Fence);
            }
        }
        self.settle();
    }

    /// All that had happened by `now` must have been handled.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        self.now = now;
        while let Some(timer) = self.timers.expire_next(now) {
            self.expire(timer);
            self.settle();
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.earliest().map(|(time, _)| time)
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// How often the kernels are to be observed, and whether the rank is idle. `has_launches` says whether any may have
    /// yet to end, unless they have failed.
    pub(crate) fn poll_interval(&self, has_launches: bool) -> (Duration, bool) {
        self.timers.poll_interval(has_launches && self.kernels.failure.is_none())
    }

    /// Whether a call is known to have failed. The reason may be still on its way.
    pub(crate) fn has_fault(&self) -> bool {
        self.kernels.failure.is_some() || self.root_cause.is_some() || self.ranks.report(self.rank).is_some()
    }

    /// Whether the host has stopped the rank, other than by dropping it.
    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Why, if no call had failed by then.
    pub(crate) fn own_error(&self) -> Option<&Error> {
        self.own_error.as_ref()
    }

    /// The job's error, which is the same on all ranks that can hear each other.
    pub(crate) fn root_cause(&self) -> Option<&Error> {
        self.root_cause.as_ref()
    }

    /// Whether a caller should stop waiting for the queue of a rank that is stopping, as its kernels are behind other work.
    pub(crate) fn is_drain_overdue(&self) -> bool {
        self.is_fenced || self.timers.has_expired(Timer::Drain)
    }

    /// The id of the latest step or meeting, and the number of the open step.
    pub(crate) fn latest_set_up(&self) -> (u64, u64) {
        (
            self.set_ups.count,
            self.set_ups.get(Waiter::Step).and_then(|step| step.need.step()).map_or(0, |step| step.number),
        )
    }

    pub(crate) fn has_departed(&self, rank: usize) -> bool {
        self.ranks.departure(rank).is_some()
    }

    pub(crate) fn has_finished(&self, rank: usize) -> bool {
        self.ranks.finish(rank).is_some()
    }

    pub(crate) fn first_departure(&self) -> Option<(usize, String)> {
        self.ranks.first_departure()
    }

    pub(crate) fn is_dead(&self, rank: usize) -> bool {
        self.ranks.is_dead(rank)
    }
}

/// Taking in what has happened.
impl Monitor {
    fn observe(&mut self, kernels: KernelState) {
        let is_new_wait = kernels.wait_id() != self.kernels.wait_id();
        if is_new_wait {
            for timer in [Timer::Deadline, Timer::LastMessage] {
                self.timers.clear(timer);
            }
        }
        if is_new_wait || kernels.finished_id != self.kernels.finished_id {
            self.timers.clear(Timer::NotBegun);
        }
        if kernels.captured > 0 && kernels.finished_id != self.kernels.finished_id {
            self.refusal.overtake(|_| true);
        }
        self.kernels = kernels;
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Announced { rank, bytes } => self.decode(rank, &bytes, true),
            News::Told { rank, bytes } => self.decode(rank, &bytes, false),
            News::Left { rank, reason } | News::Lost { rank, reason } => self.note_disconnected(rank, reason),
            News::Paused { rank } => self.ranks.set_paused(rank, true),
            News::Woke { rank } => self.ranks.set_paused(rank, false),
            News::Expelled { reason } => {
                let error = self.root_cause.get_or_insert(Error::Expelled { rank: self.rank, reason }).clone();
                self.stop(error);
            }
        }
    }

    fn decode(&mut self, sender: usize, bytes: &[u8], is_announced: bool) {
        match postcard::from_bytes(bytes) {
            Ok(notice) => self.take_notice(sender, notice, is_announced),
            Err(_) => self.actions.push_back(Action::LogGarbled(sender)),
        }
    }

    fn take_notice(&mut self, sender: usize, notice: Notice, is_announced: bool) {
        match notice {
            Notice::Departed { first_unfinished, departure, steps, is_final } => {
                self.ranks.set_last_step(sender, steps, is_final.then(|| departure.blame(sender).1));
                self.note_departed(sender, departure);
                self.lose_call(first_unfinished, Expiry::Departure(sender));
                self.await_last_delivery(sender);
            }
            Notice::Finished(finish) => self.ranks.set_finished(sender, finish),
            Notice::Examined { rank, first_unfinished } => self.note_examined(rank, first_unfinished),
            // The sender's kernel cannot tell its host's ranks of a call that it had begun.
            Notice::Died if self.is_local(sender) && self.note_dead(sender) => {
                self.timers.start(Timer::LastCall(sender), self.now);
            }
            Notice::Died => {}
            Notice::Report(report) => self.add_report(sender, report),
            Notice::SetUpFailed(failure) => self.set_ups.add_failure(failure),
            Notice::Probe(probe) => self.take_probe(probe),
            Notice::WhoIsLate(need) => self.answer(need, (!is_announced).then_some(sender)),
            Notice::Late(progress) => self.answers.add(sender, progress, self.now),
        }
    }

    fn note_disconnected(&mut self, rank: usize, reason: String) {
        self.ranks.set_disconnected(rank);
        let is_news = self.note_departed(rank, Departure::gone(rank, reason));
        self.await_last_delivery(rank);
        if !is_news {
            return;
        }
        // It went without naming its last call.
        if !self.ranks.is_examined(rank) {
            self.timers.start(Timer::LastCall(rank), self.now);
        }
        if self.is_local(rank) {
            self.has_lost_a_local_rank = true;
            self.actions.push_back(Action::Examine(rank));
        }
    }

    /// A rank that has surely done its part needs no timer: the proxy finds out whether that arrives.
    fn await_last_delivery(&mut self, rank: usize) {
        if self.ranks.may_have_left_in_mid_call(rank) {
            self.timers.start(Timer::LastDelivery, self.now);
        }
    }

    /// Returns whether it was news.
    fn note_departed(&mut self, rank: usize, departure: Departure) -> bool {
        let is_news = self.ranks.set_departed(rank, departure);
        if is_news {
            self.actions.push_back(Action::MarkDeparted(rank));
        }
        is_news
    }

    /// Returns whether it was news.
    fn note_dead(&mut self, rank: usize) -> bool {
        let is_news = self.ranks.set_dead(rank);
        if is_news {
            self.actions.push_back(Action::MarkDead(rank));
        }
        is_news
    }

    fn note_examined(&mut self, rank: usize, first_unfinished: u64) {
        self.ranks.set_examined(rank);
        self.timers.clear(Timer::LastCall(rank));
        self.lose_call(first_unfinished, Expiry::Departure(rank));
    }

    fn expire(&mut self, timer: Timer) {
        match timer {
            Timer::Deadline => {
                let dead = self.local_ranks.iter().copied().find(|&rank| self.ranks.is_dead(rank));
                let dead = dead.filter(|_| !self.kernels.waits_in_messages());
                self.end_wait(dead.map_or(Expiry::Deadline, Expiry::Departure));
            }
            Timer::NotBegun => self.stop(Error::Timeout {
                call: self.kernels.next_call(),
                timeout: self.timers.limits.timeout,
                missing: vec![self.rank],
                last_calls: vec![self.progress().describe()],
            }),
            Timer::LastCall(rank) => self.lose_all_calls(rank),
            Timer::LastDelivery => {
                let is_suspect = |&rank: &usize| rank != self.rank && self.ranks.may_have_left_in_mid_call(rank);
                if let Some(rank) = (0..self.ranks.size).find(is_suspect) {
                    self.lose_all_calls(rank);
                }
            }
            Timer::Search(waiter) => self.search(waiter),
            Timer::Stall(waiter) => {
                self.ask_who_is_late(waiter);
                self.timers.restart(Timer::StallWarning(waiter), self.now);
            }
            Timer::StallWarning(waiter) => self.warn_of_stall(waiter),
            Timer::LastQuestion => self.ask_who_is_late(Waiter::Step),
            Timer::Fence => self.actions.push_back(Action::Fence),
            Timer::OtherHeaders => self.command(Commands::END_HEADER_WAIT),
            Timer::Reports => self.timers.start(Timer::Finding, self.now),
            Timer::Hold | Timer::InformedHold => self.command(Commands::END_HOLD),
            Timer::Revocation => self.command(Commands::END_DRAIN),
            Timer::Reclaim => self.command(Commands::RELEASE),
            // Others look at whether these have expired.
            Timer::Drain | Timer::LastMessage | Timer::OwnHeader | Timer::Explanation | Timer::Finding => {}
            Timer::LastStep | Timer::Question | Timer::Answer | Timer::Alert | Timer::Active | Timer::Polled => {}
        }
    }

    /// Takes the steps that any change may have made possible.
    fn settle(&mut self) {
        self.seek_root_cause();
        self.end_hopeless_wait();
        self.end_hopeless_set_ups();
        self.watch_waits();
        if let (Some(_), Some(error)) = (&self.kernels.failure, &self.root_cause) {
            if !self.timers.is_running(Timer::Revocation) && !self.timers.has_expired(Timer::Revocation) {
                self.actions.push_back(Action::LogCall(error.clone()));
            }
            self.timers.start(Timer::Revocation, self.now);
            let has_longer = self.is_caller_informed && self.timers.limits.hold_timeout.is_none();
            self.timers.run_while(Timer::Hold, !has_longer, self.now);
            self.timers.run_while(Timer::InformedHold, has_longer, self.now);
        }
        let has_callers = self.waiting_callers > 0 || self.timers.is_running(Timer::Polled);
        let has_timeout = !self.kernels.waits_without_timeout();
        let conditions = [
            (Timer::Deadline, self.kernels.wait.is_some() && has_timeout),
            (Timer::NotBegun, has_callers && !self.is_stopping() && has_timeout),
            (Timer::Drain, has_callers && self.is_stopping()),
            (Timer::Fence, has_callers && self.is_stopping() && !self.is_fenced),
            (Timer::OtherHeaders, self.kernels.awaits_headers),
            (Timer::Explanation, self.kernels.failure.is_some()),
        ];
        for (timer, condition) in conditions {
            self.timers.run_while(timer, condition, self.now);
        }
    }

    fn is_local(&self, rank: usize) -> bool {
        self.local_ranks.binary_search(&rank).is_ok()
    }

    fn spans_hosts(&self) -> bool {
        self.local_ranks.len() < self.ranks.size
    }

    fn position(&self) -> Position {
        let KernelState { issued, issued_messages, captured, .. } = self.kernels;
        Position { collectives: issued, calls: issued + issued_messages + captured + self.set_ups.count }
    }

    fn progress(&self) -> Progress {
        Progress {
            steps: self.set_ups.begun,
            set_up: self.set_ups.name().map(String::from),
            refusal: self.refusal.standing(self.position()).map(|refusal| refusal.reason.clone()),
            ..self.kernels.progress()
        }
    }

    fn tell(&mut self, peer: usize, notice: &Notice) {
        self.actions.push_back(Action::Tell(peer, encode(notice)));
    }

    fn announce(&mut self, notice: &Notice) {
        self.actions.push_back(Action::Announce(encode(notice)));
    }
}

fn encode(message: &Notice) -> Vec<u8> {
    postcard::to_stdvec(message).expect("a monitor's messages hold nothing that cannot be encoded")
}
