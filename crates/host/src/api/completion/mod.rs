// SPDX-License-Identifier: Apache-2.0
//! Waiting for one call.

mod future;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quoit_transport::fork::Owned;
use smallvec::{SmallVec, smallvec};

use crate::device::Ticket;
use crate::rank::call_queue::CallQueue;
use crate::rank::storage::Use;
use crate::{Communicator, Error, Result};
pub use future::CompletionFuture;

/// The end of a call or a group, which can be polled, waited for or awaited.
///
/// It succeeds if that call and all before it on its communicator did. A later call's failure does not count against it.
/// It may outlive the communicator, and dropping it cancels nothing. Completions can be collected into one, which ends when
/// all of them have, with the error of the first that failed.
///
/// As from [`Communicator::synchronize`], on a GPU an error can come while a stream is still held, or is behind the
/// caller's own work. In a forked child it is [`Error::Forked`].
///
/// ```
/// # use quoit::{Communicator, Config, Device};
/// let comms = Communicator::local(&[Device::cpu(); 2], &Config::default())?;
/// let mut request = comms[1].buffer::<u32>(2)?;
/// comms[1].recv(&mut request, 0)?;
/// let arrival = comms[1].completion();
/// assert_eq!(arrival.try_wait(), None);
///
/// comms[0].send(&comms[0].buffer_from(&[7u32, 8])?, 1)?;
/// arrival.wait()?;
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a completion does nothing unless it is waited for"]
pub struct Completion {
    ends: SmallVec<[End; 1]>,
}

/// A launch of one rank.
struct End {
    calls: Owned<Arc<CallQueue>>,
    ticket: Ticket,
}

impl Communicator {
    /// Returns the completion of this rank's latest call or group, and so of all before it. It is cheap enough to take for
    /// every call.
    ///
    /// A call that was refused, or captured in a graph, has not been queued and does not count. If none has been, the
    /// completion has succeeded already.
    pub fn completion(&self) -> Completion {
        let calls = &self.comm().calls;
        Completion { ends: smallvec![End { calls: Arc::clone(calls).into(), ticket: calls.queue.last_ticket() }] }
    }
}

impl Completion {
    pub(super) fn of(launches: Vec<Use>) -> Completion {
        let end = |Use { calls, ticket, .. }| End { calls: calls.into(), ticket };
        Completion { ends: launches.into_iter().map(end).collect() }
    }

    /// Returns how the call ended, or `None` if it is still running. Like [`Communicator::check`], it waits only after a
    /// fault, for the other ranks' accounts of that.
    pub fn try_wait(&self) -> Option<Result<()>> {
        self.wait_timeout(Duration::ZERO)
    }

    /// Waits for the call to end.
    pub fn wait(&self) -> Result<()> {
        self.wait_until(None).expect("a wait with no deadline ends only with an outcome")
    }

    /// Waits for the call to end, or returns `None` after `timeout`. The call then goes on, and can be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    fn wait_until(&self, deadline: Option<Instant>) -> Option<Result<()>> {
        self.ends.iter().try_fold(Ok(()), |earlier, end| Some(earlier.and(end.wait_until(deadline).transpose()?)))
    }
}

impl End {
    fn wait_until(&self, deadline: Option<Instant>) -> Result<Option<()>> {
        Error::if_inherited_from(self.calls.origin)?;
        self.calls.wait_until(self.ticket, deadline)?.then(|| self.calls.outcome(self.ticket)).transpose()
    }
}

impl Clone for End {
    fn clone(&self) -> End {
        End { calls: Arc::clone(&self.calls).into(), ticket: self.ticket }
    }
}

impl FromIterator<Completion> for Completion {
    fn from_iter<I: IntoIterator<Item = Completion>>(completions: I) -> Completion {
        Completion { ends: completions.into_iter().flat_map(|completion| completion.ends).collect() }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut tuple = f.debug_tuple("Completion");
        for End { calls, ticket } in &self.ends {
            tuple.field(&format_args!("launch {ticket} of rank {}", calls.job.rank));
        }
        tuple.finish()
    }
}
