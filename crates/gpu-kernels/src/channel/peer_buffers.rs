// SPDX-License-Identifier: Apache-2.0
//! Loads and stores straight into the buffers that peers gave to this call.

use crate::abi::{Offer, Window};
use crate::arch::{self, Address};
use crate::call::{Barrier, Block, Lease};
use crate::sync::{Aborted, SharedTable};
use core::sync::atomic::Ordering::Acquire;

/// A lease on every rank's input and output, until the block's next barrier with its peers.
pub(crate) struct PeerBuffers<'a> {
    block: &'a Block<'a>,
}

impl<'a> PeerBuffers<'a> {
    /// Posts the header, and tells whether every rank's buffers may be used. If so, the call is
    /// verified too. All ranks get the same answer.
    ///
    /// After a yes the caller must reach `barrier`. Unless the buffers are windows, it must do so without a wait that
    /// can fail, since a failing peer stays until then.
    #[inline(always)]
    pub(crate) fn request(block: &'a Block<'a>, barrier: &Barrier) -> Result<bool, Aborted> {
        if !block.launch.header.input().is_reachable() {
            block.post_header();
            return Ok(false);
        }
        let lease = Lease::announce(block, barrier);
        block.post_header();
        let admitted = PeerBuffers { block }.admit(&lease);
        if admitted != Ok(true) {
            lease.cancel();
        }
        admitted
    }

    /// Follows the barrier that ends the lease.
    #[inline(always)]
    pub(crate) fn confirm(self) -> Result<(), Aborted> {
        if self.block.launch.header.input().is_window() {
            Lease::confirm(self.block)?;
        }
        Ok(())
    }

    /// The same for what the block has read so far, before it passes that to ranks that will not confirm it.
    #[inline(always)]
    pub(crate) fn confirm_reads(&self) -> Result<(), Aborted> {
        self.block.sync()?;
        // Acquire: the reads must come before the look at the peers' faults.
        arch::fence(Acquire);
        Lease::confirm(self.block)
    }

    /// # Safety
    /// `request` said yes. It does not return this itself, as a reference in an `Option` costs the
    /// kernel a copy of its parameters.
    #[inline(always)]
    pub(crate) unsafe fn granted(block: &'a Block<'a>) -> PeerBuffers<'a> {
        PeerBuffers { block }
    }

    #[inline(always)]
    fn admit(&self, lease: &Lease) -> Result<bool, Aborted> {
        self.block.verify()?;
        if !self.are_offered_alike() {
            return Ok(false);
        }
        if self.block.launch.header.input().is_window() {
            self.find_windows();
        }
        lease.admit()?;
        self.block.sync()?;
        Ok(true)
    }

    #[inline(always)]
    fn are_offered_alike(&self) -> bool {
        let (block, launch) = (self.block, self.block.launch);
        let differs = |rank| {
            !(launch.header.input().is_like(Offer(self.input(rank)))
                & launch.header.output().is_like(Offer(self.output(rank))))
        };
        !block.thread.vote(block.share_of(launch.ranks).any(differs))
    }

    /// Turns each rank's offsets into addresses. A barrier must follow.
    #[inline(always)]
    fn find_windows(&self) {
        let (thread, launch) = (self.block.thread, self.block.launch);
        for rank in self.block.share_of(launch.ranks) {
            // SAFETY: the launch's tables have an entry for each rank, and only this thread uses the shared entries.
            unsafe {
                let input = Window::look_up(launch.windows[0], rank) + Offer(self.input(rank)).offset();
                let output = Window::look_up(launch.windows[1], rank) + Offer(self.output(rank)).offset();
                SharedTable::Inputs.set(thread, rank, input);
                SharedTable::Outputs.set(thread, rank, output);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn input(&self, rank: u32) -> Address {
        // SAFETY: verifying the call filled the table.
        unsafe { SharedTable::Inputs.get(self.block.thread, rank) }
    }

    #[inline(always)]
    pub(crate) fn output(&self, rank: u32) -> Address {
        // SAFETY: verifying the call filled the table.
        unsafe { SharedTable::Outputs.get(self.block.thread, rank) }
    }
}
