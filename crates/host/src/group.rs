// SPDX-License-Identifier: Apache-2.0
//! Calls that are issued together.

use std::cell::RefCell;
use std::{fmt, ptr};

use crate::calls::Request;
use crate::launch::Batch;
use crate::{Communicator, Result};

/// Calls, on any number of communicators, that are queued together by [`end`](Group::end).
///
/// On each communicator the collectives run first, in order, and small ones share a launch. Then
/// all its sends and receives run at once, so they cannot deadlock among themselves. Communicators
/// are launched in the order in which they were made. No buffer can be read until all of the group
/// has run. A group that is dropped queues nothing.
///
/// ```
/// # use quoit::{Communicator, Config, Device, Group};
/// # let comms = Communicator::local(&[Device::cpu()], &Config::default())?;
/// # let (comm, next, previous) = (&comms[0], 0, 0);
/// let (outgoing, mut incoming) = (comm.buffer_from(&[1u8, 2])?, comm.buffer::<u8>(2)?);
/// let mut group = Group::new();
/// group.on(comm).send(&outgoing, next)?;
/// group.on(comm).recv(&mut incoming, previous)?;
/// group.end()?;
/// # assert_eq!(incoming.to_vec()?, [1, 2]);
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Default)]
#[must_use = "a group queues nothing until its `end`"]
pub struct Group<'a> {
    members: Vec<(&'a Communicator, Vec<Request<'a>>)>,
}

/// A communicator's place in a [`Group`]. It has the same calls, which wait for the group's end.
pub struct Member<'g, 'a> {
    comm: &'a Communicator,
    requests: RefCell<&'g mut Vec<Request<'a>>>,
}

impl<'a> Group<'a> {
    /// Makes an empty group.
    pub fn new() -> Group<'a> {
        Group::default()
    }

    /// Returns what adds `comm`'s calls to the group.
    pub fn on(&mut self, comm: &'a Communicator) -> Member<'_, 'a> {
        let index = self.members.iter().position(|(member, _)| ptr::eq(*member, comm)).unwrap_or_else(|| {
            self.members.push((comm, Vec::new()));
            self.members.len() - 1
        });
        Member { comm, requests: RefCell::new(&mut self.members[index].1) }
    }

    /// Queues the calls. If any of the communicators has failed, it queues none. An error that
    /// comes part of the way through the launches fails all of them.
    pub fn end(mut self) -> Result<()> {
        // Launches that share a stream must go out in one order on all ranks.
        self.members.sort_by_key(|(comm, _)| (comm.job.serial, comm.rank()));
        self.members.iter().try_for_each(|(comm, _)| comm.check())?;
        let batches = self.members.iter().map(|(comm, requests)| Batch::order(comm, requests));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let ends = batches.into_iter().map(Batch::launch).collect::<Result<Vec<_>>>().inspect_err(|error| {
            // Part of the group may be queued, so it can be neither tried again nor left for peers to wait on.
            for (comm, _) in &self.members {
                comm.job.health.fail(comm.rank(), error.clone());
            }
        })?;
        for (output, _) in self.members.iter().flat_map(|(_, requests)| requests).filter_map(|request| request.writes) {
            output.record_group(&ends);
        }
        Ok(())
    }
}

impl<'a> Member<'_, 'a> {
    pub(crate) fn comm(&self) -> &Communicator {
        self.comm
    }

    pub(crate) fn issue(&self, request: Request<'a>) -> Result<()> {
        self.requests.borrow_mut().push(request);
        Ok(())
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.members.iter().map(|(comm, requests)| (comm, requests.len()))).finish()
    }
}

impl fmt::Debug for Member<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Member").field(self.comm).finish()
    }
}
