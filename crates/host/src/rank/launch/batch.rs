// SPDX-License-Identifier: Apache-2.0
//! Queues a call, or one communicator's part of a group.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLockReadGuard};

use super::overwrites::{prepare_snapshots, submit_after_copies};
use super::work::{give_up, submit};
use super::{Borrower, Ordered, collectives, messages};
use crate::base::call::Verb;
use crate::rank::Comm;
use crate::rank::request::Request;
use crate::rank::storage::Use;
use crate::{Error, Result};

/// Queues a call that is in no group. Unless it has a list for its kernel or needs a snapshot, this allocates nothing.
pub(crate) fn launch_one(comm: &Comm, request: &Request) -> Result<()> {
    comm.check()?;
    let borrower = Borrower::of(comm, std::slice::from_ref(request))?;
    queue_one(comm, request)?;
    borrower.map_or(Ok(()), Borrower::give_back)
}

fn queue_one(comm: &Comm, request: &Request) -> Result<()> {
    if request.call.needs_snapshot {
        return Batch::order(comm, std::slice::from_ref(request))?.launch().map(drop);
    }
    let _resident = comm.registry.resident()?;
    check_messages_to_self(comm, std::slice::from_ref(request))?;
    let ordered = [Ordered::new(comm, request).map_err(|error| give_up(comm, error))?];
    let work = if ordered[0].is_message() {
        messages::launch_all(comm, &ordered)
    } else {
        collectives::first_launch(comm, &ordered, &[collectives::describe(comm, &ordered[0])]).map(|(work, _)| work)
    };
    submit(comm, work, &ordered, &[request.stream])?;
    record(comm, &ordered, true);
    Ok(())
}

/// One communicator's part of a group, once it is ordered after all other work on its buffers.
pub(crate) struct Batch<'r, 'a> {
    comm: &'r Comm,
    requests: Vec<Ordered<'r, 'a>>,
    _resident: RwLockReadGuard<'r, bool>,
}

impl<'r, 'a> Batch<'r, 'a> {
    pub(crate) fn order(comm: &'r Comm, requests: &'r [Request<'a>]) -> Result<Self> {
        let _resident = comm.registry.resident()?;
        check_messages_to_self(comm, requests)?;
        let requests = requests.iter().map(|request| Ordered::new(comm, request)).collect::<Result<Vec<_>>>();
        let mut requests = requests.map_err(|error| give_up(comm, error))?;
        prepare_snapshots(comm, &mut requests).map_err(|error| give_up(comm, error))?;
        Ok(Batch { comm, requests, _resident })
    }

    /// Returns the communicator's last launch.
    pub(crate) fn launch(self) -> Result<Use> {
        let outcome = self.submit_all();
        // Even after an error, what was queued uses its buffers.
        let last = record(self.comm, &self.requests, outcome.is_ok());
        outcome.map(|()| last)
    }

    fn submit_all(&self) -> Result<()> {
        let comm = self.comm;
        let (messages, calls): (Vec<_>, Vec<_>) = self.requests.iter().cloned().partition(Ordered::is_message);
        // A copy must come after the calls before its own, and the next copy may take its memory.
        let can_share_a_launch = |a: &Ordered, b: &Ordered| {
            a.request.stream == b.request.stream && a.snapshot.is_none() && b.snapshot.is_none()
        };
        for run in calls.chunk_by(can_share_a_launch) {
            submit_collectives(comm, run)?;
        }
        let mut streams = Vec::new();
        for message in &messages {
            if !streams.contains(&message.request.stream) {
                streams.push(message.request.stream);
            }
        }
        if messages.is_empty() {
            return Ok(());
        }
        submit_after_copies(comm, messages::launch_all(comm, &messages), &messages, &streams)
    }
}

/// Queues collectives that follow each other on one stream, in as few launches as their plans allow.
fn submit_collectives(comm: &Comm, requests: &[Ordered]) -> Result<()> {
    let calls: Vec<_> = requests.iter().map(|ordered| collectives::describe(comm, ordered)).collect();
    let mut done = 0;
    while done < requests.len() {
        let (work, count) =
            collectives::first_launch(comm, &requests[done..], &calls[done..]).map_err(|error| give_up(comm, error))?;
        let launched = &requests[done..][..count];
        submit_after_copies(comm, Ok(work), launched, &[launched[0].request.stream])?;
        done += count;
    }
    Ok(())
}

/// Such a message could only wait for its deadline.
fn check_messages_to_self(comm: &Comm, requests: &[Request]) -> Result<()> {
    let verbs = || requests.iter().map(|request| request.call.verb).filter(|verb| verb.rank() == comm.rank());
    let sends = verbs().filter(|verb| matches!(verb, Verb::Send { .. })).count();
    let receives = verbs().filter(|verb| matches!(verb, Verb::Recv { .. })).count();
    if sends == receives {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "rank {} has {sends} sends to itself and {receives} receives; they must pair up in one group",
        comm.rank()
    )))
}

/// A later launch's ticket can only make the record more cautious.
fn record(comm: &Comm, requests: &[Ordered], all_queued: bool) -> Use {
    let issued = requests.iter().filter(|ordered| !ordered.is_message()).count() as u64;
    let collectives = comm.calls.collectives.fetch_add(issued, Relaxed) + issued;
    let last = Use { calls: Arc::clone(&comm.calls), ticket: comm.calls.queue.last_ticket(), collectives };
    for input in requests.iter().flat_map(|ordered| ordered.request.reads).flatten() {
        input.record_read(&last);
    }
    for (output, overwrites) in requests.iter().filter_map(|ordered| ordered.request.writes) {
        output.record_write(&last, overwrites && all_queued);
    }
    last
}
