// SPDX-License-Identifier: Apache-2.0
//! A branch that takes the job over. Of sides that leave each other out, at most one gets it.
//!
//! The members link up first, so that a side that some member never joins keeps no other from going on.

use std::sync::Arc;
use std::time::Duration;

use super::branch::renumber;
use super::handle::Mesh;
use super::mailbox::Series;
use super::service::Command;
use crate::base::{Abort, Deadline, Error, Result};
use crate::bootstrap::MeshOptions;

/// The child's channel for the result, which no caller uses.
const CHANNEL: u8 = u8::MAX;
/// How much longer than a claim the wait for its result is, which names the ranks that did not answer.
const MARGIN: Duration = Duration::from_secs(2);

impl Mesh {
    /// [`Mesh::branch`] for rising `members`, which need the consent of most ranks that may still be in the job. Any rank
    /// that runs gives it unasked, unless it has consented to a side that has none of them.
    ///
    /// The errors for a want of it are [`Error::Minority`] and [`Error::Expelled`]. One that `is_forced` does without.
    /// The child begins as a mesh whose rank [lives on](Mesh::set_lives_on).
    pub fn shrink(&self, members: &[usize], is_forced: bool, mut options: MeshOptions) -> Result<Mesh> {
        options.terms.push(("QUOIT_FORCE_SHRINK".into(), if is_forced { "on" } else { "off" }.into()));
        let timeout = options.timeout;
        let abort = options.abort.clone();
        let child = self.branch(members, options)?;
        child.set_lives_on(true);
        let claim = || self.claim(members.into(), (!is_forced).then_some(timeout), &abort);
        let result = (child.rank() == 0).then(|| claim().map_err(|error| error.for_peers_of(self.rank())));
        let result = result.map(|result| postcard::to_stdvec(&result).expect("a result can be serialized"));
        let parts = child.all_gather(CHANNEL, &result.unwrap_or_default(), timeout.saturating_add(2 * MARGIN));
        let parts = parts.map_err(|error| renumber(error, |rank| *members.get(rank).unwrap_or(&rank)))?;
        postcard::from_bytes::<Result<()>>(&parts[0]).map_err(Error::cannot("read the result of the shrink"))??;
        Ok(child)
    }

    /// Says whether this rank is in the job by another mesh too. While it is, its goodbye here does not take it out of
    /// the count, so those that stay behind cannot go on as a second job.
    pub fn set_lives_on(&self, lives_on: bool) {
        self.service.send(Command::SetLivesOn(lives_on));
    }

    /// With no `timeout`, it waits for no answer.
    fn claim(&self, members: Arc<[usize]>, timeout: Option<Duration>, abort: &Abort) -> Result<()> {
        let deadline = Deadline::after(timeout.unwrap_or_default().saturating_add(MARGIN));
        let guard = self.mailbox.begin_call(Series::Claims, deadline)?;
        self.service.send(Command::Claim { number: guard.call, members, timeout });
        self.mailbox.wait_for(deadline, |view| {
            match view.claim_outcome.take_if(|(number, _)| *number == guard.call) {
                Some((_, outcome)) => Some(outcome),
                None if abort.is_raised() => Some(Err(Error::Aborted)),
                None => timeout.is_none().then_some(Ok(())),
            }
        })?
    }
}
