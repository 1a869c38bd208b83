// SPDX-License-Identifier: Apache-2.0
//! Looks into each long wait. It ends one that is in a cycle, or that needs a call which was refused, and tells the user of
//! any other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Expiry, Monitor};
use crate::base::set_up::Takers;
use crate::monitor::cycle::Cycle;
use crate::monitor::deadlock::{End, Obstacle, Probe, Query, Step};
use crate::monitor::events::{Action, QueueState};
use crate::monitor::fault::{Fault, FaultKind};
use crate::monitor::notice::Notice;
use crate::monitor::progress::Progress;
use crate::monitor::refusals::Refusal;

use crate::monitor::set_up::{Cause, Target};
use crate::monitor::stall::{StallWarning, Stalled};
use crate::monitor::timers::{CORRECTION, SUSPICION, Timer};
use crate::monitor::waits::{Blocked, Need, Waiter};

/// The rank's own waits.
impl Monitor {
    fn blocked(&self, waiter: Waiter) -> Option<Blocked> {
        if waiter != Waiter::Kernel {
            let open = self.set_ups.get(waiter).filter(|open| open.error.is_none())?;
            return Some(Blocked {
                id: open.id,
                call: self.kernels.next_call(),
                need: open.need.clone(),
                awaited: Vec::new(),
            });
        }
        let wait = self.kernels.wait.as_ref().filter(|_| !self.is_stopping())?;
        let stall = wait.stall.as_ref()?;
        let mut awaited = Vec::from_iter(stall.awaited.iter().copied().filter(|&peer| peer != self.rank));
        let need = match wait.collective {
            None => Need::Messages,
            // They differ if the status block was read while a kernel wrote to it.
            Some(call) if call != stall.call => return None,
            Some(call) => {
                // A remote rank that it names may only be waiting too.
                awaited.retain(|&peer| self.is_local(peer));
                Need::Collective(call)
            }
        };
        Some(Blocked { id: wait.id, call: stall.call, need, awaited })
    }

    /// The set-up call that keeps the caller from making any other call.
    fn blocked_caller(&self) -> Option<Blocked> {
        self.blocked(Waiter::Step).or_else(|| self.blocked(Waiter::Meeting))
    }

    fn waited(&self, waiter: Waiter) -> Duration {
        self.waits.get(&waiter).map_or(Duration::ZERO, |&(_, since)| self.now - since)
    }

    /// Whether the wait may rightly last for ever, so that no rank is late for it.
    fn is_patient(&self, waiter: Waiter) -> bool {
        waiter == Waiter::Kernel && self.kernels.waits_without_timeout()
    }

    pub(super) fn watch_waits(&mut self) {
        for waiter in Waiter::ALL {
            let id = self.blocked(waiter).map(|blocked| blocked.id);
            if id == self.waits.get(&waiter).map(|&(id, _)| id) {
                continue;
            }
            self.waits.remove(&waiter);
            self.detector.forget(waiter);
            for timer in [Timer::Search(waiter), Timer::Stall(waiter), Timer::StallWarning(waiter)] {
                self.timers.clear(timer);
            }
            if let Some(id) = id {
                self.waits.insert(waiter, (id, self.now));
                self.timers.restart(Timer::Search(waiter), self.now);
                // Ranks that began to wait together ask in turn, so that the first question serves them all.
                let turn = SUSPICION
                    .min(self.timers.limits.stall_warning / 8)
                    .mul_f64(self.rank as f64 / self.ranks.size as f64);
                self.timers.restart(Timer::Stall(waiter), self.now + turn);
            }
        }
    }
}

/// Probes.
impl Monitor {
    pub(super) fn search(&mut self, waiter: Waiter) {
        self.timers.restart(Timer::Search(waiter), self.now);
        if let Some(blocked) = self.blocked(waiter) {
            // A refusal ends only a wait that has lasted. A worker is not to fail because its peer has turned a request down.
            let waited = if self.is_patient(waiter) { Duration::ZERO } else { self.waited(waiter) };
            let steps = self.detector.start(blocked, waited, self.refusal.mark());
            self.take_steps(steps);
        }
    }

    pub(super) fn take_probe(&mut self, probe: Probe) {
        if !probe.need.is_unmet_by(&self.progress()) {
            return;
        }
        if probe.goes_round {
            self.send_round(probe.clone());
        }
        // That wait is over, so it is in no cycle. If the peer is in a new one, the next search finds it.
        if matches!(&probe.need, Need::Meeting { name, .. } if self.failed_connects.was_just_told(name, self.now)) {
            return;
        }
        // A probe that the peer only passes on has another rank's mark.
        if let (Need::Meeting { name, .. }, true) = (&probe.need, probe.is_from_origin()) {
            self.failed_connects.forget_if_outdated(name, probe.refused_at, self.kernels.finished);
        }
        // Whatever this rank waits in by now, that is not why the connect lacks it.
        if self.failed_connect(&probe).is_some() {
            return self.pass(Obstacle::Refusal, probe);
        }
        let kernel = self.blocked(Waiter::Kernel);
        let blocked = if probe.need.waiter() == Waiter::Kernel {
            kernel
        } else {
            // A set-up call comes after the collectives that were issued before it. Messages hold it up only through the caller.
            let holds_up = |kernel: &Blocked| kernel.need != Need::Messages || self.waiting_callers > 0;
            self.blocked_caller().or(kernel.filter(holds_up).filter(|_| self.waited(Waiter::Kernel) >= SUSPICION))
        };
        match blocked {
            Some(blocked) => self.pass(Obstacle::Wait(blocked), probe),
            None if probe.need.waiter() != Waiter::Kernel => self.pass(Obstacle::Refusal, probe),
            None if self.is_stopping() => {}
            None => self.actions.push_back(Action::ReadQueue(probe)),
        }
    }

    pub(super) fn take_queue(&mut self, probe: Probe, state: QueueState) {
        if !probe.need.is_unmet_by(&self.progress()) {
            return;
        }
        match state {
            QueueState::Behind(blocker) => self.pass(Obstacle::Behind(blocker), probe),
            QueueState::Drained(launches) if launches != self.kernels.issued + self.kernels.issued_messages => {}
            // A graph's replay may be queued unseen, whatever the caller is doing.
            QueueState::Drained(_) => match self.blocked_caller().filter(|_| self.kernels.captured == 0) {
                Some(blocked) => self.pass(Obstacle::Wait(blocked), probe),
                None => self.pass(Obstacle::Refusal, probe),
            },
        }
    }

    pub(super) fn take_handed_probe(&mut self, wait: u64, probe: Probe) {
        if let Some(blocked) = self.blocked(Waiter::Kernel).filter(|blocked| blocked.id == wait) {
            self.pass(Obstacle::Wait(blocked), probe);
        }
    }

    pub(super) fn take_connections(&mut self, query: Query, ends: &[[End; 2]]) {
        let is_still_there = match &query.obstacle {
            Obstacle::Wait(before) => {
                self.blocked(before.need.waiter()).is_some_and(|now| (now.id, now.call) == (before.id, before.call))
            }
            // These are looked at again in the next step.
            Obstacle::Behind(_) | Obstacle::Refusal => true,
        };
        if is_still_there {
            let steps = self.detector.answer(query, ends);
            self.take_steps(steps);
        }
    }

    fn pass(&mut self, obstacle: Obstacle, probe: Probe) {
        if obstacle != Obstacle::Refusal || self.overdue_refusal(&probe).is_some() {
            let steps = self.detector.receive(obstacle, probe);
            self.take_steps(steps);
        }
    }

    fn take_steps(&mut self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::Ask(query) => self.actions.push_back(Action::ReadConnections(query)),
                Step::Tell(peer, probe) => self.tell(peer, &Notice::Probe(probe)),
                Step::Round(probe) => self.send_round(probe),
                Step::Hand(blocker, probe) => self.actions.push_back(Action::Hand(blocker, probe)),
                Step::Found(blocked, cycle) => self.break_cycle(&blocked, cycle),
                Step::Refused(probe) => self.own_up(probe),
            }
        }
    }

    /// To the next rank that takes part and can hear it, short of its sender.
    fn send_round(&mut self, probe: Probe) {
        let size = self.ranks.size;
        let mut ahead =
            (1..size).map(|distance| (self.rank + distance) % size).take_while(|&rank| Some(rank) != probe.sender());
        if let Some(next) = ahead.find(|&rank| probe.need.concerns(rank) && self.ranks.is_listening(rank)) {
            self.tell(next, &Notice::Probe(probe));
        }
    }

    /// Where two kinds of wait are in a cycle, each finds it, and only the one that can say more acts.
    fn break_cycle(&mut self, blocked: &Blocked, cycle: Cycle) {
        let (call, waiter) = (blocked.call, blocked.need.waiter());
        let Some(open) = self.set_ups.get(waiter) else {
            if !cycle.is_mismatch() {
                self.report(Some((call, Fault::new(call, FaultKind::Deadlock(cycle)))));
                self.end_wait(Expiry::Fault);
            }
            return;
        };
        if cycle.is_mismatch() {
            let set_ups = [(self.rank, open.name().into())].into();
            let kind = FaultKind::Mismatch { headers: BTreeMap::new(), placements: BTreeMap::new(), set_ups };
            self.report(Some((call, Fault::new(call, kind))));
        } else if cycle.has(Waiter::Kernel) {
            self.report(Some((call, Fault::new(call, FaultKind::Deadlock(cycle)))));
        } else if gives_way(&open.takers, &cycle) {
            // No call has failed, and the ranks may yet agree on a way to recover.
            self.fail_set_up(open.target(), Cause::Fault(Fault::new(call, FaultKind::Deadlock(cycle))));
        }
    }

    fn failed_connect(&self, probe: &Probe) -> Option<&Refusal> {
        let Need::Meeting { name, .. } = &probe.need else { return None };
        self.failed_connects.get(name)
    }

    /// Why this rank has not made the call that the probe's origin has waited for, if it has had its time to make it again.
    fn overdue_refusal(&self, probe: &Probe) -> Option<String> {
        let refusal =
            self.refusal.obstacle(self.position(), probe.refused_at).or_else(|| self.failed_connect(probe))?;
        (probe.is_from_origin()
            && probe.need.heeds_refusals()
            && probe.waited.min(self.now - refusal.since) >= CORRECTION)
            .then(|| refusal.reason.clone())
    }

    fn own_up(&mut self, probe: Probe) {
        let Some(reason) = self.overdue_refusal(&probe) else { return };
        let fault = Fault::new(self.kernels.next_call(), FaultKind::Refused { rank: self.rank, reason });
        match probe.need {
            Need::Collective(_) | Need::Messages => self.raise(fault),
            Need::Step { step, .. } => self.fail_set_up(Target::Step { step, group: None }, Cause::Fault(fault)),
            Need::Meeting { name, .. } => {
                self.failed_connects.tell(&name, self.now);
                self.fail_set_up(Target::Meeting(name), Cause::Fault(fault));
            }
        }
    }
}

/// Waits about which nothing is certain.
impl Monitor {
    pub(super) fn ask_who_is_late(&mut self, waiter: Waiter) {
        let Some(Blocked { need, awaited, .. }) = self.blocked(waiter) else { return };
        let notice = Notice::WhoIsLate(need.clone());
        if need == Need::Messages {
            awaited.into_iter().for_each(|peer| self.tell(peer, &notice));
        } else if !(self.timers.is_running(Timer::Question) && self.question.as_ref() == Some(&need)) {
            self.announce(&notice);
        }
    }

    /// To the `asker` alone, or else to all.
    pub(super) fn answer(&mut self, need: Need, asker: Option<usize>) {
        let progress = self.progress();
        if let Some(asker) = asker {
            return self.tell(asker, &Notice::Late(progress));
        }
        if need.concerns(self.rank) && need.is_unmet_by(&progress) && !self.timers.is_running(Timer::Answer) {
            self.timers.restart(Timer::Answer, self.now);
            self.announce(&Notice::Late(progress));
        }
        self.timers.restart(Timer::Question, self.now);
        self.question = Some(need);
    }

    /// The ranks that are known not to have met `need`, of which the `awaited` are some.
    pub(super) fn late_ranks(&self, need: &Need, awaited: &[usize]) -> Vec<usize> {
        let mut late = BTreeSet::from_iter(awaited.iter().copied());
        if *need != Need::Messages {
            late.extend(self.answers.late_for(need, self.now));
            late.extend(self.ranks.paused().filter(|&rank| need.concerns(rank)));
        }
        late.into_iter().collect()
    }

    pub(super) fn warn_of_stall(&mut self, waiter: Waiter) {
        let blocked = self.blocked(waiter).filter(|_| !self.is_patient(waiter));
        let Some(Blocked { call, need, awaited, .. }) = blocked else { return };
        let missing = self.late_ranks(&need, &awaited);
        let describe = |&rank| {
            self.answers.of(rank, self.now).map_or_else(|| self.ranks.describe_silence(rank), Progress::describe)
        };
        let last_calls = missing.iter().map(describe).collect();
        let waiter = match need {
            Need::Collective(_) => Stalled::Collective(call),
            Need::Messages => Stalled::Messages(call),
            Need::Step { name, .. } | Need::Meeting { name, .. } => Stalled::SetUp(name),
        };
        let waited = self.timers.limits.stall_warning;
        self.actions.push_back(Action::LogStall(StallWarning { waiter, waited, missing, last_calls }));
    }
}

/// Whether a set-up call is the one to fail in a cycle of such calls. A shrink is the last to, as it is how ranks recover.
fn gives_way(takers: &Takers, cycle: &Cycle) -> bool {
    match takers {
        Takers::Healthy | Takers::All => true,
        Takers::Pair(_) => !cycle.has(Waiter::Step),
        Takers::Members(_) => !cycle.has(Waiter::Step) && !cycle.has_pair(),
        Takers::Survivors(_) | Takers::AgreedSurvivors(_) => false,
    }
}
