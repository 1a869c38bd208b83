// SPDX-License-Identifier: Apache-2.0
//! Calls that are issued together.

mod conflicts;
mod share;

use std::cell::RefCell;
use std::{fmt, ptr};

use crate::base::call::{Extent, Verb};
use crate::monitor::Refused;
use crate::rank::Comm;
use crate::rank::launch::Batch;
use crate::rank::request::Request;
use crate::{Communicator, Error, RawStream, Result};
use share::Share;

/// Calls, on any number of communicators, that are queued together by [`end`](Group::end).
///
/// On each communicator the collectives run first, in order, and small ones share a launch. Then
/// all its sends and receives run at once, so they cannot deadlock among themselves. Communicators
/// are launched in the order in which they were made. No buffer can be read until all of the group
/// has run. A group that is dropped queues nothing.
///
/// Raw calls may share memory. A send and a receive of one communicator may overlap in any way, and the send then carries
/// what was there before any receive. So may two receives, which leave bytes of either. Any other two calls, of which one
/// writes, must be sure to run in the order in which they were added, or the group fails with [`Error::Conflict`].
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
    shares: Vec<Share<'a>>,
    /// How many calls have been added.
    added: usize,
}

/// A communicator's place in a [`Group`]. It has the same calls, which wait for the group's end.
pub struct Member<'g, 'a> {
    comm: &'a Comm,
    parts: RefCell<(&'g mut Share<'a>, &'g mut usize)>,
}

impl<'a> Group<'a> {
    /// Makes an empty group.
    pub fn new() -> Group<'a> {
        Group::default()
    }

    /// Returns what adds `comm`'s calls to the group.
    pub fn on(&mut self, comm: &'a Communicator) -> Member<'_, 'a> {
        let comm = comm.comm();
        let index = self.shares.iter().position(|share| ptr::eq(share.comm, comm)).unwrap_or_else(|| {
            self.shares.push(Share { comm, requests: Vec::new(), numbers: Vec::new(), later_reads: Vec::new() });
            self.shares.len() - 1
        });
        Member { comm, parts: RefCell::new((&mut self.shares[index], &mut self.added)) }
    }

    /// Queues the calls. If any of the communicators has failed, it queues none. A conflict, or an error that
    /// comes part of the way through the launches, fails all of them.
    pub fn end(mut self) -> Result<()> {
        // Launches that share a stream must go out in one order on all ranks.
        self.shares.sort_by_key(|share| (share.comm.serial, share.comm.rank()));
        self.end_in_order()
    }

    /// Does what [`end`](Group::end) does, but launches the communicators in the order in which they were first given to
    /// [`on`](Group::on). It is for those that were made side by side, in an order that may differ from rank to rank.
    pub fn end_in_order(self) -> Result<()> {
        self.launch().inspect_err(|error| {
            self.shares.iter().for_each(|share| share.comm.note_refusal(Refused::Call, "group", error))
        })
    }

    fn launch(&self) -> Result<()> {
        self.shares.iter().try_for_each(|share| share.comm.check())?;
        conflicts::check(&self.shares).inspect_err(|error| self.fail(error))?;
        let batches = self.shares.iter().map(|share| Batch::order(share.comm, &share.requests));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        // Part of the group may be queued, so it can be neither tried again nor left for peers to wait on.
        let ends =
            batches.into_iter().map(Batch::launch).collect::<Result<Vec<_>>>().inspect_err(|error| self.fail(error))?;
        for (output, _) in self.shares.iter().flat_map(|share| &share.requests).filter_map(|request| request.writes) {
            output.record_group(&ends);
        }
        Ok(())
    }

    fn fail(&self, error: &Error) {
        for Share { comm, .. } in &self.shares {
            comm.job.faults.fail(error.clone());
        }
    }
}

impl<'a> Member<'_, 'a> {
    /// Counts as one of the group's calls a read of `bytes` bytes at `address`, such as a put's, which the caller will queue
    /// on `stream` after the group. A call that is added later and writes there is then a conflict.
    pub fn note_later_read(&self, address: u64, bytes: usize, stream: RawStream) {
        let (share, added) = &mut *self.parts.borrow_mut();
        **added += 1;
        share.later_reads.push((**added, Extent { address, bytes: (bytes as u64).min(!address) }, stream));
    }

    pub(crate) fn issue(&self, verb: Verb, request: impl FnOnce(&Comm, Verb) -> Result<Request<'a>>) -> Result<()> {
        let request = self.comm.noting_refusal(Refused::Call, verb.name(), request(self.comm, verb))?;
        let (share, added) = &mut *self.parts.borrow_mut();
        **added += 1;
        share.requests.push(request);
        share.numbers.push(**added);
        Ok(())
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.shares.iter().map(|share| (share.comm, share.requests.len()))).finish()
    }
}

impl fmt::Debug for Member<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Member").field(self.comm).finish()
    }
}
