// SPDX-License-Identifier: Apache-2.0
//! The handshake that keeps peers out of a rank's buffers once its call has ended.
//!
//! A visitor announces itself and then looks for the alarm. A failing rank raises the alarm and
//! then looks for visitors. With a sequentially consistent fence between each pair of steps, at
//! least one sees the other. So the failing rank waits only for blocks that are running, and a
//! block that starts later touches nothing.
//!
//! No kernel waits for a visitor to windows, as its process may be dead or stopped. The owner's host does the second half
//! of the handshake when it recovers, and gives the windows new pages if a visitor stays. The visitor has mapped the old ones,
//! so it comes to no harm, and it makes sure afterwards that no owner had taken them back.

use super::failure::trap_if;
use super::faults::latch;
use super::{Barrier, Block};
use crate::abi::{Commands, Control, Fault, Header, Scratch};
use crate::arch::{self, Strided};
use crate::sync::{has_reached, spin, Aborted};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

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
            // SeqCst: pairs with `revoke`. As these threads go on to post the header, it also
            // releases this rank's buffers to the peers that will read them.
            arch::fence(SeqCst);
            lease.is_revoked = block.launch.scratch.peer_failed().load(Relaxed) != 0;
        }
        lease
    }

    /// Fails if a peer has revoked its buffers. Once the block has also passed a barrier, it may
    /// use them.
    #[inline(always)]
    pub(crate) fn admit(&self) -> Result<(), Aborted> {
        // That peer cannot have completed a call that needs this block, so its notice ends the wait.
        self.block.spin(|| !self.is_revoked)
    }

    /// Takes the announcement back. The block must not have touched a peer's buffers.
    #[inline(always)]
    pub(crate) fn cancel(self) {
        self.claim_until(self.epoch);
    }

    /// Ends a visit to windows, after the barrier. A rank that has failed this call may have come to that
    /// barrier first, and have changed its window while others were still reading it.
    #[inline(always)]
    pub(crate) fn confirm(block: &Block) -> Result<(), Aborted> {
        for peer in block.share_of(block.launch.ranks) {
            // Acquire: the host will go on to read the peer's report. A notice comes before `revoke`'s fence,
            // and so before any such change. The block's reads are over, as it stored them before the barrier.
            match Fault::in_word(block.launch.scratch.peer_fault(peer).load(Acquire)) {
                Some(fault) if !block.call.is_before(fault.call()) => {
                    latch(block.launch.scratch, fault.during(block.call));
                    return Err(Aborted);
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn claim_until(&self, epoch: u64) {
        let launch = self.block.launch;
        for header_word in self.block.header_word_indices() {
            let peer = header_word / Header::WORDS;
            if header_word % Header::WORDS == 0 && peer != launch.rank {
                // Relaxed: an announcement is followed by a fence, and a cancellation publishes nothing.
                launch.scratch_of(peer).leased_until(self.block.index(), launch.rank).store(epoch, Relaxed);
            }
        }
    }
}

/// Ends the claim of a `block` that has given up, and so will not come to its barrier.
#[inline(never)]
pub(super) fn abandon(scratch: Scratch, control: Control, rank: u32, ranks: u32, block: u32) {
    // Relaxed: only this block writes it, before the barrier at which it gave up.
    let epoch = scratch.epoch(block).load(Relaxed);
    // Release: the block's accesses are over before an owner reuses its windows.
    arch::fence(Release);
    for peer in Strided::below(ranks).filter(|&peer| peer != rank) {
        control.scratch(peer).leased_until(block, rank).store(epoch, Relaxed);
    }
}

/// Keeps peers out of this rank's buffers for good, and returns once the first so many of their `blocks` have left them.
#[inline(always)]
pub(super) fn revoke(scratch: Scratch, control: Control, rank: u32, ranks: u32, blocks: u32) {
    let peers = || Strided::below(ranks).filter(move |&peer| peer != rank);
    for peer in peers() {
        control.scratch(peer).peer_failed().store(1, Relaxed);
    }
    // SeqCst: pairs with `announce`.
    arch::fence(SeqCst);
    for peer in peers() {
        for block in Strided::below(blocks) {
            let has_left = || {
                let until = scratch.leased_until(block, peer).load(Relaxed);
                // Acquire: the visitor's accesses are over before the buffers are reused.
                has_reached(scratch.arrived(block, peer).load(Acquire), until)
            };
            // Relaxed: a dead device has no accesses left to order.
            let is_dead = || control.dead().load(Relaxed) >> peer & 1 != 0;
            let _ =
                spin(has_left, |_| is_dead() || trap_if(control.commands().load(Relaxed) & Commands::END_DRAIN != 0));
        }
    }
}
