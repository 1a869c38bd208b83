// SPDX-License-Identifier: Apache-2.0
//! Times the first block of a traced launch: when it enters, waits and leaves.
//!
//! Every kernel can be traced, the smallest too, so none of this may cost an untraced launch more than a test. It is all
//! out of line, and most waits have no hook of their own: one is timed in the function that looks for faults, which a
//! [traced](crate::abi::Tracing) one calls at every spin. So a wait lasts from its first poll in vain to its last, and is
//! written when the thread's next one begins, or when the block leaves.
//!
//! Each function needs a sound launch that is traced. The block's first thread calls `enter` before the block's first
//! barrier, and `leave` after its last.

use super::trace_ring::{Entry, TraceRing};
use crate::abi::{CallNumber, Header};
use crate::arch::{self, Address, Strided, Thread, SHARED_WORDS, TRACED_RANKS};
use crate::sync::{SharedWord, FIRST_TRACE_WORD};

/// One thread's latest wait, in shared memory.
#[derive(Clone, Copy)]
struct Wait {
    thread: Thread,
    /// Two for each rank: one for a thread that waits for its flags or its data, and one for a thread that waits for its
    /// header. The other threads would only repeat those.
    place: u32,
}

#[derive(Clone, Copy)]
enum Field {
    /// 0 if there is no wait.
    Since,
    LastPoll,
    Awaited,
    /// One more than a remote rank that is awaited, or 0.
    Remote,
}

const FIELDS: u32 = Field::Remote as u32 + 1;
const _: () = assert!((FIRST_TRACE_WORD + 2 * TRACED_RANKS * FIELDS) as usize <= SHARED_WORDS);

impl Wait {
    /// A lone rank of a host may still wait on two threads, for the two directions of a ring.
    #[inline(always)]
    fn places(ranks: u32) -> u32 {
        2 * if ranks < TRACED_RANKS { ranks.max(2) } else { TRACED_RANKS }
    }

    #[inline(always)]
    fn of(thread: Thread, ranks: u32) -> Option<Wait> {
        let from_last = thread.block_size() - 1 - thread.index();
        let place = if 2 * thread.index() < Wait::places(ranks) {
            2 * thread.index()
        } else if from_last % Header::WORDS == 0 {
            from_last / Header::WORDS * 2 + 1
        } else {
            u32::MAX
        };
        (thread.block() == 0 && place < Wait::places(ranks)).then_some(Wait { thread, place })
    }

    #[inline(always)]
    fn get(self, field: Field) -> u64 {
        // SAFETY: a wait has one writer between the block's first barrier and its last, and `enter` has cleared it.
        unsafe { self.thread.shared(FIRST_TRACE_WORD + self.place * FIELDS + field as u32) }
    }

    #[inline(always)]
    fn set(self, field: Field, value: u64) {
        // SAFETY: as for `get`.
        unsafe { self.thread.share(FIRST_TRACE_WORD + self.place * FIELDS + field as u32, value) }
    }

    /// Writes it to the ring, if there is one.
    #[inline(always)]
    fn close(self) {
        let from = self.get(Field::Since);
        if from != 0 {
            let remote = (self.get(Field::Remote) as u32).checked_sub(1);
            write(
                self.thread,
                Entry::Waited { from, to: self.get(Field::LastPoll), awaited: self.get(Field::Awaited), remote },
            );
            self.set(Field::Since, 0);
        }
    }
}

#[inline(always)]
fn write(thread: Thread, entry: Entry) {
    // SAFETY: `enter` has set the word, to the ring of a sound launch.
    unsafe { TraceRing(SharedWord::TraceRing.get(thread)).write(entry) }
}

#[inline(never)]
pub(super) fn enter(thread: Thread, ring: Address, call: CallNumber, summary: u64, (kernel, ranks): (u8, u32)) {
    if thread.block() == 0 {
        // SAFETY: other threads read it after the block's first barrier.
        unsafe { SharedWord::TraceRing.set(thread, ring) };
        for place in Strided::below(Wait::places(ranks)) {
            Wait { thread, place }.set(Field::Since, 0);
        }
        write(thread, Entry::Entered { at: arch::now(), call: call.get(), summary, kernel });
    }
}

/// Whether this thread's waits are recorded.
#[inline(always)]
pub(super) fn is_witness(thread: Thread, ranks: u32) -> bool {
    Wait::of(thread, ranks).is_some()
}

/// A wait has polled in vain so many times. If it is now for other ranks, it counts as a new one.
#[inline(always)]
pub(super) fn note_wait(thread: Thread, ranks: u32, spins: u32, awaited: u64, remote: u64) {
    if let Some(wait) = Wait::of(thread, ranks) {
        let now = arch::now();
        let goes_on = spins != 1 && wait.get(Field::Since) != 0;
        if goes_on {
            wait.set(Field::LastPoll, now);
        }
        if !(goes_on && wait.get(Field::Awaited) == awaited && wait.get(Field::Remote) == remote) {
            wait.close();
            wait.set(Field::Since, now);
            wait.set(Field::LastPoll, now);
            wait.set(Field::Awaited, awaited);
            wait.set(Field::Remote, remote);
        }
    }
}

/// The same for a wait of the block's last warp that looks for no faults.
#[inline(never)]
pub(super) fn note_short_wait(thread: Thread, ranks: u32, spins: u32, awaited: u32) {
    let awaited = arch::union_in_warp(awaited);
    if thread.index() + 1 == thread.block_size() {
        note_wait(thread, ranks, spins, awaited.into(), 0);
    }
}

/// Ends the thread's wait now, and not at its last poll in vain. A device that calls this does so after every wait.
#[inline(never)]
pub(super) fn end_wait(thread: Thread, ranks: u32) {
    if let Some(wait) = Wait::of(thread, ranks) {
        wait.set(Field::LastPoll, arch::now());
        wait.close();
    }
}

/// Writes all threads' last waits.
#[inline(never)]
pub(super) fn write_waits(thread: Thread, ranks: u32) {
    for place in Strided::below(Wait::places(ranks)) {
        Wait { thread, place }.close();
    }
}

#[inline(never)]
pub(super) fn leave(thread: Thread, ranks: u32, succeeded: bool, calls: u32) {
    if thread.block() == 0 {
        let at = arch::now();
        write_waits(thread, ranks);
        write(thread, Entry::Left { at, succeeded, calls });
    }
}
