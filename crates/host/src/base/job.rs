// SPDX-License-Identifier: Apache-2.0
//! Steps that all of a communicator's ranks take together on their hosts, and that fail on all or on none.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::control_plane::ControlPlane;
use crate::{Communicator, Error, Result};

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

impl Communicator {
    /// Returns every rank's `own`; or an error, on all ranks, if any has one or is taking another step.
    /// `step` reads like "make a window". A rank that cannot know what the others made of it fails, or a retry
    /// could be taken for the next step.
    pub(crate) fn agree<T: Serialize + DeserializeOwned>(&self, step: &str, own: Result<T>) -> Result<Vec<T>> {
        self.exchange(step, own).map_err(|error| match error {
            Error::Bootstrap { .. } => self.job.health.fail(self.rank(), error),
            _ => error,
        })
    }

    fn exchange<T: Serialize + DeserializeOwned>(&self, step: &str, own: Result<T>) -> Result<Vec<T>> {
        let health = self.check();
        let own = health.clone().and(own);
        let said = own.as_ref().map_err(|error| match error {
            Error::InvalidArgument { reason } => Refusal { kind: Kind::InvalidArgument, reason: reason.clone() },
            Error::System { reason } => Refusal { kind: Kind::System, reason: reason.clone() },
            _ => Refusal { kind: Kind::Unavailable, reason: error.to_string() },
        });
        let said = postcard::to_stdvec(&(step, said)).map_err(ControlPlane::garbled)?;
        // After a fault the others may never come, so this only ends the waits of those that have.
        let timeout = if health.is_ok() { self.job.settings.timeout } else { Duration::ZERO };
        let all = ControlPlane { mesh: &self.seat.mesh, timeout, names: &[] }.all_gather_bytes(&said);
        own?;
        let all = all.or_else(|error| self.check().and(Err(error)))?;
        let hear = |(rank, bytes): (usize, &Vec<u8>)| {
            let (theirs, rest) = postcard::take_from_bytes::<&str>(bytes).map_err(ControlPlane::garbled)?;
            if theirs != step {
                let own = self.rank();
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
