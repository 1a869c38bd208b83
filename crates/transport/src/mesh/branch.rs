// SPDX-License-Identifier: Apache-2.0
//! New meshes from old ones.
//!
//! A branch is an ordinary start-up, whose root is with its first member. The others ask that one, over
//! the parent, where the root is. Since they ask, nothing of an earlier attempt is taken for this one's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::handle::Mesh;
use super::mailbox::Series;
use super::view::View;
use crate::base::{Deadline, Error, Ranks, Result, Secret, random};
use crate::bootstrap::{Client, Id, Joined, Joining, MeshOptions, Rendezvous, Root, RootTask};
use crate::socket::{InterfaceFilter, Listeners, addresses_to_offer, interfaces};
use crate::wire::{BranchMessage, Invitation, Message};

/// How long a member whose root has vanished waits to hear why.
const EXPLANATION: Duration = Duration::from_secs(1);
/// A longer list of members is compared by its digest.
const MAX_LISTED: usize = 32;

impl Mesh {
    /// A new mesh, with links and a secret of its own, whose ranks are `members` in that order.
    ///
    /// All members must call with the same list. It fails at once if one has gone. Errors give ranks
    /// their numbers in this mesh.
    pub fn branch(&self, members: &[usize], mut options: MeshOptions) -> Result<Mesh> {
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
        options.terms.insert(0, ("the members".into(), describe(members)));
        options.check()?;
        if self.is_local() {
            options.interfaces = InterfaceFilter::loopback();
        }
        let deadline = Deadline::after(options.timeout);
        let guard = self.mailbox.begin_call(Series::Branches, deadline)?;
        let attempt = Attempt { parent: self, members, places, options, deadline };
        self.mailbox.look(None, |view| attempt.obstacle(view))?.map_or(Ok(()), Err)?;
        let joined = if members[0] == self.rank() { attempt.lead() } else { attempt.follow(guard.call) }?;
        Mesh::from_start_up(joined, attempt.options)
    }

    /// [`Mesh::join`], which also fails once any rank of this mesh has gone. Those keep their numbers.
    pub fn grow(&self, joining: Joining) -> Result<Mesh> {
        let deadline = Deadline::after(joining.options.timeout);
        let obstacle = |view: &mut View| view.gone(|_| true).or_else(|| joining.options.interrupt.error());
        let mut has_root_result = false;
        let outcome = joining.run(joining.locator()?, false, deadline, |client, waker| {
            let host = client.host();
            has_root_result = client.has_root_result;
            self.mailbox.look(Some(waker), |view| match obstacle(view) {
                Some(error) => give_up(client, error, host.is_some_and(|host| view.has_lost(host))),
                None => Ok(()),
            })?
        });
        // The root may have gone with a rank's process, of which the news is on its way.
        let joined = outcome.map_err(|error| match error {
            Error::Failed(_) if !has_root_result => self.explanation(deadline.left(), obstacle).unwrap_or(error),
            _ => self.unless_expelled(error, deadline, obstacle),
        })?;
        Mesh::from_start_up(joined, joining.options)
    }

    /// For a new mesh of `members` that has lost a rank as it was being set up. That rank may only have given up first,
    /// so this returns the member that has gone from this mesh too, if news of one comes soon. That may be this rank.
    pub fn gone_among(&self, members: impl Fn(usize) -> bool) -> Option<Error> {
        self.explanation(EXPLANATION, |view| view.gone(&members))
    }

    /// The `cause` of a failed start-up, or this rank's expulsion, if news of either comes soon and within `timeout`.
    fn explanation(&self, timeout: Duration, cause: impl FnMut(&mut View) -> Option<Error>) -> Option<Error> {
        match self.mailbox.wait_for(Deadline::after(timeout.min(EXPLANATION)), cause) {
            Ok(error) | Err(error @ Error::Expelled(_)) => Some(error),
            Err(_) => None,
        }
    }

    /// To a rank that wakes after the others have given it up, it seems that they have gone. Other errors stay as they are.
    fn unless_expelled(
        &self,
        error: Error,
        deadline: Deadline,
        cause: impl FnMut(&mut View) -> Option<Error>,
    ) -> Error {
        let Error::Gone { .. } = error else { return error };
        self.explanation(deadline.left(), cause).filter(|cause| matches!(cause, Error::Expelled(_))).unwrap_or(error)
    }
}

struct Attempt<'a> {
    parent: &'a Mesh,
    members: &'a [usize],
    /// Each member's rank in the child.
    places: HashMap<usize, usize>,
    options: MeshOptions,
    deadline: Deadline,
}

impl Attempt<'_> {
    fn lead(&self) -> Result<Joined> {
        let filter = &self.options.interfaces;
        let known = &self.parent.address;
        let mut offered = addresses_to_offer(&interfaces(filter)?, known.is_loopback());
        offered.sort_by_key(|address| Some(address) != known.addresses.first());
        let (listeners, root) = Listeners::offering(offered, filter.is_automatic())?;
        let nonce = random().map_err(Error::cannot("make a secret"))?;
        let own = Invitation { nonce, root, rank: 0, size: self.members.len() };
        let _root = RootTask::open(listeners, self.secret(&own).into(), Root::new(None, self.members.to_vec()))?;
        let mut invited = HashMap::new();
        let outcome = self.start_up(&own, |view| {
            let requests = view.requests.extract_if(|rank, it| self.places.contains_key(rank) && it.1 != Some(nonce));
            let invite = |(rank, (ticket, _))| {
                invited.insert(rank, ticket);
                let invitation = Invitation { rank: self.places[&rank], ..own.clone() };
                (rank, BranchMessage::Invitation { ticket, invitation })
            };
            requests.map(invite).collect()
        });
        outcome.map_err(|(error, _)| {
            for (rank, ticket) in invited {
                self.send(rank, BranchMessage::Cancelled { ticket, error: error.for_peers_of(self.members[0]) });
            }
            self.parent.unless_expelled(error, self.deadline, |view| self.obstacle(view))
        })
    }

    fn follow(&self, ticket: u64) -> Result<Joined> {
        let first = self.members[0];
        let mailbox = &self.parent.mailbox;
        let spent = mailbox.look(None, |view| {
            view.ticket = ticket;
            view.invitation = None;
            view.cancellation = None;
            view.spent.get(&first).copied()
        })?;
        self.send(first, BranchMessage::Request { ticket, spent });
        let invited = mailbox.wait_for(self.deadline, |view| match self.obstacle(view) {
            Some(error) => Some(Err(error)),
            None => {
                let invitation = view.invitation.take()?;
                view.spent.insert(first, invitation.nonce);
                Some(Ok(invitation))
            }
        });
        let invitation = invited.map_err(|error| match error {
            Error::TimedOut { timeout, detail, .. } => Error::TimedOut { timeout, missing: vec![first], detail },
            other => other,
        })??;
        self.start_up(&invitation, |_| Vec::new()).map_err(|(error, has_root_result)| {
            let cause = |view: &mut View| view.cancellation.take().or_else(|| self.obstacle(view));
            match has_root_result || error == Error::Aborted {
                true => error,
                false => self.parent.explanation(self.deadline.left(), cause).unwrap_or(error),
            }
        })
    }

    /// Runs the start-up, and sends the messages that `serve` gives. An error comes with whether it is the root's.
    fn start_up(
        &self,
        invitation: &Invitation,
        mut serve: impl FnMut(&mut View) -> Vec<(usize, BranchMessage)>,
    ) -> std::result::Result<Joined, (Error, bool)> {
        let rendezvous = Rendezvous::Id(Id::pack(self.secret(invitation), invitation.root.clone()));
        let joining =
            Joining { rendezvous, rank: invitation.rank, size: invitation.size, options: self.options.clone() };
        let mut locator = joining.locator().map_err(|error| (error, true))?;
        locator.hosts_root = invitation.rank == 0;
        let mut has_root_result = false;
        let outcome = joining.run(locator, self.parent.is_local(), self.deadline, |client, waker| {
            client.name = self.parent.rank();
            has_root_result = client.has_root_result;
            let for_child = |error| renumber(error, |rank| self.places[&rank]);
            let messages = self.parent.mailbox.look(Some(waker), |view| match self.obstacle(view) {
                Some(error) => {
                    let at_once = client.seeks_root() || view.has_lost(self.members[0]);
                    give_up(client, for_child(error), at_once).map(|()| Vec::new())
                }
                None => Ok(serve(view)),
            });
            // The outer error is the parent's own end, which names this rank.
            for (rank, message) in messages.map_err(for_child)?? {
                self.send(rank, message);
            }
            Ok(())
        });
        outcome.map_err(|error| (renumber(error, |rank| *self.members.get(rank).unwrap_or(&rank)), has_root_result))
    }

    fn obstacle(&self, view: &View) -> Option<Error> {
        let aborted = self.options.abort.is_raised().then_some(Error::Aborted);
        aborted.or_else(|| view.gone(|rank| self.places.contains_key(&rank))).or_else(|| self.options.interrupt.error())
    }

    fn secret(&self, invitation: &Invitation) -> Secret {
        Secret(self.parent.secret().tag(&[b"branch", &invitation.nonce]))
    }

    fn send(&self, rank: usize, message: BranchMessage) {
        self.parent.post(rank, Message::Branch(message.into()), 0);
    }
}

/// Leaves the outcome to the root if it can be had, since the rank that has gone may have had its result.
fn give_up(client: &mut Client, error: Error, at_once: bool) -> Result<()> {
    if at_once {
        return Err(error);
    }
    client.quit(error, Instant::now());
    Ok(())
}

pub(super) fn renumber(error: Error, number: impl Fn(usize) -> usize) -> Error {
    match error {
        // The same death reads the same whether the parent or the root saw it first.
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
