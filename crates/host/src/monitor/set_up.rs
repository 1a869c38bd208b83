// SPDX-License-Identifier: Apache-2.0
//! A rank's set-up calls, in which its caller waits for other ranks' callers, and no kernel has a part.
//!
//! One that all ranks make is a series of *steps*, which are numbered, and in each of which all exchange something. One
//! that only some make, such as a shrink, is a *meeting*, which is known by its name.

use quoit_transport::control;
use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::progress::{StepId, Steps};
use super::waits::{Need, Purpose, Waiter};
use crate::Error;
use crate::base::set_up::{SetUpCall, Takers};

/// A step or a meeting that has failed for all who are in it, or who come to it later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SetUpFailure {
    pub(super) target: Target,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Target {
    /// For all ranks, or for the group whose first member this is.
    Step {
        step: StepId,
        group: Option<usize>,
    },
    Meeting(String),
    /// The survivors' attempt to link up after so many agreements.
    Attempt(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Cause {
    Fault(Fault),
    Control(control::Error),
}

impl Cause {
    pub(super) fn error_on(&self, rank: usize) -> Error {
        match self.clone() {
            Cause::Fault(fault) => fault.into(),
            Cause::Control(error) => Error::from_control(rank, error),
        }
    }
}

/// A step or a meeting that a caller is in.
pub(super) struct Open {
    pub(super) id: u64,
    pub(super) need: Need,
    pub(super) takers: Takers,
    /// Once a step's exchange is over and the ranks go on in groups, the first member of this rank's.
    pub(super) group: Option<usize>,
    /// How many agreements the survivors had made when it began.
    agreements: u64,
    /// Why the monitor has ended it.
    pub(super) error: Option<Error>,
}

impl Open {
    pub(super) fn name(&self) -> &str {
        match &self.need {
            Need::Step { name, .. } | Need::Meeting { name, .. } => name,
            Need::Collective(_) | Need::Messages => "",
        }
    }

    pub(super) fn target(&self) -> Target {
        match self.need {
            Need::Step { step, .. } => Target::Step { step, group: self.group },
            _ if matches!(self.takers, Takers::AgreedSurvivors(_)) => Target::Attempt(self.agreements),
            _ => Target::Meeting(self.name().into()),
        }
    }

    fn is_hit_by(&self, target: &Target) -> bool {
        match (&self.need, target) {
            (Need::Step { step: own, .. }, Target::Step { step, group: None }) => own == step,
            _ => self.target() == *target,
        }
    }

    /// A group's failure can come before this rank has learnt which group it is in.
    fn may_be_hit_by(&self, target: &Target) -> bool {
        self.is_hit_by(target) || matches!(target, Target::Step { step, .. } if self.need.step() == Some(*step))
    }
}

#[derive(Default)]
pub(super) struct SetUps {
    /// At most one step, and meetings in the order in which they began. A later meeting waits for the earlier, and is not watched meanwhile.
    open: Vec<Open>,
    /// The latest steps that have begun, and the latest whose exchange has succeeded.
    pub(super) begun: Steps,
    pub(super) finished: Steps,
    /// How many steps and meetings have begun.
    pub(super) count: u64,
    /// How many agreements the survivors have made.
    agreements: u64,
    /// Those of the open calls, and of steps and attempts that have yet to begin.
    failures: Vec<SetUpFailure>,
}

impl SetUps {
    /// Its id is the new `count`.
    pub(super) fn begin(&mut self, SetUpCall { name, takers, .. }: SetUpCall) {
        self.count += 1;
        let mut failures = std::mem::take(&mut self.failures);
        failures.retain(|failure| self.is_concerned_by(&failure.target));
        self.failures = failures;
        let need = match &takers {
            Takers::Healthy | Takers::All => {
                let step = self.begun.next(takers == Takers::Healthy);
                self.begun.set(step);
                Need::Step { step, name }
            }
            Takers::Members(members) => Need::Meeting { name, members: members.clone(), purpose: Purpose::Shrink },
            Takers::Pair(members) => Need::Meeting { name, members: members.clone(), purpose: Purpose::Connect },
            Takers::Survivors(size) | Takers::AgreedSurvivors(size) => {
                Need::Meeting { name, members: (0..*size).collect(), purpose: Purpose::FindSurvivors }
            }
        };
        self.open.push(Open { id: self.count, need, takers, group: None, agreements: self.agreements, error: None });
    }

    /// Whether it may be an open call, or one that is to come.
    fn is_concerned_by(&self, target: &Target) -> bool {
        let is_to_come = match *target {
            Target::Step { step, .. } => self.begun.lacks(step),
            Target::Meeting(_) => false,
            Target::Attempt(agreements) => agreements >= self.agreements,
        };
        is_to_come || self.open.iter().any(|open| open.may_be_hit_by(target))
    }

    pub(super) fn with_id(&self, id: u64) -> Option<&Open> {
        self.open.iter().find(|open| open.id == id)
    }

    pub(super) fn end(&mut self, id: u64) -> Option<Open> {
        let place = self.open.iter().position(|open| open.id == id)?;
        Some(self.open.remove(place))
    }

    pub(super) fn get(&self, waiter: Waiter) -> Option<&Open> {
        self.open.iter().find(|open| open.need.waiter() == waiter)
    }

    pub(super) fn get_mut(&mut self, waiter: Waiter) -> Option<&mut Open> {
        self.open.iter_mut().find(|open| open.need.waiter() == waiter)
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.get(Waiter::Meeting).or(self.open.first()).map(Open::name)
    }

    pub(super) fn add_failure(&mut self, failure: SetUpFailure) {
        let is_news = self.failures.iter().all(|known| known.target != failure.target);
        if is_news && self.is_concerned_by(&failure.target) {
            self.failures.push(failure);
        }
    }

    pub(super) fn failure_of(&self, open: &Open) -> Option<&Cause> {
        self.failures.iter().find(|failure| open.is_hit_by(&failure.target)).map(|failure| &failure.cause)
    }

    /// Leaves out each next step that has failed for a cause that the caller `knows`. Otherwise the caller's next call would
    /// be taken for it, and fail in its place.
    pub(super) fn skip_failed_steps(&mut self, knows: impl Fn(&Cause) -> bool) {
        for step in [false, true].map(|needs_health| self.begun.next(needs_health)) {
            if self
                .failures
                .iter()
                .any(|failure| failure.target == Target::Step { step, group: None } && knows(&failure.cause))
            {
                self.begun.set(step);
            }
        }
    }

    /// Notes that a meeting has succeeded.
    pub(super) fn finish_meeting(&mut self, id: u64) {
        self.agreements += u64::from(self.with_id(id).is_some_and(|open| matches!(open.takers, Takers::Survivors(_))));
    }

    /// Notes that the exchange of the open step has succeeded.
    pub(super) fn finish_step(&mut self) {
        if let Some(step) = self.get(Waiter::Step).and_then(|open| open.need.step()) {
            self.finished.set(step);
        }
    }
}
