// SPDX-License-Identifier: Apache-2.0
//! A program that makes its calls one at a time, as `api` does them, and shrinks when one fails.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use quoit_transport::control;

use super::job::Job;
use crate::Error;
use crate::base::set_up::{SetUpCall, Takers};
use crate::monitor::events::Event;
use crate::monitor::refusals::Refused;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::monitor) enum Op {
    Collective(u64),
    /// As for [`Job::exchange`].
    Messages(Vec<(usize, usize)>),
    /// One step of making a window or a device communicator, or of suspending or resuming.
    Step(&'static str),
    /// A split or a grow, and the members of this rank's child.
    Divide(&'static str, Vec<usize>),
    Connect(Vec<usize>),
    Sleep(Duration),
    /// It tells the monitor of a call that it has not made.
    Refuse(Refused),
    /// It makes no more calls, and polls for an error.
    Idle(Duration),
}

#[derive(Clone, Debug)]
pub(in crate::monitor) enum Recovery {
    ToSurvivors,
    /// With these members.
    ByName(Vec<usize>),
}

#[derive(Clone, Debug, PartialEq)]
enum State {
    Ready,
    Asleep(Instant),
    Idle(Instant),
    Synchronizing,
    /// With the members of the child, if there is to be one.
    Exchanging(&'static str, Option<Vec<usize>>),
    Linking(String, Vec<usize>),
    Linked(Vec<usize>),
    Agreeing,
    Claiming(Vec<usize>),
    Ended,
}

pub(in crate::monitor) struct Caller {
    rank: usize,
    program: VecDeque<Op>,
    recovery: Recovery,
    state: State,
    set_up: u64,
    is_recovering: bool,
    /// When its present call began.
    pub(in crate::monitor) since: Instant,
    /// The error that ended its program, and how its shrink ended.
    pub(in crate::monitor) error: Option<Error>,
    pub(in crate::monitor) shrunk: Option<Result<Vec<usize>, Error>>,
}

impl Caller {
    pub(in crate::monitor) fn new(rank: usize, program: Vec<Op>, recovery: Recovery, since: Instant) -> Caller {
        Caller {
            rank,
            program: program.into(),
            recovery,
            state: State::Ready,
            set_up: 0,
            is_recovering: false,
            since,
            error: None,
            shrunk: None,
        }
    }

    pub(in crate::monitor) fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    /// Whether it is in a call of its program.
    pub(in crate::monitor) fn is_waiting(&self) -> bool {
        !self.is_recovering && matches!(self.state, State::Synchronizing | State::Exchanging(..) | State::Linking(..))
    }

    pub(in crate::monitor) fn wakes_at(&self) -> Option<Instant> {
        match self.state {
            State::Asleep(time) | State::Idle(time) => Some(time),
            _ => None,
        }
    }

    /// Takes all running `callers` as far as they get with no time passing.
    pub(in crate::monitor) fn run_all(callers: &mut [Caller], job: &mut Job) {
        loop {
            job.settle();
            let mut has_moved = false;
            for rank in 0..callers.len() {
                if job.ranks[rank].is_running {
                    link_up(callers, rank, job);
                    has_moved |= callers[rank].step(job);
                }
            }
            if !has_moved {
                return;
            }
        }
    }

    /// Tells whether it has moved on.
    fn step(&mut self, job: &mut Job) -> bool {
        let (rank, now) = (self.rank, job.network.now());
        let outcome = match self.state.clone() {
            State::Ready => self.begin_next(job),
            State::Asleep(until) => (now >= until).then_some(Ok(State::Ready)),
            State::Idle(until) => check(job, rank).and_then(|outcome| match outcome {
                Ok(()) => (now >= until).then(|| Err(Error::system("it gave up"))),
                Err(error) => Some(Err(error)),
            }),
            State::Synchronizing => self.synchronize(job),
            State::Exchanging(name, members) => self.exchange(job, name, members),
            State::Linking(_, members) => {
                let error = self.interruption(job).or_else(|| job.network.obstacle(rank, &members));
                error.map(|error| Err(self.fail_set_up(job, error)))
            }
            State::Linked(members) => {
                job.handle(rank, Event::SetUpEnded(self.set_up, None));
                if self.is_recovering && rank == members[0] {
                    job.network.claim(rank, &members);
                }
                Some(Ok(if self.is_recovering { State::Claiming(members) } else { State::Ready }))
            }
            State::Agreeing => {
                let agreed = job.network.agreement(rank).or_else(|| self.own_end(job).map(Err));
                agreed.map(|agreed| self.go_on(job, agreed.map(|agreed| agreed.members)))
            }
            State::Claiming(members) => {
                let consent = job.network.consent(members[0]).filter(|_| job.are_in_touch(rank, members[0]));
                let consent = consent
                    .or_else(|| self.own_end(job).or_else(|| job.network.obstacle(rank, &members[..1])).map(Err));
                consent.map(|consent| self.go_on(job, consent.map(|()| members)))
            }
            State::Ended => None,
        };
        let Some(outcome) = outcome else { return false };
        self.state = outcome.unwrap_or_else(|error| self.recover(job, error));
        true
    }

    fn begin_next(&mut self, job: &mut Job) -> Option<Result<State, Error>> {
        let (rank, now) = (self.rank, job.network.now());
        if matches!(self.program.front(), Some(Op::Collective(_) | Op::Messages(_) | Op::Step(_)))
            && let Err(error) = check(job, rank)?
        {
            return Some(Err(error));
        }
        self.since = now;
        Some(Ok(match self.program.pop_front() {
            None => {
                job.leave(rank, "it is done");
                State::Ended
            }
            Some(Op::Sleep(time)) => State::Asleep(now + time),
            Some(Op::Idle(time)) => State::Idle(now + time),
            Some(Op::Refuse(what)) => {
                job.handle(rank, Event::Refused(what, "it was refused".into()));
                State::Ready
            }
            Some(Op::Collective(count)) => {
                job.call(rank, count);
                job.handle(rank, Event::CallerWaits);
                State::Synchronizing
            }
            Some(Op::Messages(messages)) => {
                job.exchange(rank, &messages);
                job.handle(rank, Event::CallerWaits);
                State::Synchronizing
            }
            Some(Op::Step(name)) => self.begin_step(job, name, None),
            Some(Op::Divide(name, members)) => self.begin_step(job, name, Some(members)),
            Some(Op::Connect(pair)) => {
                let name = format!("connect {pair:?}");
                self.begin_set_up(job, &name, Takers::Pair(pair.clone()));
                State::Linking(name, pair)
            }
        }))
    }

    fn synchronize(&mut self, job: &mut Job) -> Option<Result<State, Error>> {
        let has_failed = job.ranks[self.rank].kernels.failure.is_some();
        let outcome = if job.is_busy(self.rank) {
            None
        } else if has_failed {
            check(job, self.rank)
        } else {
            Some(Ok(()))
        }?;
        job.handle(self.rank, Event::CallerReturns);
        Some(outcome.map(|()| State::Ready))
    }

    /// Returns the number of the latest step.
    fn begin_set_up(&mut self, job: &mut Job, name: &str, takers: Takers) -> u64 {
        job.handle(self.rank, Event::SetUpBegan(SetUpCall { name: name.into(), takers, timeout: Duration::MAX }));
        let (id, step) = job.ranks[self.rank].monitor.latest_set_up();
        self.set_up = id;
        step
    }

    fn begin_step(&mut self, job: &mut Job, name: &'static str, members: Option<Vec<usize>>) -> State {
        let number = self.begin_set_up(job, name, if members.is_some() { Takers::All } else { Takers::Healthy });
        // The simulator has one channel for both sorts of step.
        job.network.begin_all_gather(self.rank, 2 * number + u64::from(members.is_some()), name.as_bytes());
        State::Exchanging(name, members)
    }

    fn exchange(&mut self, job: &mut Job, name: &str, members: Option<Vec<usize>>) -> Option<Result<State, Error>> {
        let (rank, interruption) = (self.rank, self.interruption(job));
        Some(match (job.network.poll_all_gather(rank, interruption)?, members) {
            (Err(error), members) => {
                let error = self.fail_set_up(job, error);
                if members.is_none() && matches!(error, Error::Bootstrap { .. }) {
                    job.handle(rank, Event::Stop(error.clone()));
                }
                Err(error)
            }
            (Ok(names), Some(members)) if names.iter().all(|other| other == name.as_bytes()) => {
                job.handle(rank, Event::SetUpDivided(members[0]));
                Ok(State::Linking(format!("{name} {members:?}"), members))
            }
            (Ok(names), _) => {
                job.handle(rank, Event::SetUpEnded(self.set_up, None));
                let differs = names.iter().any(|other| other != name.as_bytes());
                if differs { Err(Error::invalid("ranks came to different steps")) } else { Ok(State::Ready) }
            }
        })
    }

    /// What ends every call of the rank's on the control plane.
    fn own_end(&self, job: &Job) -> Option<control::Error> {
        job.ranks[self.rank]
            .is_aborted
            .then_some(control::Error::Aborted)
            .or_else(|| job.network.obstacle(self.rank, &[]))
    }

    fn interruption(&self, job: &Job) -> Option<control::Error> {
        let cause = job.ranks[self.rank].ended_set_ups.get(&self.set_up);
        self.own_end(job).or_else(|| cause.map(|cause| control::Error::Failed(cause.to_string())))
    }

    fn fail_set_up(&mut self, job: &mut Job, error: control::Error) -> Error {
        job.handle(self.rank, Event::SetUpEnded(self.set_up, Some(error.clone())));
        let is_own = matches!(error, control::Error::Aborted | control::Error::Expelled(_));
        let cause = job.ranks[self.rank].ended_set_ups.remove(&self.set_up).filter(|_| !is_own);
        cause.unwrap_or_else(|| Error::from_control(self.rank, error))
    }

    fn recover(&mut self, job: &mut Job, error: Error) -> State {
        let rank = self.rank;
        if std::mem::replace(&mut self.is_recovering, true) {
            self.shrunk = Some(Err(error));
            job.leave(rank, "it could not recover");
            return State::Ended;
        }
        self.error = Some(error);
        job.handle(rank, Event::CallerInformed);
        if check(job, rank) != Some(Ok(())) {
            job.handle(rank, Event::Revoke);
        }
        match self.recovery.clone() {
            Recovery::ToSurvivors => {
                self.begin_set_up(job, "shrink to the survivors", Takers::Survivors(job.ranks.len()));
                job.network.agree(rank);
                State::Agreeing
            }
            Recovery::ByName(members) if members.contains(&rank) => {
                let name = format!("shrink to {members:?}");
                self.begin_set_up(job, &name, Takers::Members(members.clone()));
                State::Linking(name, members)
            }
            Recovery::ByName(_) => {
                job.leave(rank, "it is left out");
                State::Ended
            }
        }
    }

    /// With the child of a shrink, if there is one. The parent is dropped.
    fn go_on(&mut self, job: &mut Job, members: control::Result<Vec<usize>>) -> Result<State, Error> {
        let members = members.map_err(|error| Error::from_control(self.rank, error))?;
        job.handle(self.rank, Event::SetUpEnded(self.set_up, None));
        job.network.set_lives_on(self.rank);
        job.leave(self.rank, "it has shrunk");
        self.shrunk = Some(Ok(members));
        Ok(State::Ended)
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Caller { rank, state, program, error, shrunk, .. } = self;
        write!(f, "\nrank {rank}: {state:?}, with {} calls left, {error:?}, {shrunk:?}", program.len())
    }
}

/// What `Communicator::check` would return, or None while it would wait for the root cause.
fn check(job: &Job, rank: usize) -> Option<Result<(), Error>> {
    let monitor = &job.ranks[rank].monitor;
    match monitor.own_error().or(monitor.root_cause()) {
        Some(error) => Some(Err(error.clone())),
        None => (!monitor.has_fault()).then_some(Ok(())),
    }
}

/// A child's ranks link up once all have come, and can reach each other.
fn link_up(callers: &mut [Caller], rank: usize, job: &Job) {
    let state = &callers[rank].state;
    let State::Linking(_, members) = state else { return };
    let has_come = |&member: &usize| {
        callers[member].state == *state && job.ranks[member].is_running && job.are_in_touch(rank, member)
    };
    if members.iter().all(has_come) {
        let members = members.clone();
        members.iter().for_each(|&member| callers[member].state = State::Linked(members.clone()));
    }
}
