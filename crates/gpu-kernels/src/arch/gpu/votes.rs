// SPDX-License-Identifier: Apache-2.0
//! A block's barriers, and those that count votes.
//!
//! The threads of a warp may come to a barrier from different places: those that give up do, and the compiler may copy
//! a barrier into both arms of a branch. PTX allows that for `barrier.red` too, but CUDA 13.0's assembler then puts some
//! threads' result in the wrong register. So the votes go through shared memory.
//!
//! Ballots take two boxes in turn, so that a quick thread's next vote spoils no slow thread's reading. All threads
//! write the same number of the next ballot, and none before all have read this one's.

use super::Thread;
use core::arch::asm;
use core::mem::MaybeUninit;

/// The number of the ballot, and the two boxes.
#[inline(always)]
unsafe fn ballot_words() -> *mut u32 {
    #[nvvm_internal(addrspace(3))]
    static mut WORDS: MaybeUninit<[u32; 3]> = MaybeUninit::uninit();
    core::ptr::addr_of_mut!(WORDS).cast()
}

impl Thread {
    /// A barrier that begins a series of `vote`s or of `is_unanimous`. A barrier must lie between it and any earlier one's last.
    #[inline(always)]
    pub(crate) fn open_ballots(self) {
        // SAFETY: no thread reads these until after the barrier. All write, as a branch would split a warp.
        unsafe { (0..3).for_each(|word| *ballot_words().add(word) = 0) };
        self.sync();
    }

    /// Has `cast` use this ballot's box, given how many ballots that has had, this one included. Returns what the box holds after a barrier, and that count.
    #[inline(always)]
    fn ballot(self, cast: impl FnOnce(*mut u32, u32)) -> (u32, u32) {
        // SAFETY: the series has been opened, and its barriers order the accesses as the module says. The stores of
        // the next number race with each other and with its loads, but all are of that one value.
        unsafe {
            let number = *ballot_words();
            let (ballot_box, uses) = (ballot_words().add(1 + (number & 1) as usize), (number >> 1) + 1);
            cast(ballot_box, uses);
            self.sync();
            *ballot_words() = number.wrapping_add(1);
            (*ballot_box, uses)
        }
    }

    /// A barrier for the block, which tells whether any thread voted `true`.
    #[inline(always)]
    pub(crate) fn vote(self, vote: bool) -> bool {
        let (mark, uses) = self.ballot(|ballot_box, uses| {
            if vote {
                // SAFETY: all that write to the box write the same.
                unsafe { *ballot_box = uses };
            }
        });
        mark == uses
    }

    /// A barrier for the block, which tells whether every thread voted `true`. One that has ended does not vote. After a `false`
    /// later answers mean nothing.
    #[inline(always)]
    pub(crate) fn is_unanimous(self, vote: bool) -> bool {
        let (ayes, uses) = self.ballot(|ballot_box, _| {
            // SAFETY: the box is in shared memory, where all add to it atomically.
            unsafe {
                asm!(
                    "{{ .reg .pred p; .reg .u64 a; setp.ne.u32 p, {1}, 0; cvta.to.shared.u64 a, {0}; @p red.relaxed.cta.shared.add.u32 [a], 1; }}",
                    in(reg64) ballot_box,
                    in(reg32) vote as u32,
                );
            }
        });
        // The count of uses has 31 bits.
        ayes << 1 == uses.wrapping_mul(self.block_size()) << 1
    }
}

/// A barrier for the warp, which counts the threads that voted `true`.
#[inline(always)]
pub(crate) fn count_in_warp(vote: bool) -> u32 {
    ballot_in_warp(vote).count_ones()
}

/// The same, with a bit for each of them. The vote alone would not order memory.
#[inline(always)]
pub(crate) fn ballot_in_warp(vote: bool) -> u32 {
    let votes: u32;
    // SAFETY: it only orders accesses, and so is not `nomem`.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {1}, 0; bar.warp.sync -1; vote.sync.ballot.b32 {0}, p, -1; }}",
            out(reg32) votes,
            in(reg32) vote as u32,
        );
    }
    votes
}

/// The bits that any thread of the warp has. The whole warp calls this.
#[inline(always)]
pub(crate) fn union_in_warp(mut bits: u32) -> u32 {
    crate::unroll!(for step in 5 => {
        let theirs: u32;
        // SAFETY: touches only registers.
        unsafe { asm!("shfl.sync.bfly.b32 {}, {}, {}, 31, -1;", out(reg32) theirs, in(reg32) bits, in(reg32) 1u32 << step) };
        bits |= theirs;
    });
    bits
}
