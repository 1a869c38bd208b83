// SPDX-License-Identifier: Apache-2.0
//! Awaiting a call.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quoit_transport::fork::Owned;

use super::{Completion, End};
use crate::Result;
use crate::runtime::Registration;

/// What a [`Completion`] becomes when it is awaited. It works on any executor and never blocks it: a thread that all
/// communicators share watches the call, and wakes the task once. Dropping it cancels nothing.
#[must_use = "a future does nothing unless it is awaited"]
pub struct CompletionFuture {
    completion: Completion,
    /// How many of its ends are known to be settled.
    settled: usize,
    registration: Option<Owned<Registration>>,
}

impl IntoFuture for Completion {
    type Output = Result<()>;
    type IntoFuture = CompletionFuture;

    fn into_future(self) -> CompletionFuture {
        CompletionFuture { completion: self, settled: 0, registration: None }
    }
}

impl Future for CompletionFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        let CompletionFuture { completion, settled, registration } = self.get_mut();
        *registration = None;
        let is_settled = |end: &&End| end.calls.origin.is_ancestor() || end.calls.is_settled(end.ticket);
        *settled += completion.ends[*settled..].iter().take_while(is_settled).count();
        let Some(End { calls, ticket }) = completion.ends.get(*settled) else {
            // Only a held stream that has just been let go can still be running.
            return Poll::Ready(completion.try_wait().unwrap_or_else(|| completion.wait()));
        };
        // The watching task outlasts its futures, and must not keep the rank's queue.
        let watched = Arc::downgrade(calls);
        let is_settled = move |ticket| watched.upgrade().is_none_or(|calls| calls.is_settled(ticket));
        *registration = Some(calls.wakers.register(*ticket, context.waker(), is_settled).into());
        Poll::Pending
    }
}

impl fmt::Debug for CompletionFuture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("CompletionFuture").field(&self.completion).finish()
    }
}

const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(Completion, CompletionFuture)>();
};
