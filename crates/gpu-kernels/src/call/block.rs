// SPDX-License-Identifier: Apache-2.0
//! One block's part in one call: its waits, its barriers, and its check of the headers.

use super::header::{self, HeaderWord};
use super::{admission, faults, trace};
use crate::abi::{CallNumber, Cause, Commands, Fault, Header, Launch, Signature};
use crate::arch::{self, Strided, Thread};
use crate::sync::{spin_with_mask, Aborted, Line, SharedTable, Waiter};
use core::cell::Cell;
use core::sync::atomic::Ordering::{self, Acquire, Relaxed};

/// How much a thread knows about its call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Entered,
    /// Its own share of the headers matched, so the next barrier settles that all did.
    Checked,
    /// All headers matched.
    Verified,
    /// The call has succeeded, and every thread of the block knows.
    Settled,
    /// The call failed, and every thread of the block knows.
    Stopped,
}

/// A thread's handle on the call that its block is running.
pub(crate) struct Block<'a> {
    pub(crate) thread: Thread,
    pub(crate) launch: &'a Launch,
    pub(crate) call: CallNumber,
    /// For sends and receives, what tells their launch from any other.
    pub(super) messages: Option<u64>,
    pub(super) progress: Cell<Progress>,
    /// How many later calls this one has carried out, and the summary of the last.
    pub(super) fused: Cell<Option<(u32, u64)>>,
}

impl<'a> Block<'a> {
    #[inline(always)]
    pub(super) fn new(thread: Thread, launch: &'a Launch, call: CallNumber, messages: Option<u64>) -> Block<'a> {
        Block { thread, launch, call, messages, progress: Cell::new(Progress::Entered), fused: Cell::new(None) }
    }

    /// This block's place in the grid.
    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.thread.pinned_block()
    }

    /// This thread's share of `0..count`, divided among the block.
    #[inline(always)]
    pub(crate) fn share_of(&self, count: u32) -> Strided {
        Strided::new(self.thread.pinned_index(), self.thread.block_size(), count)
    }

    /// The same, counted from the last thread down.
    #[inline(always)]
    pub(crate) fn share_from_last(&self, count: u32) -> Strided {
        header::share_from_last(self.thread, count)
    }

    /// A barrier for the block's threads. It fails for all of them if any has given up.
    #[inline(always)]
    pub(crate) fn sync(&self) -> Result<(), Aborted> {
        if self.thread.vote(false) {
            self.progress.set(Progress::Stopped);
            return Err(Aborted);
        }
        if self.progress.get() == Progress::Checked {
            self.progress.set(Progress::Verified);
        }
        Ok(())
    }

    /// The block's last barrier, after which nothing may fail. It spares `run` a vote. A warp's threads all come here,
    /// each with its `outcome`, or none does: a warp that had divided in a wait would run the rest once for each part.
    #[inline(always)]
    pub(crate) fn settle<T>(&self, outcome: Result<T, Aborted>) -> Result<T, Aborted> {
        arch::converge();
        let value = outcome?;
        self.sync()?;
        self.progress.set(Progress::Settled);
        Ok(value)
    }

    /// Whether a schedule, or a part of one, with this thread's `outcome` has succeeded. All threads get the same answer.
    #[inline(always)]
    pub(super) fn conclude(&self, outcome: Result<(), Aborted>) -> bool {
        match self.progress.get() {
            Progress::Settled => true,
            Progress::Stopped => false,
            // A thread that gave up alone casts its vote here. It counts at whichever barrier
            // the others reach next, so the block always leaves together.
            _ => !self.thread.vote(outcome.is_err()),
        }
    }

    /// Runs a rare `part` of a schedule as a function of its own, and then a barrier. A short kernel's time goes mostly on
    /// fetching instructions, so its usual path must not have to jump over many.
    ///
    /// # Safety
    /// The whole block calls this, at most once, in a kernel that has not stashed its launch. `part` does not settle the call.
    #[inline(always)]
    pub(crate) unsafe fn out_of_line(&self, part: impl FnOnce(&Block) -> Result<(), Aborted>) -> Result<(), Aborted> {
        #[cold]
        #[inline(never)]
        fn run(
            (thread, launch): (Thread, &Launch),
            call: CallNumber,
            messages: Option<u64>,
            part: impl FnOnce(&Block) -> Result<(), Aborted>,
        ) -> bool {
            let block = Block::new(thread, launch, call, messages);
            block.conclude(part(&block))
        }

        if run((self.thread, self.thread.stash(self.launch)), self.call, self.messages, part) {
            return Ok(());
        }
        self.progress.set(Progress::Stopped);
        Err(Aborted)
    }

    /// Polls `ready` until it holds or the call fails.
    #[inline(always)]
    pub(crate) fn spin(&self, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        self.spin_until(ready, |spins| self.has_failed(spins))
    }

    /// The same for a whole warp, to which `ready` gives one answer. It gives up as one.
    #[inline(always)]
    pub(crate) fn spin_as_warp(&self, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        self.spin_until(ready, |spins| arch::count_in_warp(self.has_failed(spins)) > 0)
    }

    /// The same for a wait that headers say nothing about. `awaited` has a bit for each rank that it is for.
    #[inline(always)]
    pub(super) fn spin_awaiting(&self, awaited: u64, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        // A closure that held the block would cost the kernel a copy of its parameters.
        let scratch = self.launch.scratch();
        let Launch { control, rank, ranks, tracing, .. } = *self.launch;
        let (thread, call) = (self.thread, self.call);
        let wait = (call.word(1), awaited);
        self.spin_until(ready, |spins| {
            faults::has_failed_awaiting(thread, scratch, control, call, (rank, ranks), (spins, tracing), wait)
        })
    }

    #[inline(always)]
    fn spin_until(&self, ready: impl FnMut() -> bool, give_up: impl FnMut(u32) -> bool) -> Result<(), Aborted> {
        let outcome = spin_with_mask(self.launch.tracing.spin_mask(), ready, give_up);
        self.end_wait();
        outcome
    }

    /// Follows each poll in vain of a wait that is too short to look for faults. The block's last warp calls this, each
    /// thread with a bit for each rank that it has `awaited`.
    #[inline(always)]
    pub(crate) fn time_wait(&self, spins: u32, awaited: u32) {
        if self.launch.tracing.is_on() {
            trace::note_short_wait(self.thread, self.launch.ranks, spins, awaited);
        }
    }

    /// Follows a wait. The timeline ends one at its last poll in vain, which is too early if the thread then slept.
    #[inline(always)]
    pub(crate) fn end_wait(&self) {
        if arch::PAUSE_YIELDS && self.launch.tracing.is_on() {
            trace::end_wait(self.thread, self.launch.ranks);
        }
    }

    #[inline(always)]
    fn has_failed(&self, spins: u32) -> bool {
        let scratch = self.launch.scratch();
        let Launch { control, rank, ranks, tracing, .. } = *self.launch;
        match self.messages {
            None => faults::has_failed(self.thread, scratch, control, self.call, (rank, ranks), (spins, tracing)),
            Some(_) => self.has_failed_awaiting(spins, 0),
        }
    }

    #[inline(always)]
    pub(super) fn has_failed_awaiting(&self, spins: u32, awaited: u64) -> bool {
        let scratch = self.launch.scratch();
        let Launch { control, rank, ranks, tracing, .. } = *self.launch;
        let wait = (self.messages.unwrap_or(self.call.word(1)), awaited);
        faults::has_failed_awaiting(self.thread, scratch, control, self.call, (rank, ranks), (spins, tracing), wait)
    }

    /// Fails the call.
    #[inline(always)]
    pub(crate) fn fail(&self, cause: Cause) -> Aborted {
        faults::latch(self.launch.scratch(), Fault::new(self.call, cause, self.launch.rank));
        Aborted
    }

    /// Waits for `line` to bear `stamp`, and returns its data.
    #[inline(always)]
    pub(crate) fn receive(&self, line: Line, stamp: u32, order: Ordering) -> Result<u64, Aborted> {
        let mut data = 0;
        self.spin(|| {
            let value = line.look(order);
            data = value.data();
            value.has(stamp)
        })?;
        Ok(data)
    }

    /// Waits for up to `N` lines at once. The result has `otherwise` for those that are not wanted.
    #[inline(always)]
    pub(crate) fn receive_all<const N: usize>(
        &self,
        stamp: u32,
        otherwise: impl Fn(usize) -> u64,
        wanted: impl Fn(usize) -> bool,
        line: impl Fn(usize) -> Line,
    ) -> Result<[u64; N], Aborted> {
        let mut words = [0; N];
        self.spin(|| Line::poll_all(stamp, &otherwise, &wanted, &line, &mut words))?;
        Ok(words)
    }

    /// The words of the headers that this thread sends and checks.
    #[inline(always)]
    pub(super) fn header_word_indices(&self) -> Strided {
        header::word_indices(self.thread, self.launch.ranks)
    }

    /// Sends this rank's header to every rank, itself included.
    #[inline(always)]
    pub(crate) fn post_header(&self) {
        if self.index() == 0 {
            for index in self.header_word_indices() {
                HeaderWord::new(self.launch, index).post_if(true, self.call);
            }
        }
    }

    /// Waits for a peer's word, and returns it unless it differs where it may not.
    #[inline(always)]
    pub(super) fn check_header_word(&self, word: HeaderWord, call: CallNumber) -> Result<u64, Aborted> {
        // Acquire: pairs with the fence of a peer that offers its buffers, or has refreshed its lines.
        let theirs = self.receive(HeaderWord::line(word.from, call), call.stamp(), Acquire)?;
        let (scratch, ranks) = (self.launch.scratch(), self.launch.ranks);
        let is_harmless = || header::differs_as_bytes(scratch, call, ranks, word.from, (word.own, theirs));
        match word.difference {
            Some(cause) if theirs != word.own && !(cause == Cause::Mismatch && is_harmless()) => Err(self.fail(cause)),
            _ => Ok(theirs),
        }
    }

    /// The signature word of a verified call: this rank's, or if that is untyped, that of any local rank which gave a type.
    #[inline(always)]
    pub(crate) fn typed_signature(&self) -> u64 {
        let own = self.launch.header_word(Header::SIGNATURE);
        let word_of = |rank| header::look_for(self.launch.scratch(), self.call, rank, Header::SIGNATURE).data();
        let ranks = Strided::below(if Signature::is_untyped(own) { self.launch.ranks } else { 0 });
        ranks.fold(own, |found, rank| if Signature::is_untyped(found) { word_of(rank) } else { found })
    }

    /// Waits for this thread's share of the headers and compares them, unless it has done so.
    /// The call is verified at the block's next barrier.
    #[inline(always)]
    pub(crate) fn check_headers(&self) -> Result<(), Aborted> {
        if self.progress.get() != Progress::Entered {
            return Ok(());
        }
        self.progress.set(Progress::Checked);
        // Pinned, or a schedule that checks within its loop holds the lines' offsets in registers throughout.
        let call = self.call.pinned();
        for index in self.header_word_indices() {
            let (peer, word) = (index / Header::WORDS, index % Header::WORDS);
            let theirs = self.check_header_word(HeaderWord::new(self.launch, index), call)?;
            if word >= Header::INPUT {
                let table = if word == Header::OUTPUT { SharedTable::Outputs } else { SharedTable::Inputs };
                // SAFETY: each entry has one writer, and is read after the block's next barrier.
                unsafe { table.set(self.thread, peer, theirs) };
            }
            // A peer whose signature has matched has sent a factor too.
            if word == Header::SIGNATURE && self.has_scalars() && peer != self.launch.rank {
                // SAFETY: as above; and the scratch keeps this place for a line. Relaxed: that carries its own data.
                unsafe {
                    let line = Line::at(self.launch.scratch().scalar_line(call, peer));
                    SharedTable::Scalars.set(self.thread, peer, self.receive(line, call.stamp(), Relaxed)?);
                }
            }
        }
        Ok(())
    }

    /// Returns once all ranks are known to have made this call. From then on the block may write
    /// to the output.
    #[inline(always)]
    pub(crate) fn verify(&self) -> Result<(), Aborted> {
        if self.progress.get() != Progress::Verified {
            self.check_headers()?;
            self.sync()?;
        }
        Ok(())
    }

    /// Whether each rank has a factor, which travels beside its header.
    #[inline(always)]
    pub(crate) fn has_scalars(&self) -> bool {
        self.launch.signature.has_scalars()
    }

    /// Sends this rank's factor, if the call has one. This block can use it after its next barrier.
    ///
    /// # Safety
    /// A factor on the device is mapped, and aligned for the call's type.
    #[inline(always)]
    pub(crate) unsafe fn post_scalar(&self) {
        let launch = self.launch;
        for peer in self.share_of(if self.has_scalars() { launch.ranks } else { 0 }) {
            let bits = launch.scalar.bits(launch.signature.data_type.bytes());
            if peer == launch.rank {
                SharedTable::Scalars.set(self.thread, peer, bits);
            } else if self.index() == 0 {
                Line::at(launch.scratch_of(peer).scalar_line(self.call, launch.rank)).put(bits, self.call.stamp());
            }
        }
    }

    /// For a call that may carry out so many `later` ones: reads the host's commands if one of those would have.
    #[inline(always)]
    pub(crate) fn check_abort_for(&self, later: u32) -> Result<(), Aborted> {
        let reads = admission::reads_commands(self.call, later) && self.index() + self.thread.index() == 0;
        // Relaxed: the commands vouch for no other memory.
        if reads && self.launch.control.commands().load(Relaxed) & Commands::STOP != 0 {
            return Err(self.fail(Cause::Withdrew));
        }
        Ok(())
    }

    /// Whether all ranks offered to fuse the same calls, and none of those must refresh lines. All get the same answer.
    ///
    /// # Safety
    /// The call is verified.
    #[inline(always)]
    pub(crate) unsafe fn can_fuse(&self, later: u32) -> bool {
        let is_alike = |rank| {
            (SharedTable::Inputs.get(self.thread, rank) == self.launch.header_word(Header::INPUT))
                & (SharedTable::Outputs.get(self.thread, rank) == self.launch.header_word(Header::OUTPUT))
        };
        Strided::below(self.launch.ranks).all(is_alike) && !header::refreshes(self.call, later)
    }

    /// Has the rank count `later` more calls as done, once all its blocks have left. The call is settled.
    #[inline(always)]
    pub(crate) fn count_fused(&self, later: u32, last_summary: u64) {
        self.fused.set(Some((later, last_summary)));
    }
}

impl Waiter for Block<'_> {
    #[inline(always)]
    fn thread(&self) -> Thread {
        self.thread
    }

    #[inline(always)]
    fn sync(&self) -> Result<(), Aborted> {
        Block::sync(self)
    }

    #[inline(always)]
    fn spin(&self, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        Block::spin(self, ready)
    }
}
