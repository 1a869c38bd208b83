// SPDX-License-Identifier: Apache-2.0
//! From one communicator's requests to its queue: ordering them after other work on their buffers,
//! packing them into launches, and recording what they use.

mod fused;
mod lending;
mod messages;
mod multicast;
mod sentry;
mod snapshot;
#[cfg(test)]
mod tests;
mod work;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLockReadGuard};

pub(crate) use sentry::{Alarm, launch_step};
use snapshot::Snapshot;

use crate::base::call::Verb;
use crate::device::Work;
use crate::rank::Comm;
use crate::rank::request::Request;
use crate::rank::storage::Use;
use crate::{Error, RawStream, Result};

/// A request, and the call on another communicator that must have succeeded for it to run.
#[derive(Clone)]
struct Ordered<'r, 'a> {
    request: &'r Request<'a>,
    upstream: Option<Use>,
    /// For a send that goes from a snapshot, where its bytes are there.
    copy: Option<u64>,
}

impl<'r, 'a> Ordered<'r, 'a> {
    fn new(comm: &Comm, request: &'r Request<'a>) -> Result<Self> {
        let mut upstream: Option<Use> = None;
        for input in request.reads.into_iter().flatten() {
            upstream = Use::both(upstream, input.order_read(&comm.calls)?)?;
        }
        if let Some((output, _)) = request.writes {
            output.order_write(&comm.calls)?;
        }
        Ok(Ordered { request, upstream, copy: None })
    }

    /// For a request on no buffer.
    fn unordered(request: &'r Request<'a>) -> Self {
        Ordered { request, upstream: None, copy: None }
    }

    fn is_message(&self) -> bool {
        self.request.is_message()
    }
}

/// Queues a call that is in no group. Unless it has a list for its kernel, this allocates nothing.
pub(crate) fn launch_one(comm: &Comm, request: &Request) -> Result<()> {
    comm.check()?;
    let _resident = comm.registry.resident()?;
    check_messages_to_self(comm, std::slice::from_ref(request))?;
    let ordered = [Ordered::new(comm, request).map_err(|error| give_up(comm, error))?];
    let work = if ordered[0].is_message() { messages::best(comm, &ordered) } else { work::call(comm, &ordered[0]) };
    submit(comm, work, &ordered, &[request.stream])?;
    record(comm, &ordered, true);
    Ok(())
}

/// One communicator's part of a group, once it is ordered after all other work on its buffers.
pub(crate) struct Batch<'r, 'a> {
    comm: &'r Comm,
    requests: Vec<Ordered<'r, 'a>>,
    snapshot: Option<Snapshot>,
    _resident: RwLockReadGuard<'r, bool>,
}

impl<'r, 'a> Batch<'r, 'a> {
    pub(crate) fn order(comm: &'r Comm, requests: &'r [Request<'a>]) -> Result<Self> {
        let _resident = comm.registry.resident()?;
        check_messages_to_self(comm, requests)?;
        let requests = requests.iter().map(|request| Ordered::new(comm, request)).collect::<Result<Vec<_>>>();
        let mut requests = requests.map_err(|error| give_up(comm, error))?;
        let snapshot = Snapshot::prepare(comm, &mut requests).map_err(|error| give_up(comm, error))?;
        Ok(Batch { comm, requests, snapshot, _resident })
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
        let share_a_launch = |a: &Ordered, b: &Ordered| {
            a.request.stream == b.request.stream && work::can_chain(comm, a) && work::can_chain(comm, b)
        };
        calls.chunk_by(share_a_launch).try_for_each(|run| submit_run(comm, run))?;
        let mut streams = Vec::new();
        for message in &messages {
            if !streams.contains(&message.request.stream) {
                streams.push(message.request.stream);
            }
        }
        match &self.snapshot {
            Some(snapshot) => snapshot.submit(comm, &messages, &streams),
            None if messages.is_empty() => Ok(()),
            None => submit(comm, messages::best(comm, &messages), &messages, &streams),
        }
    }
}

/// Queues one call, or several that could share a launch. Each fused group among those gets a launch of its own.
fn submit_run(comm: &Comm, mut run: &[Ordered]) -> Result<()> {
    while !run.is_empty() {
        let fused_at = |start| Some((start, fused::at_start(comm, &run[start..])?));
        let (count, work) = match (0..run.len()).find_map(fused_at) {
            Some((0, fit)) => (fit.calls, work::fused(comm, &run[..fit.calls], fit)),
            later => match later.map_or(run.len(), |(start, _)| start) {
                1 => (1, work::call(comm, &run[0])),
                count => (count, work::chain(comm, &run[..count])),
            },
        };
        submit(comm, work, &run[..count], &[run[0].request.stream])?;
        run = &run[count..];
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

fn submit(comm: &Comm, mut work: Result<Work>, calls: &[Ordered], streams: &[Option<RawStream>]) -> Result<()> {
    if let Ok(work) = &mut work {
        work.bytes = calls.iter().fold(0, |sum, ordered| sum.wrapping_add(ordered.request.call.size()));
    }
    if streams.iter().any(Option::is_some) {
        comm.monitor.mark_unwatched();
    }
    // SAFETY: requests are sound to run, and the work keeps their buffers, on which all other work
    // is ordered before it.
    let submitted = work.and_then(|work| unsafe { comm.calls.queue.submit(work, streams) });
    submitted.map_err(|error| give_up(comm, error))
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

/// Fails the rank, so that peers do not wait for a call that it cannot make. A bad argument is let
/// off, as the caller can mend it and call again.
fn give_up(comm: &Comm, error: Error) -> Error {
    match error {
        Error::InvalidArgument { .. } => error,
        _ => comm.job.faults.fail(error),
    }
}
