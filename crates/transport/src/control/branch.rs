// SPDX-License-Identifier: Apache-2.0
//! New meshes from old ones.
//!
//! A branch is an ordinary start-up, whose desk is with its first member. The others ask that one, over
//! the parent, where the desk is. Since they ask, nothing of an earlier attempt is taken for this one's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::abort::Deadline;
use super::error::Ranks;
use super::interface::addresses_to_offer;
use super::join::Joined;
use super::mailbox::Series;
use super::net::Listeners;
use super::protocol::{Desk, Guest};
use super::reception::{Reception, make_room};
use super::secret::random;
use super::standing::Standing;
use super::wire::{Invitation, Mail, Note};
use super::{Error, Id, InterfaceFilter, Joining, Manner, Meeting, Mesh, Result, Secret, interfaces};

/// How long a member whose desk has vanished waits to hear why.
const EXPLANATION: Duration = Duration::from_secs(1);
/// A longer list of members is compared by its digest.
const MAX_LISTED: usize = 32;

impl Mesh {
    /// A new mesh, with sockets and a secret of its own, whose ranks are `members` in that order.
    ///
    /// All members must call with the same list. It fails at once if one has gone. Errors give ranks
    /// their numbers in this mesh.
    pub fn branch(&self, members: &[usize], mut manner: Manner) -> Result<Mesh> {
        let mut places = HashMap::new();
        for (place, &member) in members.iter().enumerate() {
            self.check_peer(member)?;
            if places.insert(member, place).is_some() {
                return Err(Error::Invalid(format!("rank {member} is a member twice")));
            }
        }
        if !places.contains_key(&self.rank()) {
            return Err(Error::Invalid(format!("rank {} is not among the members that it gave", self.rank())));
        }
        manner.terms.insert(0, ("the members".into(), describe(members)));
        manner.check()?;
        if self.service().is_none() {
            manner.interfaces = InterfaceFilter::loopback();
        }
        let deadline = Deadline::after(manner.timeout);
        let turn = self.mailbox.take_turn(Series::Branches, deadline)?;
        let attempt = Attempt { parent: self, members, places, manner, deadline };
        self.mailbox.look(None, |standing| attempt.hindrance(standing))?.map_or(Ok(()), Err)?;
        let joined = if members[0] == self.rank() { attempt.lead() } else { attempt.follow(turn.call) }?;
        Mesh::start(joined, attempt.manner)
    }

    /// [`Mesh::join`], which also fails once any rank of this mesh has gone. Those keep their numbers.
    pub fn grow(&self, joining: Joining) -> Result<Mesh> {
        let joined = joining.run(joining.venue()?, Deadline::after(joining.manner.timeout), |guest, waker| {
            let host = guest.host();
            self.mailbox.look(Some(waker), |standing| match standing.gone(|_| true) {
                Some(error) => give_up(guest, error, host.is_some_and(|host| standing.has_lost(host))),
                None => Ok(()),
            })?
        })?;
        Mesh::start(joined, joining.manner)
    }
}

struct Attempt<'a> {
    parent: &'a Mesh,
    members: &'a [usize],
    /// Each member's rank in the child.
    places: HashMap<usize, usize>,
    manner: Manner,
    deadline: Deadline,
}

impl Attempt<'_> {
    fn lead(&self) -> Result<Joined> {
        let (filter, known) = (&self.manner.interfaces, &self.parent.card);
        let mut offered = addresses_to_offer(&interfaces(filter)?, known.is_loopback());
        offered.sort_by_key(|address| Some(address) != known.addresses.first());
        let (listeners, desk) = Listeners::offering(offered, filter.is_automatic())?;
        let nonce = random().map_err(Error::cannot("make a secret"))?;
        let own = Invitation { nonce, desk, rank: 0, size: self.members.len() };
        // Each member has a link to this rank in the parent too. If room is short, the desk says so.
        _ = make_room(2 * own.size as u64);
        let _desk = Reception::open(listeners, self.secret(&own).into(), Desk::new(None, self.members.to_vec()))?;
        let mut invited = HashMap::new();
        let outcome = self.attend(&own, |standing| {
            let requests =
                standing.requests.extract_if(|rank, it| self.places.contains_key(rank) && it.1 != Some(nonce));
            let invite = |(rank, (ticket, _))| {
                invited.insert(rank, ticket);
                (rank, Note::Invitation { ticket, invitation: Invitation { rank: self.places[&rank], ..own.clone() } })
            };
            requests.map(invite).collect()
        });
        outcome.map_err(|(error, _)| error).inspect_err(|error| {
            for (rank, ticket) in invited {
                self.send(rank, Note::Regret { ticket, error: error.for_peers_of(self.members[0]) });
            }
        })
    }

    fn follow(&self, ticket: u64) -> Result<Joined> {
        let (first, mailbox) = (self.members[0], &self.parent.mailbox);
        let spent = mailbox.look(None, |standing| {
            (standing.ticket, standing.invitation, standing.regret) = (ticket, None, None);
            standing.spent.get(&first).copied()
        })?;
        self.send(first, Note::Request { ticket, spent });
        let invited = mailbox.wait_for(self.deadline, |standing| match self.hindrance(standing) {
            Some(error) => Some(Err(error)),
            None => standing.invitation.take().inspect(|it| _ = standing.spent.insert(first, it.nonce)).map(Ok),
        });
        let invitation = invited.map_err(|error| match error {
            Error::TimedOut { timeout, detail, .. } => Error::TimedOut { timeout, missing: vec![first], detail },
            other => other,
        })??;
        self.attend(&invitation, |_| Vec::new()).map_err(|(error, has_verdict)| {
            let patience = if has_verdict { Duration::ZERO } else { EXPLANATION.min(self.deadline.left()) };
            let cause = |standing: &mut Standing| standing.regret.take().or_else(|| self.hindrance(standing));
            match mailbox.wait_for(Deadline::after(patience), cause) {
                Ok(cause) if !has_verdict && error != Error::Aborted => cause,
                _ => error,
            }
        })
    }

    /// Runs the start-up, and sends the notes that `serve` gives. An error comes with whether it is the desk's.
    fn attend(
        &self,
        invitation: &Invitation,
        mut serve: impl FnMut(&mut Standing) -> Vec<(usize, Note)>,
    ) -> std::result::Result<Joined, (Error, bool)> {
        let meeting = Meeting::Id(Id::pack(self.secret(invitation), invitation.desk.clone()));
        let joining = Joining { meeting, rank: invitation.rank, size: invitation.size, manner: self.manner.clone() };
        let mut venue = joining.venue().map_err(|error| (error, true))?;
        venue.hosts_desk = invitation.rank == 0;
        let mut has_verdict = false;
        let outcome = joining.run(venue, self.deadline, |guest, waker| {
            (guest.name, has_verdict) = (self.parent.rank(), guest.has_verdict);
            let notes = self.parent.mailbox.look(Some(waker), |standing| match self.hindrance(standing) {
                Some(error) => {
                    let at_once = guest.seeks_desk() || standing.has_lost(self.members[0]);
                    give_up(guest, renumber(error, |rank| self.places[&rank]), at_once).map(|()| Vec::new())
                }
                None => Ok(serve(standing)),
            })??;
            notes.into_iter().for_each(|(rank, note)| self.send(rank, note));
            Ok(())
        });
        outcome.map_err(|error| (renumber(error, |rank| *self.members.get(rank).unwrap_or(&rank)), has_verdict))
    }

    fn hindrance(&self, standing: &Standing) -> Option<Error> {
        let aborted = self.manner.abort.is_raised().then_some(Error::Aborted);
        aborted.or_else(|| standing.gone(|rank| self.places.contains_key(&rank)))
    }

    fn secret(&self, invitation: &Invitation) -> Secret {
        Secret(self.parent.secret().tag(&[b"branch", &invitation.nonce]))
    }

    fn send(&self, rank: usize, note: Note) {
        self.parent.post(rank, Mail::Note(note.into()), 0);
    }
}

/// Leaves the outcome to the desk if it can be had, since the rank that has gone may have had its verdict.
fn give_up(guest: &mut Guest, error: Error, at_once: bool) -> Result<()> {
    if at_once {
        return Err(error);
    }
    guest.quit(error, Instant::now());
    Ok(())
}

pub(super) fn renumber(error: Error, number: impl Fn(usize) -> usize) -> Error {
    match error {
        // The same death reads the same whether the parent or the desk saw it first.
        Error::Gone { rank, reason } => {
            Error::Gone { rank: number(rank), reason: reason.trim_end_matches(" during start-up").into() }
        }
        Error::TimedOut { timeout, missing, detail } => {
            let mut missing: Vec<_> = missing.into_iter().map(number).collect();
            missing.sort_unstable();
            Error::TimedOut { timeout, missing, detail }
        }
        other => other,
    }
}

fn describe(members: &[usize]) -> String {
    if members.len() <= MAX_LISTED {
        return Ranks(members).to_string();
    }
    let digest = Secret::derive(&[Ranks(members).to_string().as_bytes()]).0;
    let digest: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{} and {} more (digest {digest})", Ranks(&members[..MAX_LISTED]), members.len() - MAX_LISTED)
}
