// SPDX-License-Identifier: Apache-2.0
//! The handshake that keeps peers out of a rank's buffers once its call has ended.
//!
//! A block that is about to use its peers' buffers announces a lease, and then looks whether any peer has failed. A failing
//! rank says that it has, and then looks for leases. With a sequentially consistent fence between each pair of steps, at
//! least one sees the other. So the failing rank waits only for blocks that are running, and a block that starts later
//! touches nothing.
//!
//! No kernel waits for a lease on windows, as its holder's process may be dead or stopped. The owner's host does the second
//! half of the handshake when it recovers, and gives the windows new pages if a holder stays. The holder has mapped the old
//! ones, so it comes to no harm, and it makes sure afterwards that no owner had taken them back.

use super::{faults, Barrier, Block};
use crate::abi::Header;
use crate::arch;
use crate::sync::Aborted;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// A block's claim on its peers' buffers. It ends at the next barrier, or when it is cancelled.
pub(crate) struct Lease<'a> {
    block: &'a Block<'a>,
    epoch: u64,
    is_revoked: bool,
}

impl<'a> Lease<'a> {
    /// Announces the block to every peer. Call it before the header is posted.
    #[inline(always)]
    pub(crate) fn announce(block: &'a Block<'a>, barrier: &Barrier) -> Lease<'a> {
        let mut lease = Lease { block, epoch: barrier.epoch(), is_revoked: false };
        if block.header_word_indices().next().is_some() {
            lease.claim_until(lease.epoch.wrapping_add(1));
            // SeqCst: pairs with `revoke_leases`. As these threads go on to post the header, it also
            // releases this rank's buffers to the peers that will read them.
            arch::fence(SeqCst);
            lease.is_revoked = block.launch.scratch().peer_failed().load(Relaxed) != 0;
        }
        lease
    }

    /// Fails if a peer has revoked its buffers. Once the block has also passed a barrier, it may
    /// use them.
    #[inline(always)]
    pub(crate) fn admit(&self) -> Result<(), Aborted> {
        // That peer cannot have completed a call that needs this block, so its fault ends the wait.
        self.block.spin(|| !self.is_revoked)
    }

    /// Takes the announcement back. The block must not have touched a peer's buffers.
    #[inline(always)]
    pub(crate) fn cancel(self) {
        self.claim_until(self.epoch);
    }

    /// Ends a lease on windows, after the barrier. A rank that has failed this call may have come to that
    /// barrier first, and have changed its window while others were still reading it.
    #[inline(always)]
    pub(crate) fn confirm(block: &Block) -> Result<(), Aborted> {
        for peer in block.share_of(block.launch.ranks) {
            // A rank writes its fault before the fence in `revoke_leases`, and so before any such change. The block's reads
            // are over, as it stored them before the barrier.
            if let Some(fault) = faults::peer_fault(block.launch.scratch(), block.call, peer) {
                faults::latch(block.launch.scratch(), fault);
                return Err(Aborted);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn claim_until(&self, epoch: u64) {
        let launch = self.block.launch;
        for index in self.block.header_word_indices() {
            let peer = index / Header::WORDS;
            if index % Header::WORDS == 0 && peer != launch.rank {
                // Relaxed: an announcement is followed by a fence, and a cancellation publishes nothing.
                launch.scratch_of(peer).leased_until(self.block.index(), launch.rank).store(epoch, Relaxed);
            }
        }
    }
}
