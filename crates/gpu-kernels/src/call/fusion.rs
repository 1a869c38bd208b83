// SPDX-License-Identifier: Apache-2.0
//! A call that does the work of later calls too, which then exchange no headers.
//!
//! To the peers it is one call. After an odd number of later calls the next has its side, so then it must end with a barrier.

use super::{header, Block};
use crate::abi::{Cause, Commands, Header, Scratch};
use crate::arch::{self, Strided, ABORT_CHECK_PERIOD};
use crate::sync::{spin, Aborted, SharedTable};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

impl Block<'_> {
    /// Reads the host's commands if one of so many `later` calls would have.
    #[inline(always)]
    pub(crate) fn check_abort_for(&self, later: u32) -> Result<(), Aborted> {
        let is_due = (self.call.get() as u32).wrapping_add(2) % ABORT_CHECK_PERIOD + later >= ABORT_CHECK_PERIOD;
        // Relaxed: the commands vouch for nothing.
        if is_due
            && self.index() + self.thread.index() == 0
            && self.launch.control.commands().load(Relaxed) & Commands::STOP != 0
        {
            return Err(self.fail(Cause::Withdrew));
        }
        Ok(())
    }

    /// Whether all ranks made this rank's offer, and none of the calls must restamp lines. All get the same answer.
    ///
    /// # Safety
    /// The call is verified.
    #[inline(always)]
    pub(crate) unsafe fn can_carry(&self, later: u32) -> bool {
        let is_alike = |rank| {
            (SharedTable::Inputs.get(self.thread, rank) == self.launch.header_word(Header::INPUT))
                & (SharedTable::Outputs.get(self.thread, rank) == self.launch.header_word(Header::OUTPUT))
        };
        Strided::below(self.launch.ranks).all(is_alike) && !header::any_restamps(self.call, later)
    }

    /// Has the rank count `later` more calls as done, once all its blocks have left. The call is settled.
    #[inline(always)]
    pub(crate) fn carry(&self, later: u32, last_summary: u64) {
        self.carried.set(Some((later, last_summary)));
    }

    /// In place of that, for a call after which the first block goes on alone.
    #[inline(always)]
    pub(crate) fn hand_over(&self) {
        if self.thread.index() == 0 {
            // Release: the first block's next header will say that this block has read its lines.
            arch::fence(Release);
        }
    }
}

/// Waits until the grid's other blocks have left their call, which they do by themselves unless the rank has failed.
#[inline(always)]
pub(super) fn await_other_blocks(scratch: Scratch) {
    // Acquire: pairs with `hand_over`. Relaxed: the turn that follows reads the owner and the fault again.
    let have_left = || (scratch.call_counter().load(Acquire) as u16 == 0) & (scratch.owner(true).load(Relaxed) == 0);
    let _ = spin(have_left, |_| scratch.fault().load(Relaxed) != 0);
}
