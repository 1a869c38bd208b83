// SPDX-License-Identifier: Apache-2.0
//! Counts a group's calls, and speaks up if they are dropped.

use std::sync::Arc;

use quoit_transport::fork::Owned;
use smallvec::SmallVec;

use crate::Error;
use crate::base::call::Verb;
use crate::base::stderr::notice;
use crate::monitor::Refused;
use crate::rank::Comm;
use crate::rank::call_queue::CallQueue;

/// It borrows nothing. A `Drop` on the group itself would make every buffer outlive it, which programs need not arrange.
#[derive(Default)]
pub(super) struct Tally {
    added: usize,
    /// The ranks with calls that have been neither queued nor cancelled.
    unended: SmallVec<[Owned<Arc<CallQueue>>; 2]>,
    /// The latest call, if that was refused.
    refusal: Option<Box<(Verb, Error)>>,
}

impl Tally {
    /// Returns the next place among the group's calls, from 1.
    pub(super) fn next_number(&mut self) -> usize {
        self.added += 1;
        self.refusal = None;
        self.added
    }

    pub(super) fn note_first_call(&mut self, comm: &Comm) {
        self.unended.push(Arc::clone(&comm.calls).into());
    }

    pub(super) fn note_refusal(&mut self, verb: Verb, error: &Error) {
        self.refusal = Some(Box::new((verb, error.clone())));
    }

    pub(super) fn settle(&mut self) {
        self.unended.clear();
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        const DROPPED: &str = "its group was dropped without `end`";
        for calls in &self.unended {
            if let Some((verb, error)) = self.refusal.as_deref() {
                // The caller has had that error.
                calls.note_refusal(
                    Refused::Call,
                    format_args!("{DROPPED}, after its {} was refused: {error}", verb.name()),
                );
            } else if calls.note_refusal(Refused::Call, format_args!("{DROPPED}")) {
                notice(format_args!("rank {}: {DROPPED} or `cancel`, so none of its calls was queued", calls.job.rank));
            }
        }
    }
}
