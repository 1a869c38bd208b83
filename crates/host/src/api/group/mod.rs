// SPDX-License-Identifier: Apache-2.0
//! Calls that are issued together.

mod conflicts;
mod share;
mod tally;

use std::cell::RefCell;
use std::{fmt, ptr};

use crate::base::call::{Extent, Verb};
use crate::monitor::Refused;
use crate::rank::Comm;
use crate::rank::launch::{Batch, Borrower};
use crate::rank::request::Request;
use crate::rank::storage::Use;
use crate::{Communicator, Completion, Error, RawStream, Result};
use share::Share;
use tally::Tally;

/// Calls, on any number of communicators, that are queued together by [`end`](Group::end).
///
/// On each communicator the collectives run first, in order, and small ones share a launch. Then
/// all its sends and receives run at once, so they cannot deadlock among themselves. Communicators
/// are launched in the order in which they were made. No buffer can be read until all of the group
/// has run.
///
/// A group that is dropped with calls in it queues nothing, and says so on stderr. The calls count as refused, so ranks that wait
/// for them get [`Error::Refused`]. To give one up on purpose, [`cancel`](Group::cancel) it.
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
    tally: Tally,
}

/// A communicator's place in a [`Group`]. It has the same calls, which wait for the group's end.
pub struct Member<'g, 'a> {
    comm: &'a Comm,
    parts: RefCell<(&'g mut Share<'a>, &'g mut Tally)>,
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
        Member { comm, parts: RefCell::new((&mut self.shares[index], &mut self.tally)) }
    }

    /// Queues the calls. If any of the communicators has failed, it queues none. A conflict, or an error that
    /// comes part of the way through the launches, fails all of them.
    pub fn end(self) -> Result<()> {
        self.sorted().end_in_order()
    }

    /// Does what [`end`](Group::end) does, and returns the completion of the calls on all the group's communicators.
    pub fn end_with_completion(self) -> Result<Completion> {
        self.sorted().finish().map(Completion::of)
    }

    /// Does what [`end`](Group::end) does, but launches the communicators in the order in which they were first given to
    /// [`on`](Group::on). It is for those that were made side by side, in an order that may differ from rank to rank.
    pub fn end_in_order(self) -> Result<()> {
        self.finish().map(drop)
    }

    /// Gives the calls up, as if they had never been added.
    pub fn cancel(mut self) {
        self.tally.settle();
    }

    /// Launches that share a stream must go out in one order on all ranks.
    fn sorted(mut self) -> Self {
        self.shares.sort_by_key(|share| (share.comm.serial, share.comm.rank()));
        self
    }

    /// Returns each communicator's last launch.
    fn finish(mut self) -> Result<Vec<Use>> {
        self.tally.settle();
        self.launch().inspect_err(|error| {
            self.shares.iter().for_each(|share| share.comm.note_refusal(Refused::Call, "group", error))
        })
    }

    fn launch(&self) -> Result<Vec<Use>> {
        self.shares.iter().try_for_each(|share| share.comm.check())?;
        conflicts::check(&self.shares).inspect_err(|error| self.fail(error))?;
        let borrowers = self.shares.iter().filter_map(|share| Borrower::of(share.comm, &share.requests).transpose());
        let borrowers = borrowers.collect::<Result<Vec<_>>>()?;
        let batches = self.shares.iter().map(|share| Batch::order(share.comm, &share.requests));
        let batches = batches.collect::<Result<Vec<_>>>()?;
        // Part of the group may be queued, so it can be neither tried again nor left for peers to wait on.
        let ends =
            batches.into_iter().map(Batch::launch).collect::<Result<Vec<_>>>().inspect_err(|error| self.fail(error))?;
        for (output, _) in self.shares.iter().flat_map(|share| &share.requests).filter_map(|request| request.writes) {
            output.record_group(&ends);
        }
        borrowers.into_iter().try_for_each(Borrower::give_back).map(|()| ends)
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
        let (share, tally) = &mut *self.parts.borrow_mut();
        share.later_reads.push((tally.next_number(), Extent { address, bytes: (bytes as u64).min(!address) }, stream));
    }

    pub(crate) fn issue(&self, verb: Verb, request: impl FnOnce(&Comm, Verb) -> Result<Request<'a>>) -> Result<()> {
        let request = self.comm.noting_refusal(Refused::Call, verb.name(), request(self.comm, verb));
        let (share, tally) = &mut *self.parts.borrow_mut();
        let request = request.inspect_err(|error| tally.note_refusal(verb, error))?;
        if share.requests.is_empty() {
            tally.note_first_call(self.comm);
        }
        share.requests.push(request);
        share.numbers.push(tally.next_number());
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
