// SPDX-License-Identifier: Apache-2.0
//! Loads and stores straight into the buffers that peers gave to this call.

use crate::abi::Header;
use crate::arch::Address;
use crate::sync::{Aborted, Barrier, Block, SharedTable, Visit};

/// Leave to use every rank's input and output, until the block next meets its peers.
pub(crate) struct PeerBuffers<'a> {
    block: &'a Block<'a>,
}

impl<'a> PeerBuffers<'a> {
    /// Posts the header, and tells whether every rank's buffers may be used. If so, the call is
    /// verified too. All ranks get the same answer.
    ///
    /// After a yes the caller must reach `barrier` without a wait that can fail, since a failing
    /// peer stays until it does.
    #[inline(always)]
    pub(crate) fn request(block: &'a Block<'a>, barrier: &Barrier) -> Result<bool, Aborted> {
        if !block.launch.header.is_reachable() {
            block.post_header();
            return Ok(false);
        }
        let visit = Visit::announce(block, barrier);
        block.post_header();
        let admitted = PeerBuffers { block }.admit(&visit);
        if admitted != Ok(true) {
            visit.cancel();
        }
        admitted
    }

    /// # Safety
    /// `request` said yes. It does not return this itself, as a reference in an `Option` costs the
    /// kernel a copy of its parameters.
    #[inline(always)]
    pub(crate) unsafe fn granted(block: &'a Block<'a>) -> PeerBuffers<'a> {
        PeerBuffers { block }
    }

    #[inline(always)]
    fn admit(&self, visit: &Visit) -> Result<bool, Aborted> {
        self.block.verify()?;
        let is_private = |rank| self.input(rank) & Header::PRIVATE != 0;
        if self.block.thread.vote(self.block.share_of(self.block.launch.ranks).any(is_private)) {
            return Ok(false);
        }
        visit.admit()?;
        self.block.sync()?;
        Ok(true)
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
