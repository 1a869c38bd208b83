// SPDX-License-Identifier: Apache-2.0
//! How a block learns which call it is in, and whether it may go ahead.

use super::{header, spin};
use crate::abi::{Area, CallNumber, Cause, Control, Fault, Inbox, Launch, Orders, Upstream, MAX_BLOCKS};
use crate::arch::{Flag, Thread, CHORES_PERIOD};
use core::sync::atomic::Ordering::Relaxed;

/// A reading of the inbox's `turns` word, which numbers calls and shows when two overlap.
///
/// Each block has a weight, and those of any grid add up to `MAX_BLOCKS`. From the top, the word
/// holds the calls that are fully entered (48 bits), the weight that has entered the next one (7)
/// and the weight that is running (9). So one atomic addition serves a grid of any size.
///
/// All accesses here are relaxed: the stream orders this kernel after those that wrote the words.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn {
    turns: u64,
    fault: u64,
    /// Whether another launch's blocks have a part in the call.
    is_shared: bool,
}

impl Turn {
    pub(super) const ADMITTED: u16 = 0;
    /// This call has failed, and other blocks may already have dealt with peers.
    pub(super) const REFUSED: u16 = 1;
    /// An earlier call failed, so no block of this one will do anything.
    pub(super) const AFTER_FAULT: u16 = 2;

    /// That of a block among so many `blocks`.
    #[inline(always)]
    pub(super) fn weight(thread: Thread, blocks: u32) -> u32 {
        if thread.block() == 0 {
            MAX_BLOCKS + 1 - blocks
        } else {
            1
        }
    }

    #[inline(always)]
    pub(super) fn take(weight: u32, inbox: Inbox, turns: Flag) -> Turn {
        Turn {
            turns: turns.fetch_add((weight << 9 | weight).into()),
            fault: inbox.fault().load(Relaxed),
            is_shared: false,
        }
    }

    #[inline(always)]
    pub(super) fn shared_if(self, is_shared: bool) -> Turn {
        Turn { is_shared, ..self }
    }

    /// The last block to leave counts the calls that were `carried`. Until then they must not look done.
    #[inline(always)]
    pub(super) fn give_back(weight: u32, launch: &Launch, turns: Flag, carried: u32) {
        let left = turns.fetch_add(u64::from(weight).wrapping_neg()).wrapping_sub(weight.into());
        // A launch that entered between the two additions has taken the number of a carried call.
        if carried != 0 && left as u16 == 0 && turns.fetch_add(u64::from(carried) << 16) != left {
            spin::latch(launch.inbox, Fault::new(CallNumber::in_word(left).next(), Cause::Overlap, launch.rank));
        }
    }

    #[inline(always)]
    pub(super) fn is_running(turns: u64) -> bool {
        turns & 511 != 0
    }

    /// Whether a launch reads the host's orders as it enters.
    #[inline(always)]
    pub(super) fn has_chores(launch: CallNumber) -> bool {
        (launch.get() as u32).wrapping_add(2) % CHORES_PERIOD < 2
    }

    #[inline(always)]
    pub(super) fn follows_fault(self) -> bool {
        self.fault != 0
    }

    /// The number of the launch before this one.
    #[inline(always)]
    pub(super) fn last(self) -> CallNumber {
        CallNumber::in_word(self.turns)
    }

    #[inline(always)]
    pub(super) fn overlaps(self, weight: u32) -> bool {
        self.follows_running_call() | self.straddles_two_calls(weight) | self.is_shared
    }

    #[inline(always)]
    fn entered(self) -> u32 {
        self.turns as u32 >> 9 & 127
    }

    #[inline(always)]
    fn follows_running_call(self) -> bool {
        self.turns as u32 & 511 > self.entered()
    }

    #[inline(always)]
    fn straddles_two_calls(self, weight: u32) -> bool {
        self.entered() + weight > MAX_BLOCKS
    }

    /// Returns the call's number, tagged with how the block entered it.
    ///
    /// # Safety
    /// The launch is sound.
    #[inline(always)]
    pub(super) unsafe fn judge(self, thread: Thread, weight: u32, launch: &Launch, kernel_fault: u64) -> u64 {
        let call = self.last().next();
        let unusual = (self.fault | kernel_fault | launch.upstream.failed_ticket != 0)
            | self.overlaps(weight)
            | Turn::has_chores(call);
        if !unusual {
            return call.word(Turn::ADMITTED);
        }
        let Launch { inbox, control, upstream, rank, ranks, .. } = *launch;
        let (words, entrant) = ((self.turns, self.fault), (weight, self.is_shared));
        call.word(Turn::judge_closely(
            words,
            thread,
            entrant,
            inbox,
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
        (turns, fault): (u64, u64),
        thread: Thread,
        (weight, is_shared): (u32, bool),
        inbox: Inbox,
        control: Control,
        upstream: Upstream,
        lines: Area,
        (rank, ranks): (u32, u32),
    ) -> u16 {
        let turn = Turn { turns, fault, is_shared };
        let last = turn.last();
        let call = last.next();
        let fault = match Fault::in_word(fault) {
            // After an overlap a block's turn may be the wrong one, and its launch may have begun.
            Some(fault) if fault.call().is_before(call) && fault.cause() != Cause::Overlap => return Turn::AFTER_FAULT,
            Some(fault) => fault,
            None if turn.follows_running_call() => Fault::new(last, Cause::Overlap, rank),
            None if turn.straddles_two_calls(weight) | is_shared => Fault::new(call, Cause::Overlap, rank),
            // This lets an abort end a long queue of calls that never have to wait.
            None if control.orders().load(Relaxed) & Orders::STOP != 0 => Fault::new(call, Cause::Withdrew, rank),
            None if inbox.kernel_fault().load(Relaxed) != 0 => Fault::new(call, Cause::Withdrew, rank),
            None if upstream.has_failed() => Fault::new(call, Cause::FailedInput, rank),
            None => {
                if thread.block() == 0 && header::restamps(call) {
                    header::restamp_idle_lines(inbox, lines, call, ranks);
                }
                return Turn::ADMITTED;
            }
        };
        spin::latch(inbox, fault);
        Turn::REFUSED
    }
}
