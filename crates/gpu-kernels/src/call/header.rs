// SPDX-License-Identifier: Apache-2.0
//! The exchange of headers, by which a rank learns that all ranks made the same call.
//!
//! It is also what makes two copies of each line enough, one for even calls and one for odd. A peer's header for a call
//! shows that it has finished the call before, so no rank is ever more than one exchange ahead of another.

use crate::abi::{Area, CallNumber, Cause, Header, Launch, Scratch, Signature, LINE_BYTES};
use crate::arch::{self, pinned, Address, Strided, Thread};
use crate::sync::{refreshes_lines, Line, LineValue};
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

#[inline(always)]
fn line(scratch: Scratch, call: CallNumber, index: u32) -> Line {
    // SAFETY: the scratch keeps this place for header lines.
    unsafe { Line::at(scratch.header_line(call, index)) }
}

/// The count or the signature of `rank`'s call: from its header, or until that comes from its [preview](mod@super::await_peers).
/// It bears the call's stamp if either has come.
#[inline(always)]
pub(super) fn look_for(scratch: Scratch, call: CallNumber, rank: u32, word: u32) -> LineValue {
    // Relaxed: the lines are all that is read.
    let header = line(scratch, call, rank * Header::WORDS + word).look(Relaxed);
    if header.has(call.stamp()) {
        return header;
    }
    // SAFETY: the scratch keeps this place for a line.
    unsafe { Line::at(scratch.preview_line(rank, word)) }.look(Relaxed)
}

/// How many of those two have come.
#[inline(always)]
fn arrivals(scratch: Scratch, call: CallNumber, rank: u32) -> u32 {
    let has = |word| u32::from(look_for(scratch, call, rank, word).has(call.stamp()));
    Strided::below(2).fold(0, |count, word| count + has(word))
}

#[inline(always)]
pub(super) fn is_any_half_here(scratch: Scratch, call: CallNumber, ranks: u32) -> bool {
    Strided::below(ranks).any(|rank| arrivals(scratch, call, rank) == 1)
}

/// The ranks that have not come to `call`, one bit each.
#[inline(always)]
pub(super) fn missing(scratch: Scratch, call: CallNumber, ranks: u32) -> u64 {
    lacking(ranks, call, |rank, word| look_for(scratch, call, rank, word))
}

/// Those whose header has not come, although their preview may have.
#[inline(always)]
pub(super) fn unposted(scratch: Scratch, call: CallNumber, ranks: u32) -> u64 {
    // Relaxed: the lines are all that is read.
    lacking(ranks, call, |rank, word| line(scratch, call, rank * Header::WORDS + word).look(Relaxed))
}

#[inline(always)]
fn lacking(ranks: u32, call: CallNumber, look: impl Fn(u32, u32) -> LineValue) -> u64 {
    let lacks = |index: u32| u64::from(!look(index / 2, index % 2).has(call.stamp()));
    Strided::below(2 * ranks).fold(0, |all, index| all | lacks(index) << (index / 2))
}

/// Whether a peer's word, which came in the line `from` and is not this rank's `own`, differs only as plain bytes may. A rank
/// that gave those must also see that the others' types are alike, or it would succeed while they fail.
#[cold]
#[inline(never)]
pub(super) fn differs_as_bytes(
    scratch: Scratch,
    call: CallNumber,
    ranks: u32,
    from: Address,
    (own, theirs): (u64, u64),
) -> bool {
    let index = (from - scratch.header_line(CallNumber::in_word(0), 0)) / LINE_BYTES;
    if index as u32 % Header::WORDS != Header::SIGNATURE || !Signature::words_match(own, theirs) {
        return false;
    }
    if !Signature::is_untyped(own) {
        return true;
    }
    // SeqCst: of two threads that have each seen one peer's signature, at least one also sees the other's.
    arch::fence(SeqCst);
    Strided::below(ranks).all(|rank| {
        // Relaxed: the lines are all that is read.
        let other = line(scratch, call, rank * Header::WORDS + Header::SIGNATURE).look(Relaxed);
        !other.has(call.stamp()) | Signature::words_match(theirs, other.data())
    })
}

/// Whether `call`, or one of so many `later` ones, refreshes lines as it enters.
#[inline(always)]
pub(super) fn refreshes(call: CallNumber, later: u32) -> bool {
    refreshes_lines(call.get(), later, 2)
}

/// Marks the other parity's lines as this call's, so that none that has lain unused comes to look
/// fresh. No peer writes there until it has this call's header.
#[inline(always)]
pub(super) fn refresh_idle_lines(scratch: Scratch, lines: Area, call: CallNumber, ranks: u32) {
    let first = scratch.slot(lines, call.next().parity() as u32 * ranks);
    for offset in Strided::new(0, LINE_BYTES as u32, ranks * lines.slot) {
        // SAFETY: the offset is within one half of the area.
        unsafe { Line::at(first + u64::from(offset)) }.put(0, call.stamp());
    }
    for peer in Strided::below(ranks) {
        // SAFETY: the scratch keeps this place for a line.
        unsafe { Line::at(scratch.scalar_line(call.next(), peer)) }.put(0, call.stamp());
    }
}

/// One word of the header that goes to a rank, and of the header that comes from it.
#[derive(Clone, Copy)]
pub(super) struct HeaderWord {
    /// The lines for an even call.
    pub(super) to: Address,
    pub(super) from: Address,
    pub(super) own: u64,
    /// What it means if the words differ. Peers' offers may.
    pub(super) difference: Option<Cause>,
}

impl HeaderWord {
    /// Word `index % 4` for rank `index / 4`.
    #[inline(always)]
    pub(super) fn new(launch: &Launch, index: u32) -> HeaderWord {
        let (peer, word, even_call) = (index / Header::WORDS, index % Header::WORDS, CallNumber::in_word(0));
        HeaderWord {
            to: pinned(launch.scratch_of(peer).header_line(even_call, launch.rank * Header::WORDS + word)),
            from: pinned(launch.scratch().header_line(even_call, index)),
            own: pinned(launch.header_word(word)),
            // A rank differs from itself only if blocks of two launches took the same number.
            difference: if peer == launch.rank {
                Some(Cause::Overlap)
            } else {
                (word < Header::INPUT).then_some(Cause::Mismatch)
            },
        }
    }

    #[inline(always)]
    pub(super) fn line(even_address: Address, call: CallNumber) -> Line {
        // SAFETY: the scratch keeps this place for header lines.
        unsafe { Line::at(even_address + call.parity() * Scratch::PARITY_STRIDE) }
    }

    #[inline(always)]
    pub(super) fn post_if(self, wanted: bool, call: CallNumber) {
        if refreshes(call, 0) {
            // Release: a peer's next lines must land after the refreshed ones.
            arch::fence(Release);
        }
        HeaderWord::line(self.to, call).put_if(wanted, self.own, call.stamp());
    }
}

/// This thread's share of `0..count`, counted from the block's last thread down.
#[inline(always)]
pub(super) fn share_from_last(thread: Thread, count: u32) -> Strided {
    Strided::new(thread.block_size() - 1 - thread.pinned_index(), thread.block_size(), count)
}

/// The indices of a thread's words. The last threads take them, as in a small call those have no data to move.
#[inline(always)]
pub(super) fn word_indices(thread: Thread, ranks: u32) -> Strided {
    share_from_last(thread, ranks * Header::WORDS)
}
