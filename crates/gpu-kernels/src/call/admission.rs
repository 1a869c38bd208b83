// SPDX-License-Identifier: Apache-2.0
//! How a block learns which call it is in, and whether it may go ahead.

use super::{faults, header};
use crate::abi::{Area, CallNumber, Cause, Commands, Control, Fault, Launch, Scratch, Upstream, MAX_BLOCKS};
use crate::arch::{Flag, Thread, ABORT_CHECK_PERIOD};
use core::sync::atomic::Ordering::Relaxed;

/// A reading of the scratch's `turns` word, which numbers calls and shows when two overlap.
///
/// Each block has a increment, and those of any grid add up to `MAX_BLOCKS`. From the top, the word
/// holds the calls that are fully entered (48 bits), the increment that has entered the next one (7)
/// and the increment that is running (9). So one atomic addition serves a grid of any size.
///
/// All accesses here are relaxed: the stream orders this kernel after those that wrote the words.
#[derive(Clone, Copy, Default)]
pub(super) struct Admission {
    counter: u64,
    fault: u64,
    /// Whether another launch's blocks have a part in the call.
    is_shared: bool,
}

impl Admission {
    pub(super) const ADMITTED: u16 = 0;
    /// This call has failed, and other blocks may already have dealt with peers.
    pub(super) const REFUSED: u16 = 1;
    /// An earlier call failed, so no block of this one will do anything.
    pub(super) const AFTER_FAULT: u16 = 2;

    /// That of a block among so many `blocks`.
    #[inline(always)]
    pub(super) fn increment(thread: Thread, blocks: u32) -> u32 {
        if thread.block() == 0 {
            MAX_BLOCKS + 1 - blocks
        } else {
            1
        }
    }

    #[inline(always)]
    pub(super) fn take(increment: u32, scratch: Scratch, counter: Flag) -> Admission {
        Admission {
            counter: counter.fetch_add((increment << 9 | increment).into()),
            fault: scratch.fault().load(Relaxed),
            is_shared: false,
        }
    }

    #[inline(always)]
    pub(super) fn shared_if(self, is_shared: bool) -> Admission {
        Admission { is_shared, ..self }
    }

    /// The last block to leave counts the calls that were `carried`. Until then they must not look done.
    #[inline(always)]
    pub(super) fn give_back(increment: u32, launch: &Launch, counter: Flag, carried: u32) {
        let left = counter.fetch_add(u64::from(increment).wrapping_neg()).wrapping_sub(increment.into());
        // A launch that entered between the two additions has taken the number of a carried call.
        if carried != 0 && left as u16 == 0 && counter.fetch_add(u64::from(carried) << 16) != left {
            faults::latch(launch.scratch, Fault::new(CallNumber::in_word(left).next(), Cause::Overlap, launch.rank));
        }
    }

    #[inline(always)]
    pub(super) fn is_running(counter: u64) -> bool {
        counter & 511 != 0
    }

    /// Whether a launch reads the host's commands as it enters.
    #[inline(always)]
    pub(super) fn checks_abort(launch: CallNumber) -> bool {
        (launch.get() as u32).wrapping_add(2) % ABORT_CHECK_PERIOD < 2
    }

    #[inline(always)]
    pub(super) fn follows_fault(self) -> bool {
        self.fault != 0
    }

    /// The number of the launch before this one.
    #[inline(always)]
    pub(super) fn last(self) -> CallNumber {
        CallNumber::in_word(self.counter)
    }

    #[inline(always)]
    pub(super) fn overlaps(self, increment: u32) -> bool {
        self.follows_running_call() | self.straddles_two_calls(increment) | self.is_shared
    }

    #[inline(always)]
    fn entered(self) -> u32 {
        self.counter as u32 >> 9 & 127
    }

    #[inline(always)]
    fn follows_running_call(self) -> bool {
        self.counter as u32 & 511 > self.entered()
    }

    #[inline(always)]
    fn straddles_two_calls(self, increment: u32) -> bool {
        self.entered() + increment > MAX_BLOCKS
    }

    /// Returns the call's number, tagged with how the block entered it.
    ///
    /// # Safety
    /// The launch is sound.
    #[inline(always)]
    pub(super) unsafe fn judge(self, thread: Thread, increment: u32, launch: &Launch, kernel_fault: u64) -> u64 {
        let call = self.last().next();
        let unusual = (self.fault | kernel_fault | launch.upstream.failed_ticket != 0)
            | self.overlaps(increment)
            | Admission::checks_abort(call);
        if !unusual {
            return call.word(Admission::ADMITTED);
        }
        let Launch { scratch, control, upstream, rank, ranks, .. } = *launch;
        let (words, entrant) = ((self.counter, self.fault), (increment, self.is_shared));
        call.word(Admission::judge_closely(
            words,
            thread,
            entrant,
            scratch,
            control,
            upstream,
            launch.layout.lines,
            (rank, ranks),
        ))
    }

    /// Its arguments come in pairs, as anything larger would be passed in local memory.
    #[inline(never)]
    #[allow(clippy::too_many_arguments)]
    unsafe fn judge_closely(
        (counter, fault): (u64, u64),
        thread: Thread,
        (increment, is_shared): (u32, bool),
        scratch: Scratch,
        control: Control,
        upstream: Upstream,
        lines: Area,
        (rank, ranks): (u32, u32),
    ) -> u16 {
        let turn = Admission { counter, fault, is_shared };
        let last = turn.last();
        let call = last.next();
        let fault = match Fault::in_word(fault) {
            // After an overlap a block's turn may be the wrong one, and its launch may have begun.
            Some(fault) if fault.call().is_before(call) && fault.cause() != Cause::Overlap => {
                return Admission::AFTER_FAULT
            }
            Some(fault) => fault,
            None if turn.follows_running_call() => Fault::new(last, Cause::Overlap, rank),
            None if turn.straddles_two_calls(increment) | is_shared => Fault::new(call, Cause::Overlap, rank),
            // This lets an abort end a long queue of calls that never have to wait.
            None if control.commands().load(Relaxed) & Commands::STOP != 0 => Fault::new(call, Cause::Withdrew, rank),
            None if scratch.kernel_fault().load(Relaxed) != 0 => Fault::new(call, Cause::Withdrew, rank),
            None if upstream.has_failed() => Fault::new(call, Cause::FailedInput, rank),
            None => {
                if thread.block() == 0 && header::restamps(call) {
                    header::restamp_idle_lines(scratch, lines, call, ranks);
                }
                return Admission::ADMITTED;
            }
        };
        faults::latch(scratch, fault);
        Admission::REFUSED
    }
}
