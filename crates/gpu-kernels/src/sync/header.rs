// SPDX-License-Identifier: Apache-2.0
//! The exchange of headers, by which a rank learns that all ranks made the same call.
//!
//! It is also what makes two copies of each line enough. A peer's header for a call shows that it
//! has finished the call before, so no rank is ever more than one call ahead of another.

use super::block::{Progress, SharedTable};
use super::{Aborted, Block, Line};
use crate::abi::{Area, CallNumber, Cause, Header, Inbox, LINE_BYTES};
use crate::arch::{self, Strided};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Stamps repeat after 2^31 calls, so every line is restamped twice as often as that.
const RESTAMP_PERIOD: u64 = 1 << 30;

#[inline(always)]
pub(super) fn line(inbox: Inbox, call: CallNumber, index: u32) -> Line {
    // SAFETY: the inbox keeps this place for header lines.
    unsafe { Line::at(inbox.header_line(call, index)) }
}

/// The ranks whose header for `call` has not come, one bit each.
#[inline(always)]
pub(super) fn missing(inbox: Inbox, call: CallNumber, ranks: u32) -> u64 {
    let mut missing = 0;
    for rank in Strided::below(ranks) {
        // Relaxed: the lines are all that is read.
        let has = |word| line(inbox, call, rank * Header::WORDS + word).look(Relaxed).has(call.stamp());
        missing |= u64::from(!(has(Header::COUNT) & has(Header::SIGNATURE))) << rank;
    }
    missing
}

/// Whether `call` is one of the two, one for each side, that restamp lines as they enter.
#[inline(always)]
pub(super) fn restamps(call: CallNumber) -> bool {
    call.get() % RESTAMP_PERIOD >= RESTAMP_PERIOD - 2
}

/// Marks the other side's lines as this call's, so that none that has lain unused comes to look
/// fresh. No peer writes there until it has this call's header.
#[inline(always)]
pub(super) fn restamp_idle_lines(inbox: Inbox, lines: Area, call: CallNumber, ranks: u32) {
    let first = inbox.slot(lines, call.next().side() as u32 * ranks);
    for offset in Strided::new(0, LINE_BYTES as u32, ranks * lines.slot) {
        // SAFETY: the offset is within one side of the area.
        unsafe { Line::at(first + u64::from(offset)) }.put(0, call.stamp());
    }
}

impl Block<'_> {
    /// The header lines that this thread looks after. The last threads take them, as in a small
    /// call those have no data to move.
    #[inline(always)]
    pub(super) fn header_duties(&self) -> Strided {
        let threads = self.thread.block_size();
        Strided::new(threads - 1 - self.thread.index(), threads, self.launch.ranks * Header::WORDS)
    }

    /// Sends this rank's header to every rank, itself included.
    #[inline(always)]
    pub(crate) fn post_header(&self) {
        if self.index() != 0 {
            return;
        }
        for duty in self.header_duties() {
            if restamps(self.call) {
                // Release: a peer's next lines must land after the restamped ones.
                arch::fence(Release);
            }
            let (peer, word) = (duty / Header::WORDS, duty % Header::WORDS);
            line(self.launch.inbox_of(peer), self.call, self.launch.rank * Header::WORDS + word)
                .put(self.launch.header_word(word), self.call.stamp());
        }
    }

    /// Waits for this thread's share of the headers and compares them, unless it has done so.
    /// The call is verified at the block's next barrier.
    #[inline(always)]
    pub(crate) fn check_headers(&self) -> Result<(), Aborted> {
        if self.progress.get() != Progress::Entered {
            return Ok(());
        }
        self.progress.set(Progress::Checked);
        for duty in self.header_duties() {
            let (peer, word) = (duty / Header::WORDS, duty % Header::WORDS);
            // Acquire: pairs with the fence of a peer that offers its buffers, or has restamped.
            let theirs = self.receive(line(self.launch.inbox, self.call, duty), self.call.stamp(), Acquire)?;
            let own = peer == self.launch.rank;
            if (own || word < Header::INPUT) && theirs != self.launch.header_word(word) {
                // A rank differs from itself only if blocks of two launches took the same turn.
                return Err(self.fail(if own { Cause::Overlap } else { Cause::Mismatch }));
            }
            if word >= Header::INPUT {
                let table = if word == Header::OUTPUT { SharedTable::Outputs } else { SharedTable::Inputs };
                // SAFETY: each entry has one writer, and is read after the verdict's barrier.
                unsafe { table.set(self.thread, peer, theirs) };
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
}
