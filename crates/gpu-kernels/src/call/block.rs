// SPDX-License-Identifier: Apache-2.0
//! One block's part in one call: how it enters, waits and leaves.

use super::{admission::Admission, between_calls, failure, faults, fusion, lease, owner::Owner, trace_ring};
use crate::abi::{CallNumber, Cause, Fault, Header, Launch, MAX_RANKS};
use crate::arch::{self, Flag, Strided, Thread, SHARED_WORDS};
use crate::sync::{spin, Aborted};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

/// The shared word, after the tables, in which the first thread says how the block entered.
const ENTRY_WORD: u32 = 6 * MAX_RANKS;
/// The one in which it names a launch of sends and receives.
const MESSAGES_WORD: u32 = ENTRY_WORD + 1;
const _: () = assert!((MESSAGES_WORD as usize) < SHARED_WORDS);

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
    pub(super) carried: Cell<Option<(u32, u64)>>,
    /// A constant in each kernel.
    pub(super) can_trace: bool,
}

/// A block on its way into a call. Its first thread has asked for a turn, and until the answer comes
/// there is time to prepare.
pub(crate) struct Prologue<'a> {
    thread: Thread,
    launch: &'a Launch,
    turn: Admission,
    /// A reading of the scratch's `owner`.
    owner: u64,
    /// One of its `kernel_fault`.
    kernel_fault: u64,
    /// For sends and receives, one of its `turns`.
    calls: u64,
    is_call: bool,
    /// Whether the grid's other blocks have left for good.
    is_alone: bool,
}

impl<'a> Prologue<'a> {
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run); and `run` follows. Nothing may touch global
    /// memory before this.
    #[inline(always)]
    pub(crate) unsafe fn new(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        Prologue::at(thread, launch).request_admission()
    }

    /// For a grid's first block, after a call that was handed over to it.
    ///
    /// # Safety
    /// As for `new`.
    #[inline(always)]
    pub(crate) unsafe fn alone(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        if thread.index() == 0 {
            fusion::await_other_blocks(launch.scratch);
        }
        Prologue { is_alone: true, ..Prologue::at(thread, launch) }.request_admission()
    }

    /// For sends and receives, which exchange no header.
    ///
    /// # Safety
    /// As for `new`.
    #[inline(always)]
    pub(crate) unsafe fn between_calls(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        Prologue { is_call: false, ..Prologue::at(thread, launch) }.request_admission()
    }

    #[inline(always)]
    fn at(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        Prologue {
            thread,
            launch,
            turn: Admission::default(),
            owner: 0,
            kernel_fault: 0,
            calls: 0,
            is_call: true,
            is_alone: false,
        }
    }

    #[inline(always)]
    fn blocks(&self) -> u32 {
        if self.is_alone {
            1
        } else {
            self.thread.blocks()
        }
    }

    #[inline(always)]
    fn increment(&self) -> u32 {
        Admission::increment(self.thread, self.blocks())
    }

    #[inline(always)]
    fn owner(&self) -> Owner {
        Owner::new(self.launch, self.is_call)
    }

    #[inline(always)]
    fn call_counter(&self) -> Flag {
        if self.is_call {
            self.launch.scratch.call_counter()
        } else {
            self.launch.scratch.message_counter()
        }
    }

    #[inline(always)]
    fn request_admission(mut self) -> Prologue<'a> {
        arch::await_stream();
        if self.thread.index() == 0 {
            self.turn = Admission::take(self.increment(), self.launch.scratch, self.call_counter());
            self.owner = self.owner().enter(self.thread.block(), self.blocks());
            // Relaxed: the stream orders this kernel after those that wrote these.
            self.kernel_fault = self.launch.scratch.kernel_fault().load(Relaxed);
            self.calls = if self.is_call { 0 } else { self.launch.scratch.call_counter().load(Relaxed) };
        }
        self
    }

    /// Runs `schedule` as this block's part of the rank's next call. A call's schedule must post
    /// the header, and verify it before it succeeds.
    #[inline(always)]
    pub(crate) fn run(self, schedule: impl FnOnce(&Block) -> Result<(), Aborted>) {
        self.run_as::<false>(schedule);
    }

    /// The same for the general kernels, which alone pay for keeping a launch's trace ring.
    #[inline(always)]
    pub(crate) fn run_traced(self, schedule: impl FnOnce(&Block) -> Result<(), Aborted>) {
        self.run_as::<true>(schedule);
    }

    /// As an argument, `TRACED` would be folded too late, and the small kernels would spill.
    #[inline(always)]
    fn run_as<const TRACED: bool>(self, schedule: impl FnOnce(&Block) -> Result<(), Aborted>) {
        let Prologue { thread, launch, turn, kernel_fault, calls, is_call, .. } = self;
        // SAFETY: `new` was promised a sound launch, and the barrier separates the writes from the reads.
        let (entry, messages) = unsafe {
            let turn = || turn.shared_if(self.owner().is_foreign(self.owner));
            if thread.index() == 0 && is_call {
                thread.share(ENTRY_WORD, turn().judge(thread, self.increment(), launch, kernel_fault));
            } else if thread.index() == 0 {
                thread.share(ENTRY_WORD, between_calls::judge(self.increment(), launch, turn(), calls, kernel_fault));
                thread.share(MESSAGES_WORD, turn().last().word(2));
            }
            if TRACED && thread.index() == 0 && launch.trace_ring != 0 {
                trace_ring::enter(launch.trace_ring, thread, thread.shared(ENTRY_WORD), launch.summary);
            }
            thread.open_ballots();
            (thread.shared(ENTRY_WORD), if is_call { None } else { Some(thread.shared(MESSAGES_WORD)) })
        };
        let (call, mut carried) = (CallNumber::in_word(entry), None);
        let succeeded = entry as u16 == Admission::ADMITTED && {
            let block = Block {
                thread,
                launch,
                call,
                messages,
                progress: Cell::new(Progress::Entered),
                carried: Cell::new(None),
                can_trace: TRACED,
            };
            let outcome = schedule(&block);
            carried = block.carried.get();
            match block.progress.get() {
                Progress::Settled => true,
                Progress::Stopped => false,
                // A thread that gave up alone casts its vote here. It counts at whichever barrier
                // the others reach next, so the block always leaves together.
                _ => !thread.vote(outcome.is_err()),
            }
        };
        if thread.index() != 0 {
            return;
        }
        if TRACED && launch.trace_ring != 0 {
            trace_ring::leave(launch.trace_ring, thread, succeeded);
        }
        if !succeeded {
            // SAFETY: as above. Reading it again frees its registers meanwhile.
            let entry = unsafe { thread.shared(ENTRY_WORD) };
            let Launch { scratch, control, rank, ranks, .. } = *launch;
            // Only the general kernels use windows.
            if TRACED && is_call && entry as u16 == Admission::ADMITTED && launch.header.offers_windows() {
                lease::abandon(scratch, control, rank, ranks, thread.block());
            }
            if entry as u16 != Admission::AFTER_FAULT {
                let own = (launch.header_word(Header::COUNT), launch.header_word(Header::SIGNATURE));
                // Only a call lends its buffers to peers, and it is the host that takes windows back.
                let visited = if is_call && launch.header.offers_addresses() { thread.blocks() } else { 0 };
                failure::withdraw(scratch, control, rank, ranks, visited, own);
            }
            failure::end_call(scratch, control, launch.ticket, launch.holds_on_fault);
        } else if thread.block() == 0 {
            match messages {
                None => {
                    let (last, summary) =
                        carried.map_or((call, launch.summary), |(later, summary)| (call.after(later), summary));
                    launch.control.finish(last.word(1), summary);
                }
                Some(name) => {
                    launch.control.finish(call.word((name >> 16) as u16).wrapping_sub(1 << 16), launch.summary);
                    // Relaxed: it vouches for no other memory.
                    launch.control.waiting().store(0, Relaxed);
                }
            }
        }
        self.owner().leave(succeeded);
        Admission::give_back(self.increment(), launch, self.call_counter(), carried.map_or(0, |(later, _)| later));
    }
}

#[inline(always)]
pub(super) fn share_from_last(thread: Thread, count: u32) -> Strided {
    Strided::new(arch::pinned((thread.block_size() - 1 - thread.index()).into()) as u32, thread.block_size(), count)
}

impl Block<'_> {
    /// This block's place in the grid.
    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.thread.block()
    }

    /// This thread's share of `0..count`, dealt among the block.
    #[inline(always)]
    pub(crate) fn share_of(&self, count: u32) -> Strided {
        // Pinned, or all that follows from it is worked out ahead of every loop, and fills the registers.
        Strided::new(arch::pinned(self.thread.index().into()) as u32, self.thread.block_size(), count)
    }

    /// The same, dealt from the last thread down.
    #[inline(always)]
    pub(crate) fn share_from_last(&self, count: u32) -> Strided {
        share_from_last(self.thread, count)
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
    /// each with its `outcome`, or none does: a warp that waits had divided would run the rest once for each part.
    #[inline(always)]
    pub(crate) fn settle<T>(&self, outcome: Result<T, Aborted>) -> Result<T, Aborted> {
        arch::converge();
        let value = outcome?;
        self.sync()?;
        self.progress.set(Progress::Settled);
        Ok(value)
    }

    /// Polls `ready` until it holds or the call fails.
    #[inline(always)]
    pub(crate) fn spin(&self, mut ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        if !self.can_trace {
            return spin(ready, |spins| self.has_failed(spins));
        }
        let outcome = spin(|| ready() || self.note_miss(), |spins| self.has_failed(spins));
        self.note_awaited(0);
        outcome
    }

    /// The same for a whole warp, to which `ready` gives one answer. It gives up as one.
    #[inline(always)]
    pub(crate) fn spin_as_warp(&self, ready: impl FnMut() -> bool) -> Result<(), Aborted> {
        spin(ready, |spins| arch::count_in_warp(self.has_failed(spins)) > 0)
    }

    #[inline(always)]
    fn has_failed(&self, spins: u32) -> bool {
        let Launch { scratch, control, rank, ranks, .. } = *self.launch;
        match self.messages {
            None => faults::has_failed(scratch, control, self.call, rank, ranks, spins),
            Some(name) => faults::has_failed_awaiting(scratch, control, self.call, (rank, ranks), spins, (name, 0)),
        }
    }

    /// Fails the call.
    #[inline(always)]
    pub(crate) fn fail(&self, cause: Cause) -> Aborted {
        faults::latch(self.launch.scratch, Fault::new(self.call, cause, self.launch.rank));
        Aborted
    }
}
