// SPDX-License-Identifier: Apache-2.0
//! A job as one of its ranks sees it: who the ranks are, and the steps that they take together on their hosts.

use std::sync::Arc;
use std::time::Duration;

use quoit_transport::control::Mesh;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::config::Settings;
use super::control_plane::ControlPlane;
use super::departures::Subscription;
use crate::{Error, Result};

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

    fn subscribe_to_departures(&self) -> Subscription;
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
        self.exchange(step, own).map_err(|error| match error {
            Error::Bootstrap { .. } => self.faults.fail(error),
            _ => error,
        })
    }

    fn exchange<T: Serialize + DeserializeOwned>(&self, step: &str, own: Result<T>) -> Result<Vec<T>> {
        let state = self.faults.check();
        let own = state.clone().and(own);
        let said = own.as_ref().map_err(|error| match error {
            Error::InvalidArgument { reason } => Refusal { kind: Kind::InvalidArgument, reason: reason.clone() },
            Error::System { reason } => Refusal { kind: Kind::System, reason: reason.clone() },
            _ => Refusal { kind: Kind::Unavailable, reason: error.to_string() },
        });
        let said = postcard::to_stdvec(&(step, said)).map_err(ControlPlane::garbled)?;
        // After a fault the others may never come, so this only ends the waits of those that have.
        let timeout = if state.is_ok() { self.settings.timeout } else { Duration::ZERO };
        let all = ControlPlane { mesh: &self.mesh, timeout, names: &[] }.all_gather_bytes(&said);
        own?;
        let all = all.or_else(|error| self.faults.check().and(Err(error)))?;
        let hear = |(rank, bytes): (usize, &Vec<u8>)| {
            let (theirs, rest) = postcard::take_from_bytes::<&str>(bytes).map_err(ControlPlane::garbled)?;
            if theirs != step {
                let own = self.rank;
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
}

#[test]
fn stored_samples_keep_their_meaning() {
    crate::samples::check_message::<Refusal>("refusal");
}
