// SPDX-License-Identifier: Apache-2.0
//! A caller's side of an agreement.

use std::time::Duration;

use super::handle::Mesh;
use super::mailbox::Series;
use super::service::Command;
use super::view::View;
use crate::base::{Deadline, Error, Result};
use crate::membership::Agreement;

/// How long a rank that has timed out waits to learn for whom.
const INQUIRY: Duration = Duration::from_secs(1);

impl Mesh {
    /// Makes this rank count as gone for the others' blocking calls, after its earlier messages. It stays
    /// linked, and still announces, tells and hears news. This never blocks.
    pub fn resign(&self, reason: &str) {
        self.mailbox.amend(|view| view.depart(self.rank(), reason, false));
        self.service.send(Command::Resign(reason.into()));
    }

    /// Agrees with all ranks that have not gone on who they are, and on the least of their values.
    ///
    /// The k-th calls of all ranks belong together. One that times out is resumed by the next, with its own value. All that
    /// succeed get the same answer, whoever dies meanwhile, so a member may have died since it called.
    /// Lost ranks that no process watcher has seen dead count against the members, who get [`Error::Minority`] if they are
    /// fewer, or as many and without the lowest rank.
    pub fn agree(&self, value: u64, timeout: Duration) -> Result<Agreement> {
        let deadline = Deadline::after(timeout);
        let _call = self.mailbox.begin_call(Series::Agreements, deadline)?;
        let mut call = 0;
        let mut is_new = false;
        self.mailbox.amend(|view| {
            call = view.answered + 1;
            is_new = std::mem::replace(&mut view.called, call) != call;
        });
        let outcome = |view: &mut View| match view.agreed.take_if(|(agreed, _)| *agreed == call) {
            Some((_, outcome)) => {
                view.answered = call;
                Some(outcome)
            }
            None => view.gone(|rank| rank == self.rank()).map(Err),
        };
        if is_new {
            self.service.send(Command::Agree(value));
        }
        match self.mailbox.wait_for(deadline, outcome) {
            Err(Error::TimedOut { .. }) => {}
            ended => return ended?,
        }
        self.mailbox.amend(|view| view.awaited = (Vec::new(), false));
        self.service.send(Command::Ask);
        let timed_out = |view: &mut View| {
            let (missing, is_sure) = view.awaited.clone();
            let detail = if is_sure { "" } else { "no answer has come to who else is missing" }.into();
            Err(Error::TimedOut { timeout, missing, detail })
        };
        let answer = |view: &mut View| outcome(view).or_else(|| view.awaited.1.then(|| timed_out(view)));
        self.mailbox.wait_for(Deadline::after(INQUIRY), answer).or_else(|_| self.mailbox.look(None, timed_out))?
    }
}
