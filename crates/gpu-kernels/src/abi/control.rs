// SPDX-License-Identifier: Apache-2.0
//! A rank's host-mapped memory, through which host and kernels talk without a driver call.
//! Each word is written from one side only.

use super::{CallNumber, Fault, Scratch, MAX_RANKS};
use crate::arch::{self, Address, Flag};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The bits of [`Control::commands`]. The host only ever adds them.
pub struct Commands;

impl Commands {
    /// Fail the running call.
    pub const STOP: u64 = 1;
    /// Let a held stream go on.
    pub const RELEASE: u64 = 2;
    /// Trap rather than hold any longer.
    pub const END_HOLD: u64 = 4;
    /// Trap rather than wait any longer for a peer to let go of this rank's buffers.
    pub const END_DRAIN: u64 = 8;
    /// Report a mismatch without the headers that are still missing.
    pub const END_HEADER_WAIT: u64 = 16;
}

/// What a rank knew when it failed.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// The fault.
    pub fault: Fault,
    /// The ranks whose header for that call had not come, one bit each.
    pub missing: u64,
}

/// How a remote rank differed from this one.
#[derive(Clone, Copy, Debug)]
pub struct RemoteMismatch {
    /// That rank.
    pub peer: u32,
    /// For a message, whether this rank was to receive it.
    pub receives: bool,
    /// The peer's count and signature; or this rank's label and the peer's.
    pub words: [u64; 2],
}

/// A handle to a control block. Ranks given to its methods are below `MAX_RANKS`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Control(Address);

impl Control {
    const SCRATCHES: u32 = 32;
    const HEADERS: u32 = Control::SCRATCHES + MAX_RANKS;
    const LABELS: u32 = Control::HEADERS + 2 * MAX_RANKS;
    /// The size of a control block.
    pub const BYTES: usize = (Control::LABELS + 4 * MAX_RANKS) as usize * 8;

    /// # Safety
    /// `address` must hold `BYTES` aligned zeroes, which the host and the device see at that
    /// address for as long as the handle is used.
    pub unsafe fn at(address: Address) -> Control {
        Control(address)
    }

    #[inline(always)]
    fn flag(self, index: u32) -> Flag {
        debug_assert!((index as usize) < Control::BYTES / 8);
        // SAFETY: the index is within the block.
        unsafe { Flag::at(self.0 + u64::from(index) * 8) }
    }

    /// From the host: [`Commands`].
    #[inline(always)]
    pub fn commands(self) -> Flag {
        self.flag(0)
    }

    /// From the host: the ranks that will start no more calls, one bit each.
    #[inline(always)]
    pub fn departed(self) -> Flag {
        self.flag(1)
    }

    /// From the host: the value of `waiting` whose deadline has passed, or that is known to be in vain.
    #[inline(always)]
    pub fn expired(self) -> Flag {
        self.flag(2)
    }

    /// From the host: those of the departed whose device has died, and will touch no memory again.
    #[inline(always)]
    pub fn dead(self) -> Flag {
        self.flag(3)
    }

    /// From kernels: what tells the latest launch that waited long from any other, or 0.
    #[inline(always)]
    pub fn waiting(self) -> Flag {
        self.flag(16)
    }

    /// From kernels: the number of that launch's call, as a word.
    #[inline(always)]
    pub(crate) fn waiting_call(self) -> Flag {
        self.flag(18)
    }

    /// From kernels: the ranks that the call in `waiting` had not heard from.
    #[inline(always)]
    pub fn waiting_for(self) -> Flag {
        self.flag(17)
    }

    /// From kernels: the latest call whose first block succeeded, with a tag that sends and receives change. Every call writes
    /// it, so it has a cache line that the host does not poll.
    #[inline(always)]
    pub fn finished(self) -> Flag {
        self.flag(8)
    }

    /// From kernels: that launch's [`summary`](super::Launch::summary).
    pub fn finished_summary(self) -> Flag {
        self.flag(9)
    }

    /// Sets both in one access. Relaxed: the host takes them as a sign of life, and reads nothing by them.
    #[inline(always)]
    pub(crate) fn finish(self, finished: u64, summary: u64) {
        // SAFETY: the two flags are adjacent, and aligned together.
        unsafe { arch::store_flag_pair(self.finished().address(), [finished, summary]) }
    }

    /// From kernels: how often in a row the first block of a launch of messages has found nothing to do.
    #[inline(always)]
    pub fn idle_polls(self) -> Flag {
        self.flag(28)
    }

    /// From kernels: set while a mismatch waits for the remaining ranks' headers, so as to show every side.
    #[inline(always)]
    pub fn collecting_headers(self) -> Flag {
        self.flag(29)
    }

    /// From kernels: the ticket of the first eager call that failed. All later ones fail too.
    #[inline(always)]
    pub fn failed_ticket(self) -> Flag {
        self.flag(19)
    }

    /// From kernels: set when a failed call holds its stream.
    #[inline(always)]
    pub fn holding(self) -> Flag {
        self.flag(20)
    }

    /// From kernels: one more than a remote rank that a send or a receive has waited long for, or 0.
    #[inline(always)]
    pub fn waiting_for_remote(self) -> Flag {
        self.flag(23)
    }

    /// From kernels: one more than a remote rank that a send or a receive found gone, or 0.
    #[inline(always)]
    pub fn remote_gone(self) -> Flag {
        self.flag(24)
    }

    /// Relaxed, like `mismatch`: it is part of the report, which follows.
    #[inline(always)]
    pub(crate) fn record_remote_mismatch(self, RemoteMismatch { peer, receives, words }: RemoteMismatch) {
        self.flag(25).store(u64::from(peer) << 2 | u64::from(receives) << 1 | 1, Relaxed);
        self.flag(26).store(words[0], Relaxed);
        self.flag(27).store(words[1], Relaxed);
    }

    /// The difference, if the reported mismatch was with a remote rank.
    pub fn remote_mismatch(self) -> Option<RemoteMismatch> {
        let [end, first, second] = [25, 26, 27].map(|index| self.flag(index).load(Relaxed));
        (end != 0).then_some(RemoteMismatch { peer: (end >> 2) as u32, receives: end & 2 != 0, words: [first, second] })
    }

    /// Records a rank's scratch, for failing kernels, which are out of reach of their parameters.
    pub fn set_scratch(self, rank: u32, address: Address) {
        // Relaxed: written before any launch.
        self.flag(Control::SCRATCHES + rank).store(address, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn scratch(self, rank: u32) -> Scratch {
        // SAFETY: the host recorded every rank's scratch. Relaxed: it did so before any launch.
        unsafe { Scratch::of_peer(self.flag(Control::SCRATCHES + rank).load(Relaxed)) }
    }

    /// From kernels, as part of the report: word 0 or 1 of the header that `rank` sent.
    #[inline(always)]
    pub fn header_word(self, rank: u32, word: u32) -> Flag {
        self.flag(Control::HEADERS + 2 * rank + word)
    }

    /// From kernels: this rank's and `peer`'s labels for a message, if they differed.
    #[inline(always)]
    pub fn labels(self, receives: bool, peer: u32) -> [Flag; 2] {
        let first = Control::LABELS + 4 * peer + 2 * u32::from(receives);
        [self.flag(first), self.flag(first + 1)]
    }

    #[inline(always)]
    pub(crate) fn publish(self, report: Report) {
        self.flag(22).store(report.missing, Relaxed);
        // Release: whoever sees the fault sees the rest of the report.
        self.flag(21).store(report.fault.word(), Release);
    }

    /// The report, once a kernel has failed.
    pub fn report(self) -> Option<Report> {
        // Acquire: pairs with `publish`.
        let fault = Fault::in_word(self.flag(21).load(Acquire))?;
        Some(Report { fault, missing: self.flag(22).load(Relaxed) })
    }

    /// The latest collective that is known to have begun: one that has waited long, or has finished.
    pub fn latest_begun(self) -> CallNumber {
        // Relaxed: the answer only words a message.
        let (waiting, finished) = (self.waiting().load(Relaxed), CallNumber::in_word(self.finished().load(Relaxed)));
        if waiting == finished.next().word(1) {
            finished.next()
        } else {
            finished
        }
    }

    /// The call that has waited long and not finished, and the ranks that it had not heard from.
    pub fn stall(self) -> Option<(CallNumber, u64)> {
        // Relaxed: the answer only words a message.
        let [waiting, finished, missing] =
            [self.waiting(), self.finished(), self.waiting_for()].map(|flag| flag.load(Relaxed));
        let call = CallNumber::in_word(self.waiting_call().load(Relaxed));
        (waiting != 0 && CallNumber::in_word(finished).is_before(call)).then_some((call, missing))
    }
}
