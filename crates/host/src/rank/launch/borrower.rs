// SPDX-License-Identifier: Apache-2.0
//! Keeps the promises under which safe code has lent its own memory to calls.

use crate::device::Ticket;
use crate::rank::Comm;
use crate::rank::loan::Loan;
use crate::rank::request::Request;
use crate::{Error, Result};

/// It is made before its requests are launched, and never leaves quoit's own frame, so its drop is sure to run before their
/// borrows end: after an error or a panic too.
pub(crate) struct Borrower<'r, 'a> {
    comm: &'r Comm,
    requests: &'r [Request<'a>],
    /// The queue's last ticket before the launch.
    earlier: Ticket,
}

impl<'r, 'a> Borrower<'r, 'a> {
    /// None if the requests borrow nothing.
    #[inline]
    pub(crate) fn of(comm: &'r Comm, requests: &'r [Request<'a>]) -> Result<Option<Self>> {
        let mut borrowing = requests.iter().filter(|request| request.loans().next().is_some()).peekable();
        if borrowing.peek().is_none() {
            return Ok(None);
        }
        for stream in borrowing.filter_map(|request| request.stream) {
            // SAFETY: a loan borrows its stream, which is in the rank's context.
            if unsafe { comm.calls.queue.capture_on(Some(stream)) }?.is_some() {
                return Err(Error::invalid("a graph could outlive a borrowed slice; capture the call's raw form"));
            }
        }
        Ok(Some(Borrower { comm, requests, earlier: comm.calls.queue.last_ticket() }))
    }

    /// Returns how the calls ended, if it had to wait for them.
    pub(crate) fn give_back(mut self) -> Result<()> {
        self.end_loans()
    }

    fn end_loans(&mut self) -> Result<()> {
        let loans = std::mem::take(&mut self.requests).iter().flat_map(Request::loans);
        let (calls, mut must_wait) = (&self.comm.calls, false);
        let last = calls.queue.last_ticket();
        for loan in loans.filter(|_| last != self.earlier) {
            loan.note_queued();
            must_wait |= matches!(loan, Loan::Host(_));
        }
        // On the CPU device the wait fails only for a kernel that has not begun, and that will touch no buffer when it does.
        if must_wait { calls.wait(last).and_then(|()| calls.outcome(last)) } else { Ok(()) }
    }
}

impl Drop for Borrower<'_, '_> {
    fn drop(&mut self) {
        // The caller is being given an earlier error.
        let _ = self.end_loans();
    }
}
