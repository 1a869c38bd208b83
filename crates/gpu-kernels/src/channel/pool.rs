// SPDX-License-Identifier: Apache-2.0
//! Gives connections with remote ranks their FIFOs' slots, from a pool whose size does not depend on the job's.
//!
//! A receiver takes incoming slots and *grants* them to the sender, which then takes outgoing slots of its own. The
//! counts of tiles belong to the pair, and run on whichever slots it has.
//!
//! - The first connections to carry a send or a receive *keep* their slots, up to half of the pool. From then on their
//!   senders need not wait for a grant.
//! - Any other connection *borrows* slots for one message, and only once both ends have begun it. Such a message
//!   needs nothing more in order to end, and one half of the pool is never kept. So every wait for slots ends.
//!
//! In a job that is no larger than the pool, each rank has the slots with its own number, and none of this happens.

use super::remote_channel::{requests, RemoteChannel, RemoteSignal};
use super::Endpoint;
use crate::abi::Network;
use crate::arch::{self, Strided};
use crate::call::Block;
use crate::sync::Aborted;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The right to one FIFO of a pool. From the top: the message that it was taken for, whether it is kept, and its index
/// plus one. Zero is none. A grant is a copy of the receiver's lease.
#[derive(Clone, Copy)]
struct Lease(u64);

impl Lease {
    const NONE: Lease = Lease(0);
    const KEPT: u64 = 1 << 15;
    const MESSAGE_SHIFT: u32 = 16;

    #[inline(always)]
    fn new(index: u32, is_kept: bool, message: u64) -> Lease {
        Lease(message << Lease::MESSAGE_SHIFT | if is_kept { Lease::KEPT } else { 0 } | u64::from(index + 1))
    }

    #[inline(always)]
    fn is_none(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    fn is_kept(self) -> bool {
        self.0 & Lease::KEPT != 0
    }

    /// Whether it may be used for the message with this number.
    #[inline(always)]
    fn covers(self, message: u64) -> bool {
        let is_for_it = (self.0 ^ message << Lease::MESSAGE_SHIFT) >> Lease::MESSAGE_SHIFT == 0;
        self.is_kept() || !self.is_none() && is_for_it
    }

    #[inline(always)]
    fn index(self) -> u32 {
        ((self.0 & (Lease::KEPT - 1)) as u32).wrapping_sub(1)
    }
}

#[inline(always)]
fn own_lease(network: &Network, end: Endpoint) -> Lease {
    // Relaxed: one thread writes it, before a barrier or in an earlier kernel.
    Lease(network.state.lease(end.peer, end.receives).load(Relaxed))
}

#[inline(always)]
fn grant_from(network: &Network, peer: u32) -> Lease {
    // Relaxed: it is only a number. The receiver had finished with those slots before it asked its proxy to send this.
    Lease(network.region.flag(network.region.grant(peer)).load(Relaxed))
}

/// Which FIFO of this rank's pool `end` has acquired.
#[inline(always)]
pub(super) fn own_index(network: &Network, end: Endpoint) -> u32 {
    if network.region.has_fifo_for_each_rank() {
        end.peer
    } else {
        own_lease(network, end).index()
    }
}

/// Which FIFO of its own pool `peer` has granted to this rank.
#[inline(always)]
pub(super) fn granted_index(network: &Network, peer: u32) -> u32 {
    if network.region.has_fifo_for_each_rank() {
        network.rank
    } else {
        grant_from(network, peer).index()
    }
}

/// A message that needs slots.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    /// Its place among all the messages of its end.
    pub(crate) message: u64,
    /// Whether the other end is known to have begun it.
    pub(crate) is_matched: bool,
    /// Whether more are likely on its connection than on others, which is not so in an all-to-all.
    pub(crate) deserves_keeping: bool,
}

/// Tries to get `end` all the slots that it needs, without waiting for the peer, and tells whether it has them.
#[inline(always)]
pub(crate) fn acquire(block: &Block, end: Endpoint, demand: Demand) -> Result<bool, Aborted> {
    let network = &block.launch.network;
    if network.region.has_fifo_for_each_rank() {
        return Ok(true);
    }
    let mut lease = own_lease(network, end);
    if lease.is_none() && end.receives {
        lease = take(network, end, demand, demand.deserves_keeping);
        if !lease.is_none() {
            let grant = RemoteSignal { offset: network.region.grant(network.rank), value: lease.0 };
            RemoteChannel::to(block, end.peer).signal(grant)?;
        }
    } else if lease.is_none() {
        // A sender keeps its own slots only under a grant that is kept, so one that has some needs no new grant.
        let grant = grant_from(network, end.peer);
        if grant.covers(demand.message) {
            lease = take(network, end, demand, grant.is_kept());
        }
    }
    if lease.is_none() || end.receives {
        return Ok(!lease.is_none());
    }
    // The proxy may still be sending the last holder's tiles from there. Relaxed: `take` has acquired this.
    Ok(requests(block).is_done(network.state.pool_last_request(lease.index()).load(Relaxed)))
}

#[inline(always)]
fn take(network: &Network, end: Endpoint, demand: Demand, wants_to_keep: bool) -> Lease {
    let fifos = network.region.pool_fifos;
    let keepable = if wants_to_keep { fifos / 2 } else { 0 };
    // First the lower half, to keep. Then all from the top down, to borrow.
    for attempt in Strided::below(keepable + if demand.is_matched { fifos } else { 0 }) {
        let is_kept = attempt < keepable;
        let index = if is_kept { attempt } else { fifos - 1 - (attempt - keepable) };
        let claim = network.state.pool_claim(index, end.receives);
        // Relaxed: it only spares an atomic operation.
        if claim.load(Relaxed) == 0 && claim.claim(1) {
            // Acquire: pairs with `release`, which may have been another thread's.
            arch::fence(Acquire);
            let lease = Lease::new(index, is_kept, demand.message);
            // Relaxed: as in `own_lease`.
            network.state.lease(end.peer, end.receives).store(lease.0, Relaxed);
            return lease;
        }
    }
    Lease::NONE
}

/// Gives back what `end` has borrowed, once this thread has published its message's last tile.
#[inline(always)]
pub(crate) fn release(network: &Network, end: Endpoint) {
    let lease = own_lease(network, end);
    if lease.is_none() || lease.is_kept() {
        return;
    }
    // Relaxed, but for the last store, which releases these and the block's use of the slots to the next holder.
    if !end.receives {
        network.state.pool_last_request(lease.index()).store(network.queue().tickets().load(Relaxed), Relaxed);
    }
    network.state.lease(end.peer, end.receives).store(Lease::NONE.0, Relaxed);
    network.state.pool_claim(lease.index(), end.receives).store(0, Release);
}
