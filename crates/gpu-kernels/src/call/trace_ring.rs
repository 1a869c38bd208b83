// SPDX-License-Identifier: Apache-2.0
//! When the first block of a traced launch enters, waits and leaves, for the host's timeline.
//!
//! Entries go to a ring of *pages* in host memory, as lines, so they need no fence and never wait for the reader. The
//! *state* is in device memory: it has the pages' address, the count of entries, and each thread's present wait. All
//! accesses are relaxed, since a line carries its own data and a wait has one writer.
//!
//! The work is out of line, and a block's hooks vanish from kernels that do not [`run_traced`](super::Prologue::run_traced).

use super::block::Progress;
use super::{header, Block};
use crate::abi::{CallNumber, Control, Header, Scratch, LINE_BYTES};
use crate::arch::{self, Address, Flag, Thread};
use crate::sync::Line;
use core::sync::atomic::Ordering::Relaxed;

const ENTERED: u64 = 0;
const WAITED: u64 = 1;
const LEFT: u64 = 2;
const ENTRY_BYTES: u64 = 4 * LINE_BYTES;
/// The words of a wait: since when, or 0; the ranks awaited; and one more than a remote one, or 0.
const WAIT_WORDS: u32 = 3;

/// Times are nanoseconds by the device's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Entry {
    /// For sends and receives, `call` is the rank's next.
    Entered {
        at: u64,
        call: u64,
        summary: u64,
    },
    /// One thread's wait, which others' may overlap. In `awaited` the rank's own bit stands for `remote`, if there is one.
    Waited {
        from: u64,
        to: u64,
        awaited: u64,
        remote: Option<u32>,
    },
    Left {
        at: u64,
        succeeded: bool,
    },
    /// So many entries have been overwritten, from the one that was asked for on.
    Lost(u64),
}

/// A handle to a rank's state.
#[derive(Clone, Copy)]
pub struct TraceRing(Address);

impl TraceRing {
    /// How many entries the pages hold.
    pub const ENTRIES: u64 = 1 << 15;
    /// The size of the pages, which begin as zeroes.
    pub const PAGES_BYTES: usize = (TraceRing::ENTRIES * ENTRY_BYTES) as usize;
    /// The size of the state, which begins as the pages' address and then zeroes.
    pub const STATE_BYTES: usize = (2 + WAIT_WORDS as usize * 1024) * 8;

    /// The entry with this `index`, unless it is yet to be written.
    ///
    /// # Safety
    /// The pages are mapped.
    pub unsafe fn read(pages: Address, index: u64) -> Option<Entry> {
        let stamp = TraceRing::stamp(index);
        let lines = [0, 1, 2, 3].map(|which| TraceRing::line(pages, index, which).look(Relaxed));
        let ahead = lines.iter().map(|line| line.stamp().wrapping_sub(stamp) as i32).max()?;
        if ahead > 0 {
            return Some(Entry::Lost((ahead as u64).saturating_sub(TraceRing::ENTRIES) + 1));
        }
        let [kind, at, first, second] = lines.map(|line| line.data());
        lines.iter().all(|line| line.has(stamp)).then_some(match kind & 3 {
            ENTERED => Entry::Entered { at, call: first, summary: second },
            WAITED => {
                Entry::Waited { from: first, to: at, awaited: second, remote: ((kind >> 2) as u32).checked_sub(1) }
            }
            _ => Entry::Left { at, succeeded: first != 0 },
        })
    }

    #[inline(always)]
    fn stamp(index: u64) -> u32 {
        (index as u32).wrapping_add(1)
    }

    #[inline(always)]
    unsafe fn line(pages: Address, index: u64, which: u64) -> Line {
        Line::at(pages + index % TraceRing::ENTRIES * ENTRY_BYTES + which * LINE_BYTES)
    }

    #[inline(always)]
    fn flag(self, word: u32) -> Flag {
        // SAFETY: a sound launch has a state or none, and no block has more threads than it has waits.
        unsafe { Flag::at(self.0 + u64::from(word) * 8) }
    }

    #[inline(always)]
    fn wait_word(self, thread: Thread, which: u32) -> Flag {
        self.flag(2 + WAIT_WORDS * thread.index() + which)
    }

    #[inline(always)]
    fn write(self, kind: u64, at: u64, first: u64, second: u64) {
        let (pages, index) = (self.flag(0).load(Relaxed), self.flag(1).fetch_add(1));
        // SAFETY: the pages live as long as the state.
        let put = |which, word| unsafe { TraceRing::line(pages, index, which) }.put(word, TraceRing::stamp(index));
        put(0, kind);
        put(1, at);
        put(2, first);
        put(3, second);
    }

    /// The threads that wait for flags and wires, and one for each header. The rest would only repeat them.
    #[inline(always)]
    fn is_witness(thread: Thread, ranks: u32) -> bool {
        let header_word = thread.block_size() - 1 - thread.index();
        thread.block() == 0
            && (thread.index() < ranks.max(2)
                || header_word < ranks * Header::WORDS && header_word % Header::WORDS == 0)
    }

    /// Ends the thread's wait, if it has one, unless it `goes_on` for the same ranks. If for others, it begins anew.
    #[inline(always)]
    fn update(self, thread: Thread, goes_on: bool, awaited: u64, remote: u64) {
        let word = |which| self.wait_word(thread, which);
        let (since, was_awaited, was_remote) = (word(0).load(Relaxed), word(1).load(Relaxed), word(2).load(Relaxed));
        if goes_on == (since != 0) && was_awaited == awaited && was_remote == remote {
            return;
        }
        let now = arch::now();
        if since != 0 {
            self.write(was_remote << 2 | WAITED, now, since, was_awaited);
        }
        word(0).store(if goes_on { now } else { 0 }, Relaxed);
        word(1).store(awaited, Relaxed);
        word(2).store(remote, Relaxed);
    }
}

/// A block's first thread calls this, before the block's first barrier.
#[inline(never)]
pub(super) fn enter(state: Address, thread: Thread, entry: u64, summary: u64) {
    if thread.block() == 0 {
        TraceRing(state).write(ENTERED, arch::now(), CallNumber::in_word(entry).get(), summary);
    }
}

/// And this, after its last.
#[inline(never)]
pub(super) fn leave(state: Address, thread: Thread, succeeded: bool) {
    if thread.block() == 0 {
        TraceRing(state).update(thread, false, 0, 0);
        TraceRing(state).write(LEFT, arch::now(), succeeded.into(), 0);
    }
}

/// Until a call is verified, its waits are put down to the ranks whose headers have not come.
#[inline(never)]
fn miss(
    state: Address,
    thread: Thread,
    scratch: Scratch,
    call: CallNumber,
    (rank, ranks): (u32, u32),
    lacks_headers: bool,
) {
    if TraceRing::is_witness(thread, ranks) {
        let awaited = if lacks_headers { header::missing(scratch, call, ranks) & !(1 << rank) } else { 0 };
        TraceRing(state).update(thread, true, awaited, 0);
    }
}

#[inline(never)]
fn idle(state: Address, thread: Thread, control: Control, (rank, ranks): (u32, u32), awaited: u64) {
    if TraceRing::is_witness(thread, ranks) {
        let remote = if awaited >> rank & 1 != 0 { control.waiting_for_remote().load(Relaxed) } else { 0 };
        TraceRing(state).update(thread, awaited != 0, awaited, remote);
    }
}

impl Block<'_> {
    #[inline(always)]
    pub(super) fn is_traced(&self) -> bool {
        self.can_trace && self.launch.trace_ring != 0
    }

    /// A poll has failed. Returns false, as that did.
    #[inline(always)]
    pub(super) fn note_miss(&self) -> bool {
        if self.is_traced() {
            let (launch, progress) = (self.launch, self.progress.get());
            let lacks_headers = self.messages.is_none() && matches!(progress, Progress::Entered | Progress::Checked);
            miss(launch.trace_ring, self.thread, launch.scratch, self.call, (launch.rank, launch.ranks), lacks_headers);
        }
        false
    }

    /// This thread has nothing to do until the ranks in `awaited` act. With none, its wait is over.
    #[inline(always)]
    pub(crate) fn note_awaited(&self, awaited: u64) {
        if self.is_traced() {
            let launch = self.launch;
            idle(launch.trace_ring, self.thread, launch.control, (launch.rank, launch.ranks), awaited);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    extern crate std;

    use super::*;

    #[test]
    fn a_reader_that_is_overtaken_learns_by_how_much() {
        let mut pages = std::vec![0u128; TraceRing::PAGES_BYTES / 16];
        let pages = pages.as_mut_ptr() as Address;
        let mut state = [pages, 0];
        let trace_ring = TraceRing(state.as_mut_ptr() as Address);
        // SAFETY: the pages outlive the test.
        let read = |index| unsafe { TraceRing::read(pages, index) };
        assert_eq!(read(0), None);
        trace_ring.write(8 << 2 | WAITED, 20, 10, 5);
        assert_eq!([read(0), read(1)], [Some(Entry::Waited { from: 10, to: 20, awaited: 5, remote: Some(7) }), None]);

        let written = 3 * TraceRing::ENTRIES + 5;
        (1..written).for_each(|at| trace_ring.write(LEFT, at, 1, 0));
        let mut index = 0;
        while let Some(Entry::Lost(count)) = read(index) {
            index += count;
        }
        assert_eq!(
            (index, read(index)),
            (written - TraceRing::ENTRIES, Some(Entry::Left { at: index, succeeded: true }))
        );
        assert_eq!(read(written), None);
    }
}
