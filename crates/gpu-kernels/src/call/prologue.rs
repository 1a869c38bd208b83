// SPDX-License-Identifier: Apache-2.0
//! What every kernel does before and after its schedule.

use super::admission::{Entrant, Readings, ADMITTED};
use super::block::Block;
use super::{failure, trace};
use crate::abi::{CallCounter, CallNumber, Header, Launch};
use crate::arch::{self, Thread};
use crate::sync::{spin, Aborted, SharedWord};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// A block on its way into a call. Its first thread has asked for the call's number, and until the answer comes there is
/// time to prepare.
pub(crate) struct Prologue<'a> {
    entrant: Entrant<'a>,
    readings: Readings,
}

impl<'a> Prologue<'a> {
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run); and `run` follows. Nothing may touch global
    /// memory before this.
    #[inline(always)]
    pub(crate) unsafe fn new(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        Prologue::enter(Entrant { thread, launch, is_call: true, is_alone: false })
    }

    /// For sends and receives, which exchange no header.
    ///
    /// # Safety
    /// As for `new`.
    #[inline(always)]
    pub(crate) unsafe fn between_calls(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        Prologue::enter(Entrant { thread, launch, is_call: false, is_alone: false })
    }

    /// For a grid's first block, which goes on to another call once the others have left. Those must have made a release
    /// fence in their first thread.
    ///
    /// # Safety
    /// As for `new`.
    #[inline(always)]
    pub(crate) unsafe fn alone(thread: Thread, launch: &'a Launch) -> Prologue<'a> {
        let scratch = launch.scratch();
        if thread.index() == 0 {
            // Acquire: pairs with that fence. Relaxed: entering reads the owner and the fault again.
            let have_left = || {
                let counter = scratch.call_counter().load(Acquire);
                // The last to leave copies the counter, and a copy that came late would undo those of the later calls.
                let is_copied =
                    !launch.is_through_host() || scratch.copy_of_state().call_counter().load(Relaxed) == counter;
                CallCounter(counter).is_idle() & (scratch.owner(true).load(Relaxed) == 0) & is_copied
            };
            let _ = spin(have_left, |_| scratch.fault().load(Relaxed) != 0);
        }
        Prologue::enter(Entrant { thread, launch, is_call: true, is_alone: true })
    }

    #[inline(always)]
    fn enter(entrant: Entrant<'a>) -> Prologue<'a> {
        arch::await_stream();
        let readings = if entrant.thread.index() == 0 { entrant.enter() } else { Readings::default() };
        Prologue { entrant, readings }
    }

    /// Runs `schedule` as this block's part of the launch. A collective's schedule must post the header, and verify it
    /// before it succeeds.
    #[inline(always)]
    pub(crate) fn run(self, schedule: impl FnOnce(&Block) -> Result<(), Aborted>) {
        let Entrant { thread, launch, is_call, .. } = self.entrant;
        // SAFETY: `new` was promised a sound launch, and the barrier separates the writes from the reads.
        let (admission, messages) = unsafe {
            if thread.index() == 0 {
                SharedWord::Admission.set(thread, self.entrant.admit(self.readings));
                if !is_call {
                    SharedWord::MessageLaunch.set(thread, self.readings.counter.last().word(2));
                }
            }
            thread.open_ballots();
            (
                SharedWord::Admission.get(thread),
                if is_call { None } else { Some(SharedWord::MessageLaunch.get(thread)) },
            )
        };
        // Pinned, or the kernel compiler keeps both the word and the number in registers.
        let block = Block::new(thread, launch, CallNumber::in_word(admission).pinned(), messages);
        let has_succeeded = admission as u16 == ADMITTED && block.conclude(schedule(&block));
        if thread.index() != 0 {
            return;
        }
        let fused = block.fused.get().map_or(0, |(later, _)| later);
        if launch.tracing.is_on() {
            trace::leave(thread, launch.ranks, has_succeeded, 1 + fused);
        }
        if !has_succeeded {
            // SAFETY: as above. Reading it again frees its registers meanwhile.
            let admission = unsafe { SharedWord::Admission.get(thread) } as u16;
            let scratch = launch.scratch();
            let Launch { control, rank, ranks, ticket, holds_on_fault, .. } = *launch;
            let own = (launch.header_word(Header::COUNT), launch.header_word(Header::SIGNATURE));
            let offer = launch.header.input();
            failure::withdraw(thread, scratch, control, (rank, ranks), admission, own, offer, (ticket, holds_on_fault));
        } else if thread.block() == 0 {
            report_success(&block);
        }
        self.entrant.leave(has_succeeded, fused);
    }
}

/// Tells the host what the rank last finished.
#[inline(always)]
fn report_success(block: &Block) {
    let (launch, call) = (block.launch, block.call);
    match (block.messages, block.fused.get()) {
        (None, None) => launch.control.finish(call.word(1), launch.summary),
        (None, Some((later, last_summary))) => launch.control.finish(call.after(later).word(1), last_summary),
        (Some(name), _) => {
            // The last collective stays as it is, and its tag counts the launches of messages.
            let last_call = CallNumber::new(call.get().wrapping_sub(1));
            launch.control.finish(last_call.word(CallNumber::in_word(name).get() as u16), launch.summary);
            // Relaxed: it vouches for no other memory.
            launch.control.waiting().store(0, Relaxed);
        }
    }
}
