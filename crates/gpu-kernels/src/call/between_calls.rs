// SPDX-License-Identifier: Apache-2.0
//! Waiting for sends and receives. They are no collective, so they take no call number and have no
//! header: a fault among them bears the number of the rank's next collective.

use super::admission::Admission;
use super::faults;
use super::Block;
use crate::abi::{CallNumber, Cause, Commands, Control, Fault, Launch, RemoteMismatch, Scratch};
use crate::arch::{self, Strided, Thread, FAULT_PERIOD, HOST_PERIOD};
use crate::sync::{is_due, Aborted, SharedTable};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Returns the next call's number, tagged with how the block entered. `turns` is a reading of the calls' word.
#[inline(always)]
pub(super) fn judge(increment: u32, launch: &Launch, turn: Admission, counter: u64, kernel_fault: u64) -> u64 {
    let (overlaps, checks_abort) =
        (turn.overlaps(increment) | Admission::is_running(counter), Admission::checks_abort(turn.last().next()));
    let call = CallNumber::in_word(counter).next();
    if !(overlaps | checks_abort | turn.follows_fault() | (kernel_fault != 0)) {
        return call.word(Admission::ADMITTED);
    }
    call.word(judge_closely(launch.scratch, launch.control, launch.rank, call, overlaps))
}

#[inline(never)]
fn judge_closely(scratch: Scratch, control: Control, rank: u32, call: CallNumber, overlaps: bool) -> u16 {
    // Relaxed: the stream orders this kernel after those that wrote these, and the commands vouch for nothing.
    if overlaps {
        faults::latch(scratch, Fault::new(call, Cause::Overlap, rank));
    } else if scratch.fault().load(Relaxed) == 0
        && (scratch.kernel_fault().load(Relaxed) != 0 || control.commands().load(Relaxed) & Commands::STOP != 0)
    {
        faults::latch(scratch, Fault::new(call, Cause::Withdrew, rank));
    }
    if scratch.fault().load(Relaxed) == 0 {
        Admission::ADMITTED
    } else {
        Admission::REFUSED
    }
}

impl Block<'_> {
    /// Looks for running messages while the block waits for its turn, as they look for a running call.
    ///
    /// # Safety
    /// The block has asked for its turn, and its call has no factors.
    #[inline(always)]
    pub(crate) unsafe fn note_running_messages(thread: Thread, launch: &Launch) {
        if thread.index() == 0 {
            // Relaxed: as in `judge`.
            SharedTable::Scalars.set(thread, 0, launch.scratch.message_counter().load(Relaxed));
        }
    }

    /// Fails if messages that this call would share its queues with are still moving.
    #[inline(always)]
    pub(crate) fn refuse_running_messages(&self) -> Result<(), Aborted> {
        // Relaxed: as in `judge`.
        if self.thread.index() == 0 && Admission::is_running(self.launch.scratch.message_counter().load(Relaxed)) {
            return Err(self.fail(Cause::Overlap));
        }
        Ok(())
    }

    /// The same for every thread, by what `note_running_messages` read before the block entered.
    ///
    /// # Safety
    /// The kernel called that.
    #[inline(always)]
    pub(crate) unsafe fn refuse_noted_messages(&self) -> Result<(), Aborted> {
        if Admission::is_running(SharedTable::Scalars.get(self.thread, 0)) {
            return Err(self.fail(Cause::Overlap));
        }
        Ok(())
    }

    /// Fails, now and then, if a wait of `spins` spins for the ranks in `awaited` should end.
    #[inline(always)]
    pub(crate) fn keep_waiting(&self, spins: u32, awaited: impl FnOnce() -> u64) -> Result<(), Aborted> {
        let Launch { scratch, control, rank, ranks, .. } = *self.launch;
        let awaited = if is_due(spins, FAULT_PERIOD) || self.is_traced() { awaited() } else { 0 };
        self.note_awaited(awaited);
        if is_due(spins, HOST_PERIOD) && self.index() == 0 {
            // Release: a host that sees this looks at the connections, to tell a deadlock from a slow transfer.
            control.idle_polls().store(spins.into(), Release);
        }
        let wait = (self.messages.unwrap_or(self.call.word(1)), awaited);
        if awaited != 0 && faults::has_failed_awaiting(scratch, control, self.call, (rank, ranks), spins, wait) {
            return Err(Aborted);
        }
        Ok(())
    }

    /// Now and then, the ranks that have failed or will start no more calls. One that is still
    /// awaited after this was read will never answer.
    #[inline(always)]
    pub(crate) fn departures(&self, spins: u32) -> u64 {
        if !is_due(spins, HOST_PERIOD) {
            return 0;
        }
        // Acquire, for both: all that such a rank finished is in view from here on.
        let failed = |peer| u64::from(self.launch.scratch.peer_fault(peer).load(Acquire) != 0) << peer;
        Strided::below(self.launch.ranks)
            .fold(self.launch.control.departed().load(Acquire), |all, peer| all | failed(peer))
    }

    /// Fails the call for want of one of the `departures`.
    #[inline(always)]
    pub(crate) fn fail_without(&self, peer: u32) -> Aborted {
        // Acquire: this rank's host will go on to read the peer's report.
        let notice = Fault::in_word(self.launch.scratch.peer_fault(peer).load(Acquire));
        let fault = notice.map_or(Fault::new(self.call, Cause::Withdrew, peer), |fault| fault.during(self.call));
        faults::latch(self.launch.scratch, fault);
        Aborted
    }

    /// Fails the call, as the two ends of a message differ.
    #[inline(always)]
    pub(crate) fn fail_labels(&self, receives: bool, peer: u32, own: u64, theirs: u64) -> Aborted {
        let [own_label, their_label] = self.launch.control.labels(receives, peer);
        own_label.store(own, Relaxed);
        their_label.store(theirs, Relaxed);
        // Release: another block may be the one that reports the fault.
        arch::fence(Release);
        self.fail(Cause::MessageMismatch)
    }

    /// Fails the call, as a remote rank differs from this one. Only the first such difference is kept.
    #[inline(always)]
    pub(crate) fn fail_remote_mismatch(&self, cause: Cause, mismatch: RemoteMismatch) -> Aborted {
        if !self.launch.network.ledger.mismatch_claim().claim(1) {
            // The fault must not be reported until the thread that came first has written its record.
            let _ = self.spin(|| false);
            return Aborted;
        }
        self.launch.control.record_remote_mismatch(mismatch);
        // Release: as in `fail_labels`.
        arch::fence(Release);
        self.fail(cause)
    }

    /// Fails the call for want of a remote rank that has gone.
    #[inline(always)]
    pub(crate) fn fail_without_remote(&self, peer: u32) -> Aborted {
        self.launch.control.remote_gone().store(u64::from(peer) + 1, Relaxed);
        // Release: as in `fail_labels`.
        arch::fence(Release);
        self.fail(Cause::RemoteGone)
    }
}
