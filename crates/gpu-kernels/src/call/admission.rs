// SPDX-License-Identifier: Apache-2.0
//! How a block learns which call it is in, and whether it may go ahead.
//!
//! All accesses here are relaxed: the stream orders this kernel after those that wrote the words, and the host's commands
//! vouch for no other memory.

use super::owner::Owner;
use super::{faults, header, trace};
use crate::abi::{Area, CallCounter, CallNumber, Cause, Commands, Control, Fault, Launch, Scratch, Upstream};
use crate::arch::{Flag, Thread, ABORT_CHECK_PERIOD};
use core::sync::atomic::Ordering::Relaxed;

// These tag a call's number, to say how a block entered it.
pub(super) const ADMITTED: u16 = 0;
/// This call has failed, and other blocks may already have dealt with peers.
const REFUSED: u16 = 1;
/// An earlier call failed, so no block of this one will do anything.
pub(super) const AFTER_FAULT: u16 = 2;

/// A block that is entering a launch.
#[derive(Clone, Copy)]
pub(super) struct Entrant<'a> {
    pub(super) thread: Thread,
    pub(super) launch: &'a Launch,
    /// Whether it is a collective. Sends and receives have a counter of their own, and bear the next collective's number.
    pub(super) is_call: bool,
    /// Whether the grid's other blocks have left for good.
    pub(super) is_alone: bool,
}

/// What the block's first thread has read. The loads are issued early, so that the kernel can work while they travel.
#[derive(Clone, Copy, Default)]
pub(super) struct Readings {
    /// The launch's own counter, before this block's addition.
    pub(super) counter: CallCounter,
    /// That of the collectives, which for a collective is the same.
    calls: CallCounter,
    fault: u64,
    kernel_fault: u64,
    owner: u64,
}

impl Entrant<'_> {
    #[inline(always)]
    fn blocks(self) -> u32 {
        if self.is_alone {
            1
        } else {
            self.thread.blocks()
        }
    }

    #[inline(always)]
    fn increment(self) -> u32 {
        CallCounter::increment(self.thread.block(), self.blocks())
    }

    #[inline(always)]
    fn owner(self) -> Owner {
        Owner::new(self.launch, self.is_call)
    }

    #[inline(always)]
    fn counter(self) -> Flag {
        if self.is_call {
            self.launch.scratch().call_counter()
        } else {
            self.launch.scratch().message_counter()
        }
    }

    /// Counts the block as running.
    #[inline(always)]
    pub(super) fn enter(self) -> Readings {
        let scratch = self.launch.scratch();
        let counter = CallCounter(self.counter().fetch_add(CallCounter::entry(self.increment())));
        Readings {
            counter,
            fault: scratch.fault().load(Relaxed),
            owner: self.owner().enter(self.thread.block(), self.blocks()),
            kernel_fault: scratch.kernel_fault().load(Relaxed),
            calls: if self.is_call { counter } else { CallCounter(scratch.call_counter().load(Relaxed)) },
        }
    }

    /// Returns the call's number, tagged with how the block entered it. The usual case costs one test.
    ///
    /// # Safety
    /// The launch is sound.
    #[inline(always)]
    pub(super) unsafe fn admit(self, Readings { counter, calls, fault, kernel_fault, owner }: Readings) -> u64 {
        let (launch, call) = (self.launch, calls.last().next());
        // Each message has an upstream call of its own.
        let upstream = if self.is_call { launch.upstream } else { Upstream::default() };
        let is_shared =
            counter.overflows(self.increment()) | self.owner().is_foreign(owner) | (!self.is_call & calls.is_running());
        let is_unusual = (fault | kernel_fault | upstream.failed_ticket != 0)
            | counter.is_last_running()
            | is_shared
            | reads_commands(counter.last().next(), 0);
        if !(is_unusual | launch.tracing.is_on()) {
            return call.word(ADMITTED);
        }
        let scratch = launch.scratch();
        let Launch { control, rank, ranks, .. } = *launch;
        if launch.tracing.is_on() {
            trace::enter(self.thread, launch.trace_ring, call, launch.summary, (launch.kernel, ranks));
        }
        if !is_unusual {
            return call.word(ADMITTED);
        }
        let overlap = (counter.is_last_running(), is_shared);
        let lines = launch.layout.lines;
        call.word(examine(
            self.thread,
            scratch,
            control,
            (call, self.is_call),
            fault,
            overlap,
            upstream,
            lines,
            (rank, ranks),
        ))
    }

    /// Counts the block as gone. The last to leave also counts the `fused` later calls, which must not look done before.
    #[inline(always)]
    pub(super) fn leave(self, has_succeeded: bool, fused: u32) {
        self.owner().leave(has_succeeded);
        let increment = u64::from(self.increment());
        let left = CallCounter(self.counter().fetch_add(increment.wrapping_neg()).wrapping_sub(increment));
        // A launch that entered between the two additions has taken the number of a fused call.
        if fused != 0 && left.is_idle() && self.counter().fetch_add(CallNumber::new(fused.into()).word(0)) != left.0 {
            faults::latch(self.launch.scratch(), Fault::new(left.last().next(), Cause::Overlap, self.launch.rank));
        }
        if self.launch.is_through_host() && self.is_call && left.is_idle() {
            let counter = left.0.wrapping_add(CallNumber::new(fused.into()).word(0));
            // Relaxed: it is read once the rank is gone. A block that copied a fault made a fence before it left, which completed
            // that copy. The PTX memory model would ask for an acquire here too, but that would cost every call.
            self.launch.scratch().copy_of_state().call_counter().store(counter, Relaxed);
        }
    }
}

/// Whether the launch of that `number`, or one of so many `later` ones, reads the host's commands as it enters. That lets
/// an abort end a long queue of calls that never have to wait. Those that refresh lines are among them.
#[inline(always)]
pub(super) fn reads_commands(number: CallNumber, later: u32) -> bool {
    (number.get() as u32).wrapping_add(2 + later) % ABORT_CHECK_PERIOD < 2 + later
}

/// Decides on a block that found something unusual. Its arguments come in pairs, as anything larger would be passed in
/// local memory.
#[inline(never)]
#[allow(clippy::too_many_arguments)]
unsafe fn examine(
    thread: Thread,
    scratch: Scratch,
    control: Control,
    (call, is_call): (CallNumber, bool),
    fault: u64,
    (follows_running, is_shared): (bool, bool),
    upstream: Upstream,
    lines: Area,
    (rank, ranks): (u32, u32),
) -> u16 {
    let fault = match Fault::in_word(fault) {
        // After an overlap a block may have the wrong number, and its launch may have begun.
        Some(fault) if is_call && fault.call().is_before(call) && fault.cause() != Cause::Overlap => {
            return AFTER_FAULT
        }
        Some(fault) => fault,
        // The call that is still running is spoilt too.
        None if follows_running && is_call => {
            Fault::new(CallNumber::new(call.get().wrapping_sub(1)), Cause::Overlap, rank)
        }
        None if follows_running | is_shared => Fault::new(call, Cause::Overlap, rank),
        None if control.commands().load(Relaxed) & Commands::STOP != 0 => Fault::new(call, Cause::Withdrew, rank),
        None if scratch.kernel_fault().load(Relaxed) != 0 => Fault::new(call, Cause::Withdrew, rank),
        None if upstream.has_failed() => Fault::new(call, Cause::FailedInput, rank),
        None => {
            if is_call && thread.block() == 0 && header::refreshes(call, 0) {
                header::refresh_idle_lines(scratch, lines, call, ranks);
            }
            return ADMITTED;
        }
    };
    faults::latch(scratch, fault);
    REFUSED
}
