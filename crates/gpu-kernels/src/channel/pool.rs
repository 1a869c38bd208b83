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
//! In a small job each remote rank has the slots with its own number for its first stripe, and the other stripes borrow those
//! that are left.

use super::remote_channel::{requests, RemoteChannel, RemoteSignal};
use super::RemoteEnd;
use crate::abi::Network;
use crate::arch::{self, Flag, Strided};
use crate::call::Block;
use crate::sync::Aborted;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The right to one FIFO of a pool. From the top: the message that it was taken for, whether it is kept, the index of the
/// FIFO that a sender was granted, and its own index plus one. Zero is none. A grant is a copy of the receiver's lease.
#[derive(Clone, Copy)]
struct Lease(u64);

impl Lease {
    const NONE: Lease = Lease(0);
    const KEPT: u64 = 1 << 15;
    const INDEX_BITS: u32 = 7;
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
        (self.0 as u32 % (1 << Lease::INDEX_BITS)).wrapping_sub(1)
    }

    /// A sender notes its `grant`, which is in host memory and so slow to read again.
    #[inline(always)]
    fn under(self, grant: Lease) -> Lease {
        Lease(self.0 | u64::from(grant.index()) << Lease::INDEX_BITS)
    }

    #[inline(always)]
    fn granted_index(self) -> u32 {
        (self.0 as u32 >> Lease::INDEX_BITS) % (1 << Lease::INDEX_BITS)
    }
}

/// All its accesses are relaxed: one thread writes it, before a barrier or in an earlier kernel.
#[inline(always)]
fn lease_word(network: &Network, end: RemoteEnd) -> Flag {
    network.state.lease(end.pair(network), end.receives)
}

#[inline(always)]
fn needs_no_lease(network: &Network, end: RemoteEnd) -> bool {
    network.region.pool.has_one_for_each_rank && end.stripe == 0
}

/// Which FIFO of this rank's pool `end` has acquired and, if it sends, which of its peer's.
#[inline(always)]
pub(super) fn indices(network: &Network, end: RemoteEnd) -> (u32, u32) {
    if needs_no_lease(network, end) {
        return (end.peer, network.rank);
    }
    let lease = Lease(lease_word(network, end).load(Relaxed));
    (lease.index(), lease.granted_index())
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
pub(crate) fn acquire(block: &Block, end: RemoteEnd, demand: Demand) -> Result<bool, Aborted> {
    let network = &block.launch.network;
    if needs_no_lease(network, end) {
        return Ok(true);
    }
    let mut lease = Lease(lease_word(network, end).load(Relaxed));
    if lease.is_none() {
        lease = if end.receives {
            take(block, end, demand, demand.deserves_keeping)
        } else {
            take_granted(block, end, demand)
        };
        if lease.is_none() {
            return Ok(false);
        }
        lease_word(network, end).store(lease.0, Relaxed);
        if end.receives {
            let grant = RemoteSignal { offset: network.region.grant(end.peers_pair(network)), value: lease.0 };
            RemoteChannel::to(block, end.peer).signal(grant)?;
        }
    }
    if end.receives {
        return Ok(true);
    }
    // The proxy may still be sending the last holder's tiles from there. Relaxed: `take` has acquired this.
    let last_request = network.state.pool_last_request(lease.index());
    let end_of_last = last_request.load(Relaxed);
    let is_free = end_of_last == 0 || requests(block).is_done(end_of_last);
    if is_free {
        // That spares the later steps a read of host memory.
        last_request.store(0, Relaxed);
    }
    Ok(is_free)
}

/// A sender keeps its own slots only under a grant that is kept, so one that has some needs no new grant.
#[inline(always)]
fn take_granted(block: &Block, end: RemoteEnd, demand: Demand) -> Lease {
    let network = &block.launch.network;
    // Relaxed: it is only a number. The receiver had finished with those slots before it asked its proxy to send this.
    let grant = Lease(network.region.flag(network.region.grant(end.pair(network))).load(Relaxed));
    let lease = if grant.covers(demand.message) { take(block, end, demand, grant.is_kept()) } else { Lease::NONE };
    if lease.is_none() {
        lease
    } else {
        lease.under(grant)
    }
}

#[inline(always)]
fn take(block: &Block, end: RemoteEnd, demand: Demand, wants_to_keep: bool) -> Lease {
    let (network, pool) = (&block.launch.network, block.launch.network.region.pool);
    let (fifos, keepable) = (u32::from(pool.fifos), if wants_to_keep { u32::from(pool.fifos) / 2 } else { 0 });
    let is_a_remote_ranks = |index| {
        let is_a_ranks = pool.has_one_for_each_rank && index < network.table.ranks;
        is_a_ranks && network.table.index_in(network.host, index) >= block.launch.ranks
    };
    // First the lower half, to keep. Then all from the top down, to borrow.
    for attempt in Strided::below(keepable + if demand.is_matched { fifos } else { 0 }) {
        let is_kept = attempt < keepable;
        let index = if is_kept { attempt } else { fifos - 1 - (attempt - keepable) };
        let claim = network.state.pool_claim(index, end.receives);
        // Relaxed: it only spares an atomic operation.
        if claim.load(Relaxed) == 0 && !is_a_remote_ranks(index) && claim.claim(1) {
            // Acquire: pairs with `release`, which may have been another thread's.
            arch::fence(Acquire);
            return Lease::new(index, is_kept, demand.message);
        }
    }
    Lease::NONE
}

/// Gives back what `end` has borrowed, once this thread has published its message's last tile.
#[inline(always)]
pub(crate) fn release(network: &Network, end: RemoteEnd) {
    let lease = Lease(lease_word(network, end).load(Relaxed));
    if lease.is_none() || lease.is_kept() {
        return;
    }
    // Relaxed, but for the last store, which releases these and the block's use of the slots to the next holder.
    if !end.receives {
        network.state.pool_last_request(lease.index()).store(network.queue().tickets().load(Relaxed), Relaxed);
    }
    lease_word(network, end).store(Lease::NONE.0, Relaxed);
    network.state.pool_claim(lease.index(), end.receives).store(0, Release);
}
