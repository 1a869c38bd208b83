// SPDX-License-Identifier: Apache-2.0
//! A job as one of its ranks sees it: who the ranks are, and the steps that they take together on their hosts.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use quoit_transport::control::{self, Interrupt, Mesh};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::config::Settings;
use super::control_plane::ControlPlane;
use super::departures::Subscription;
use super::set_up::{SetUpCall, Takers, Ticket};
use crate::{Error, Result, lock};

/// The control plane's channels for the steps of set-up calls, which number splits and grows apart from the rest.
const STEPS: u8 = 2;
const SPLITS_AND_GROWS: u8 = 3;

pub(crate) struct Job {
    /// The same on all ranks, and unlike any other job's.
    pub(crate) id: u128,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// The ranks of this host, rising, and this one's place among them.
    pub(crate) local_ranks: Vec<usize>,
    pub(crate) local_rank: usize,
    pub(crate) settings: Settings,
    pub(crate) mesh: Arc<Mesh>,
    pub(crate) faults: Arc<dyn Faults>,
    /// Held through a step, as a rank takes one at a time.
    pub(crate) stepping: Mutex<()>,
}

/// The rank's monitor, as the layers below it ask it and report to it.
pub(crate) trait Faults: Send + Sync {
    /// Fails if this rank has an error, or if a call has failed on any rank. It may wait for the root cause.
    fn check(&self) -> Result<()>;

    /// Whether a call is known to have failed. The reason may be still on its way.
    fn has_fault(&self) -> bool;

    /// Stops the rank for a reason that arose on the host. It never waits.
    fn stop(&self, error: Error);

    /// The same, but it returns the rank's first error, for which it may wait.
    fn fail(&self, error: Error) -> Error;

    /// Fails the job, in the same words on both ends of the connection that broke.
    fn blame_network(&self, error: Error);

    /// Fails the job for what a user's kernel did.
    fn blame_kernel(&self, reason: String);

    /// Whether some rank, this one included, will make no more calls.
    fn has_any_departed(&self) -> bool;

    /// The rank to blame for that, and why.
    fn first_departure(&self) -> Option<(usize, String)>;

    /// Whether `rank` has left with no call under way. That is known by the time that its departure is.
    fn has_finished(&self, rank: usize) -> bool;

    /// Says why some of what such a rank sent will never land. That is no fault unless a call needs it.
    fn note_undelivered(&self, rank: usize, reason: String);

    fn subscribe_to_departures(&self) -> Subscription;

    fn begin_set_up(&self, call: SetUpCall) -> Ticket;

    /// The exchange of the open step has succeeded, and the rank goes on with the group whose first member this is.
    fn divide_set_up(&self, group: usize);

    /// Takes an error that the other ranks in the call may not have. Returns the true cause, if the monitor knows it.
    fn end_set_up(&self, id: u64, error: Option<control::Error>) -> Option<Error>;
}

/// What logs and timelines call the job with this id. It could be a process's id.
pub(crate) fn short_name(id: u128) -> u32 {
    (id % 999_999_999) as u32 + 1
}

/// Another rank's error.
#[derive(Debug, Serialize, Deserialize)]
struct Refusal {
    kind: Kind,
    reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
enum Kind {
    Unavailable,
    InvalidArgument,
    System,
}

impl Job {
    /// The other ranks of this host.
    pub(crate) fn local_peers(&self) -> impl Iterator<Item = usize> {
        self.local_ranks.iter().copied().filter(|&rank| rank != self.rank)
    }

    /// Returns `own` if all ranks have succeeded, and otherwise an error on all.
    pub(crate) fn agree_on_success<T>(&self, step: &str, own: Result<T>) -> Result<T> {
        self.agree(step, own.as_ref().map(drop).map_err(Error::clone)).and(own)
    }

    /// Returns every rank's `own`; or an error, on all ranks, if any has one or is taking another step.
    /// `step` reads like "make a window". A rank that cannot know what the others made of it fails, or a retry
    /// could be taken for the next step.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(&self, step: &str, own: Result<T>) -> Result<Vec<T>> {
        let state = self.faults.check();
        // After a fault the others may never come, so this only ends the waits of those that have.
        let timeout = if state.is_ok() { self.settings.timeout } else { Duration::ZERO };
        let outcome = self.begin(step, Takers::Healthy, timeout).exchange(state.clone().and(own));
        outcome.map_err(|error| match (state, error) {
            (Err(first), _) => first,
            (Ok(()), error @ Error::Bootstrap { .. }) => {
                self.faults.check().err().unwrap_or_else(|| self.faults.fail(error))
            }
            (Ok(()), error) => error,
        })
    }

    /// Tells the monitor that the caller is waiting for other ranks, until the result is dropped.
    pub(crate) fn begin<'a>(&'a self, name: &'a str, takers: Takers, timeout: Duration) -> SetUp<'a> {
        let stepping = matches!(takers, Takers::Healthy | Takers::All).then(|| lock(&self.stepping));
        let channel = if takers == Takers::All { SPLITS_AND_GROWS } else { STEPS };
        let ticket = self.faults.begin_set_up(SetUpCall { name: name.into(), takers, timeout });
        SetUp { job: self, name, timeout, channel, ticket, _stepping: stepping }
    }
}

/// A step of a set-up call that all ranks make, or the whole of one that only some do.
pub(crate) struct SetUp<'a> {
    job: &'a Job,
    name: &'a str,
    timeout: Duration,
    channel: u8,
    ticket: Ticket,
    _stepping: Option<MutexGuard<'a, ()>>,
}

impl SetUp<'_> {
    /// Returns every rank's `own`; or an error, on all ranks, if any has one or is taking another step.
    pub(crate) fn exchange<T: Serialize + DeserializeOwned>(&self, own: Result<T>) -> Result<Vec<T>> {
        let (step, mesh) = (self.name, &self.job.mesh);
        let said = own.as_ref().map_err(|error| match error {
            Error::InvalidArgument { reason } => Refusal { kind: Kind::InvalidArgument, reason: reason.clone() },
            Error::System { reason } => Refusal { kind: Kind::System, reason: reason.clone() },
            _ => Refusal { kind: Kind::Unavailable, reason: error.to_string() },
        });
        let said = postcard::to_stdvec(&(step, said)).map_err(ControlPlane::garbled)?;
        // A step that had failed before this rank came may still find the others' parts, though they have left it.
        let earlier_failure = self.ticket.interrupt.error();
        let all =
            mesh.numbered_all_gather((self.channel, self.ticket.step), &said, self.timeout, &self.ticket.interrupt);
        // This comes first, as `own` may only be what came of a rank's going, and name a rank that was waiting too.
        let all = all.and_then(|all| earlier_failure.map_or(Ok(all), Err)).map_err(|error| self.fail(error))?;
        own?;

        let hear = |(rank, bytes): (usize, &Vec<u8>)| {
            let (theirs, rest) = postcard::take_from_bytes::<&str>(bytes).map_err(ControlPlane::garbled)?;
            if theirs != step {
                let own = self.job.rank;
                return Err(Error::invalid(format_args!("rank {own} came to {step}, and rank {rank} to {theirs}")));
            }
            postcard::from_bytes::<Result<T, Refusal>>(rest).map_err(ControlPlane::garbled)?.map_err(|refusal| {
                let reason = format!("rank {rank} could not {step}: {}", refusal.reason);
                match refusal.kind {
                    Kind::Unavailable => Error::unavailable(reason),
                    Kind::InvalidArgument => Error::invalid(reason),
                    Kind::System => Error::system(reason),
                }
            })
        };
        all.iter().enumerate().map(hear).collect()
    }

    /// After the exchange, for a rank that goes on to link up with the group whose first member this is.
    pub(crate) fn divide(&self, group: usize) {
        self.job.faults.divide_set_up(group);
    }

    pub(crate) fn interrupt(&self) -> Interrupt {
        self.ticket.interrupt.clone()
    }

    /// Ends it with an error of the control plane's, and returns what the caller is to give.
    pub(crate) fn fail(&self, error: control::Error) -> Error {
        let is_own = matches!(
            error,
            control::Error::Aborted
                | control::Error::Expelled(_)
                | control::Error::Minority { .. }
                | control::Error::Invalid(_)
        );
        let cause = self.job.faults.end_set_up(self.ticket.id, Some(error.clone())).filter(|_| !is_own);
        cause.unwrap_or_else(|| ControlPlane { mesh: &self.job.mesh, timeout: self.timeout, names: &[] }.error(error))
    }

    /// Ends it for an error that only this rank has.
    pub(crate) fn fail_alone(&self, error: &Error) {
        self.fail(control::Error::Failed(format!("rank {} could not {}: {error}", self.job.rank, self.name)));
    }
}

impl Drop for SetUp<'_> {
    fn drop(&mut self) {
        self.job.faults.end_set_up(self.ticket.id, None);
    }
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Refusal>("refusal");
}
