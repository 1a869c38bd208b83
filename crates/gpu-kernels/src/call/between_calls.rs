// SPDX-License-Identifier: Apache-2.0
//! Waiting for sends and receives. They are no collective, so they take no call number and have no
//! header: a fault among them bears the number of the rank's next collective.

use super::{faults, Block};
use crate::abi::{CallCounter, Cause, Fault, RemoteMismatch};
use crate::arch::{self, Strided, HOST_PERIOD};
use crate::sync::{is_due, Aborted};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

impl Block<'_> {
    /// Fails if messages that this call would share its queues with are still moving.
    #[inline(always)]
    pub(crate) fn refuse_running_messages(&self) -> Result<(), Aborted> {
        // Relaxed: the stream orders this kernel after those that wrote it.
        if self.thread.index() == 0 && CallCounter(self.launch.scratch().message_counter().load(Relaxed)).is_running() {
            return Err(self.fail(Cause::Overlap));
        }
        Ok(())
    }

    /// Fails, now and then, if a wait of `spins` spins for the ranks in `awaited` should end. `end_wait` follows the wait.
    #[inline(always)]
    pub(crate) fn keep_waiting(&self, spins: u32, awaited: impl FnOnce() -> u64) -> Result<(), Aborted> {
        if is_due(spins, HOST_PERIOD) {
            self.show_idle_polls(spins);
        }
        self.heed_faults(spins, awaited)
    }

    /// The part of `keep_waiting` that tells the host, if this is the first block, that so many `polls` have been in vain.
    #[inline(always)]
    pub(crate) fn show_idle_polls(&self, polls: u32) {
        if self.index() == 0 {
            // Release: a host that sees this looks at the connections, to tell a deadlock from a slow transfer.
            self.launch.control.idle_polls().store(polls.into(), Release);
        }
    }

    /// Whether any of the rank's threads has found a fault.
    #[inline(always)]
    pub(crate) fn has_latched_fault(&self) -> bool {
        // Relaxed: it only sends this thread on its way.
        self.launch.scratch().fault().load(Relaxed) != 0
    }

    /// The rest of `keep_waiting`.
    #[inline(always)]
    pub(crate) fn heed_faults(&self, spins: u32, awaited: impl FnOnce() -> u64) -> Result<(), Aborted> {
        let awaited = if spins & self.launch.tracing.spin_mask() == 0 { awaited() } else { 0 };
        if awaited != 0 && self.has_failed_awaiting(spins, awaited) {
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
        let failed = |peer| u64::from(self.launch.scratch().peer_fault(peer).load(Acquire) != 0) << peer;
        Strided::below(self.launch.ranks)
            .fold(self.launch.control.departed().load(Acquire), |all, peer| all | failed(peer))
    }

    /// Fails the call for want of one of the `departures`.
    #[inline(always)]
    pub(crate) fn fail_without(&self, peer: u32) -> Aborted {
        // Acquire: this rank's host will go on to read the peer's report.
        let theirs = Fault::in_word(self.launch.scratch().peer_fault(peer).load(Acquire));
        let fault = theirs.map_or(Fault::new(self.call, Cause::Withdrew, peer), |fault| fault.during(self.call));
        faults::latch(self.launch.scratch(), fault);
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
        if !self.launch.network.state.mismatch_claim().claim(1) {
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
