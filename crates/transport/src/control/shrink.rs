// SPDX-License-Identifier: Apache-2.0
//! A branch that takes the job over. Of sides that leave each other out, at most one gets it.
//!
//! The members link up first, so that a side that some member never joins keeps no other from going on.

use std::sync::Arc;
use std::time::Duration;

use super::abort::Deadline;
use super::branch::renumber;
use super::mailbox::Series;
use super::mesh::Carrier;
use super::reception::make_room;
use super::service::Command;
use super::{Abort, Error, Manner, Mesh, Result};

/// The child's channel for the verdict, which no caller uses.
const CHANNEL: u8 = u8::MAX;
/// How much longer than a claim the wait for its verdict is, which names the ranks that did not answer.
const MARGIN: Duration = Duration::from_secs(2);

impl Mesh {
    /// [`Mesh::branch`] for rising `members`, which need the consent of most ranks that may still be in the job. Any rank
    /// that runs gives it unasked, unless it has consented to a side that has none of them.
    ///
    /// The errors for a want of it are [`Error::Minority`] and [`Error::Expelled`]. One that `is_forced` does without.
    /// The child begins as a mesh whose rank [lives on](Mesh::set_lives_on).
    pub fn shrink(&self, members: &[usize], is_forced: bool, mut manner: Manner) -> Result<Mesh> {
        manner.terms.push(("QUOIT_FORCE_SHRINK".into(), if is_forced { "on" } else { "off" }.into()));
        let (timeout, abort) = (manner.timeout, manner.abort.clone());
        let child = self.branch(members, manner)?;
        child.set_lives_on(true);
        let claim = || self.claim(members.into(), (!is_forced).then_some(timeout), &abort);
        let verdict = (child.rank() == 0).then(|| claim().map_err(|error| error.for_peers_of(self.rank())));
        let verdict = verdict.map(|verdict| postcard::to_stdvec(&verdict).expect("a verdict can be serialized"));
        let parts = child.all_gather(CHANNEL, &verdict.unwrap_or_default(), timeout.saturating_add(2 * MARGIN));
        let parts = parts.map_err(|error| renumber(error, |rank| *members.get(rank).unwrap_or(&rank)))?;
        postcard::from_bytes::<Result<()>>(&parts[0]).map_err(Error::cannot("read the verdict on the shrink"))??;
        Ok(child)
    }

    /// Says whether this rank is in the job by another mesh too. While it is, its goodbye here does not take it out of
    /// the count, so those that stay behind cannot go on as a second job.
    pub fn set_lives_on(&self, lives_on: bool) {
        match &self.carrier {
            Carrier::Sockets { service, .. } => _ = service.send(Command::SetLivesOn(lives_on)),
            Carrier::Memory { household, .. } => household.set_lives_on(self.rank(), lives_on),
        }
    }

    /// With no `timeout`, it waits for no answer.
    fn claim(&self, members: Arc<[usize]>, timeout: Option<Duration>, abort: &Abort) -> Result<()> {
        let service = match &self.carrier {
            Carrier::Sockets { service, .. } => service,
            Carrier::Memory { household, .. } => return household.claim(members, timeout.is_none()),
        };
        let deadline = Deadline::after(timeout.unwrap_or_default().saturating_add(MARGIN));
        let turn = self.mailbox.take_turn(Series::Claims, deadline)?;
        // Every rank answers over a link of its own, and each member has one more to the desk.
        _ = make_room((self.size() + members.len()) as u64);
        service.send(Command::Claim { number: turn.call, members, timeout });
        self.mailbox.wait_for(deadline, |standing| {
            match standing.judged.take_if(|(number, _)| *number == turn.call) {
                Some((_, outcome)) => Some(outcome),
                None if abort.is_raised() => Some(Err(Error::Aborted)),
                None => timeout.is_none().then_some(Ok(())),
            }
        })?
    }
}
