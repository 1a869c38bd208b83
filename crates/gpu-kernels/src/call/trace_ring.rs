// SPDX-License-Identifier: Apache-2.0
//! The ring in which a traced rank's kernels leave entries for the host's timeline.
//!
//! Entries go to *pages* in host memory, as LL lines, so they need no fence and never wait for the reader. The ring's
//! *state* is in device memory: the pages' address, and the count of entries. All accesses are relaxed, since a line
//! carries its own data.

use crate::abi::LINE_BYTES;
use crate::arch::{Address, Flag};
use crate::sync::Line;
use core::sync::atomic::Ordering::Relaxed;

// An entry is four words. The first has one of these kinds in its low two bits, and a number above them.
const ENTERED: u64 = 0;
const WAITED: u64 = 1;
const LEFT: u64 = 2;
const ENTRY_BYTES: u64 = 4 * LINE_BYTES;

/// Times are nanoseconds by the device's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Entry {
    /// For sends and receives, `call` is the rank's next. `kernel` is a place in [`Kernel::ALL`](crate::Kernel::ALL). A
    /// launch that first waits for its peers in one warp enters twice.
    Entered { at: u64, call: u64, summary: u64, kernel: u8 },
    /// One thread's wait, which others' may overlap. In `awaited` the rank's own bit stands for `remote`, if there is one.
    Waited { from: u64, to: u64, awaited: u64, remote: Option<u32> },
    /// A fused group carries out several `calls` at once.
    Left { at: u64, succeeded: bool, calls: u32 },
    /// So many entries have been overwritten, from the one that was asked for on.
    Lost(u64),
}

/// A handle to a ring's state.
#[derive(Clone, Copy)]
pub struct TraceRing(pub(super) Address);

impl TraceRing {
    /// How many entries the pages hold.
    pub const ENTRIES: u64 = 1 << 15;
    /// The size of the pages, which begin as zeroes.
    pub const PAGES_BYTES: usize = (TraceRing::ENTRIES * ENTRY_BYTES) as usize;
    /// The size of the state, which begins as the pages' address and a zero.
    pub const STATE_BYTES: usize = 16;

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
        let number = (kind >> 2) as u32;
        lines.iter().all(|line| line.has(stamp)).then_some(match kind & 3 {
            ENTERED => Entry::Entered { at, call: first, summary: second, kernel: number as u8 },
            WAITED => Entry::Waited { from: first, to: at, awaited: second, remote: number.checked_sub(1) },
            _ => Entry::Left { at, succeeded: first != 0, calls: number },
        })
    }

    /// # Safety
    /// The state and the pages are mapped.
    #[inline(always)]
    pub(super) unsafe fn write(self, entry: Entry) {
        let (kind, number, at, first, second) = match entry {
            Entry::Entered { at, call, summary, kernel } => (ENTERED, kernel.into(), at, call, summary),
            Entry::Waited { from, to, awaited, remote } => {
                (WAITED, remote.map_or(0, |rank| rank + 1), to, from, awaited)
            }
            Entry::Left { at, succeeded, calls } => (LEFT, calls, at, succeeded.into(), 0),
            Entry::Lost(_) => return,
        };
        let pages = Flag::at(self.0).load(Relaxed);
        let index = Flag::at(self.0 + 8).fetch_add(1);
        let put = |which, word| TraceRing::line(pages, index, which).put(word, TraceRing::stamp(index));
        put(0, u64::from(number) << 2 | kind);
        put(1, at);
        put(2, first);
        put(3, second);
    }

    #[inline(always)]
    fn stamp(index: u64) -> u32 {
        (index as u32).wrapping_add(1)
    }

    #[inline(always)]
    unsafe fn line(pages: Address, index: u64, which: u64) -> Line {
        Line::at(pages + index % TraceRing::ENTRIES * ENTRY_BYTES + which * LINE_BYTES)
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
        let ring = TraceRing(state.as_mut_ptr() as Address);
        // SAFETY: the pages outlive the test.
        let read = |index| unsafe { TraceRing::read(pages, index) };
        // SAFETY: and so does the state.
        let write = |entry| unsafe { ring.write(entry) };
        assert_eq!(read(0), None);
        let waited = Entry::Waited { from: 10, to: 20, awaited: 5, remote: Some(7) };
        write(waited);
        assert_eq!([read(0), read(1)], [Some(waited), None]);
        let written = 3 * TraceRing::ENTRIES + 5;
        let left = |at| Entry::Left { at, succeeded: true, calls: 127 };
        (1..written).map(left).for_each(write);
        let mut index = 0;
        while let Some(Entry::Lost(count)) = read(index) {
            index += count;
        }
        assert_eq!((index, read(index)), (written - TraceRing::ENTRIES, Some(left(index))));
        assert_eq!(read(written), None);
    }
}
