// SPDX-License-Identifier: Apache-2.0
//! One end of a queue of tiles between two ranks of a job that spans hosts.
//!
//! Each end counts the tiles that it has moved, and tells the other. A near rank's slots are in the
//! receiver's scratch. A remote one's are in both ranks' ports, and the proxies copy between them.

use super::{rank_after, RemoteChannel, RemoteSignal};
use crate::abi::{FifoId, Launch, NETWORK_SLOTS, PAIR_SLOTS};
use crate::arch::{Address, Flag};
use crate::call::Block;
use crate::sync::{Aborted, PostFlag, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// A far receiver answers only every so many tiles, as each answer costs both proxies a system call.
const UNANSWERED: u32 = NETWORK_SLOTS / 2;
/// The tiles that a sender can always have ahead of its receiver and still send one more, in a ring or on a rail.
pub(crate) const LEAD: u32 = NETWORK_SLOTS - UNANSWERED;

/// One thread waits for a wire and advances it. Barriers separate that from the block's use of its slot.
#[derive(Clone, Copy)]
pub(crate) struct Wire {
    receives: bool,
    moved: Flag,
    theirs: Flag,
    slots: Address,
    slot_bytes: u32,
    depth: u32,
    /// `NEAR`, or the remote rank.
    peer: u32,
    /// The other end's `theirs`: an address if it is near, or else an offset in its port.
    signal: u64,
    /// The offset of a far receiver's slots.
    target: u64,
}

const NEAR: u32 = u32::MAX;

impl Wire {
    /// A block's wire to or from `peer`, its neighbour in its ring.
    #[inline(always)]
    pub(crate) fn in_ring(launch: &Launch, block: u32, peer: u32, receives: bool) -> Wire {
        let near = launch.network.table.index_in(launch.network.host, peer);
        if near >= launch.ranks {
            return Wire::far(launch, FifoId::Ring(block), FifoId::Ring(block), peer, receives);
        }
        let (own, other) = (launch.scratch.fifo(block, 0), launch.scratch_of(near).fifo(block, 0));
        let receiver = if receives { launch.scratch } else { launch.scratch_of(near) };
        Wire {
            receives,
            moved: if receives { own.received } else { own.sent },
            theirs: if receives { own.tail } else { own.head },
            slots: receiver.slot(launch.layout.ring, block * NETWORK_SLOTS),
            slot_bytes: launch.layout.ring.slot,
            depth: NETWORK_SLOTS,
            peer: NEAR,
            signal: if receives { other.head } else { other.tail }.address(),
            target: 0,
        }
    }

    /// A gateway's block's wire from the host before, or to the next.
    #[inline(always)]
    pub(crate) fn on_rail(launch: &Launch, block: u32, receives: bool) -> Wire {
        let (network, hosts) = (&launch.network, launch.network.table.hosts);
        let host = rank_after(network.host, if receives { hosts - 1 } else { 1 }, hosts);
        Wire::far(launch, FifoId::Rail(block), FifoId::Rail(block), network.table.member(host, launch.rank), receives)
    }

    /// The first block's wire to or from any rank. Sends and receives use it too, between calls.
    #[inline(always)]
    pub(crate) fn of_pair(launch: &Launch, peer: u32, receives: bool) -> Wire {
        let near = launch.network.table.index_in(launch.network.host, peer);
        if near >= launch.ranks {
            return Wire::of_far_pair(launch, peer, receives);
        }
        let (receiver, sender) = if receives { (launch.rank, near) } else { (near, launch.rank) };
        Wire {
            receives,
            moved: launch.scratch.tiles(0, receives, near),
            theirs: launch.scratch.peer_tiles(0, receives, near),
            slots: launch.scratch_of(receiver).slot(launch.layout.pairs, sender * PAIR_SLOTS as u32),
            slot_bytes: launch.layout.pairs.slot,
            depth: PAIR_SLOTS as u32,
            peer: NEAR,
            signal: launch.scratch_of(near).peer_tiles(0, !receives, launch.rank).address(),
            target: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn of_far_pair(launch: &Launch, peer: u32, receives: bool) -> Wire {
        Wire::far(launch, FifoId::Pair(peer), FifoId::Pair(launch.network.rank), peer, receives)
    }

    /// `track` is what this end calls the wire, and `their_track` what the other does.
    #[inline(always)]
    fn remote(launch: &Launch, track: FifoId, their_track: FifoId, peer: u32, receives: bool) -> Wire {
        let port = launch.network.region;
        Wire {
            receives,
            moved: launch.network.state.moved(track, receives),
            theirs: port.flag(port.peer_tiles(track, receives)),
            slots: port.address_of(port.slots(track, receives)),
            slot_bytes: port.slot_bytes(track),
            depth: NETWORK_SLOTS,
            peer,
            signal: port.peer_tiles(their_track, !receives),
            target: port.slots(their_track, true),
        }
    }

    #[inline(always)]
    fn moved(self) -> u64 {
        // Relaxed: only this block writes it, before a barrier or in an earlier kernel.
        self.moved.load(Relaxed)
    }

    #[inline(always)]
    fn offset_of(self, tile: u64) -> u64 {
        u64::from((tile as u32 & (self.depth - 1)) * self.slot_bytes)
    }

    /// Where the next tile is, or is to go.
    #[inline(always)]
    pub(crate) fn slot(self) -> Address {
        self.earlier_slot(0)
    }

    /// Where this end put the tile that it sent `ago` tiles before the next. A far wire leaves it there.
    #[inline(always)]
    pub(crate) fn earlier_slot(self, ago: u32) -> Address {
        self.slots + self.offset_of(self.moved().wrapping_sub(ago.into()))
    }

    /// The other end's count at which the next slot is full, for a receiver, or free, for a sender.
    #[inline(always)]
    fn awaited(self) -> u64 {
        self.moved().wrapping_add(1).wrapping_sub(if self.receives { 0 } else { self.depth.into() })
    }

    #[inline(always)]
    pub(super) fn is_ready(self) -> bool {
        WaitFlag(self.theirs).has_reached(self.awaited())
    }

    #[inline(always)]
    pub(crate) fn wait(self, block: &Block) -> Result<(), Aborted> {
        WaitFlag(self.theirs).wait_sparingly(block, self.awaited())
    }

    /// Counts a tile of `bytes`, which the block finished with before its last barrier.
    #[inline(always)]
    pub(crate) fn advance(self, block: &Block, bytes: u64) -> Result<(), Aborted> {
        self.advance_from(block, self.slot(), bytes)
    }

    /// The same for a tile at `source`. Unless that is its slot, the wire goes to a remote rank.
    #[inline(always)]
    pub(super) fn advance_from(self, block: &Block, source: Address, bytes: u64) -> Result<(), Aborted> {
        let tile = self.moved();
        let (value, offset) = (tile.wrapping_add(1), self.offset_of(tile));
        self.moved.store(value, Relaxed);
        if self.peer == NEAR {
            // SAFETY: it is the address of a flag in the peer's scratch.
            PostFlag(unsafe { Flag::at(self.signal) }).post(value);
            return Ok(());
        }
        if self.receives && value as u32 % UNANSWERED != 0 {
            return Ok(());
        }
        let (bytes, signal) =
            (if self.receives { 0 } else { bytes as u32 }, RemoteSignal { offset: self.signal, value });
        RemoteChannel::to(block, self.peer).put_with_signal(source, self.target + offset, bytes, signal)
    }
}

/// Runs `transfer` once the wires that are wanted are ready, and then advances them. The whole block
/// calls this, and `transfer` begins with a barrier.
#[inline(always)]
pub(crate) fn between_wires(
    block: &Block,
    (receives, sends): (bool, bool),
    bytes: u64,
    wire: impl Fn(bool) -> Wire,
    transfer: impl FnOnce() -> Result<(), Aborted>,
) -> Result<(), Aborted> {
    // The same threads have the same wires each time, so they see their own counts. Sends go first.
    let own_wires =
        || block.share_of(2).map(|end| end == 1).filter(|&end| if end { receives } else { sends }).map(&wire);
    for wire in own_wires() {
        wire.wait(block)?;
    }
    transfer()?;
    block.sync()?;
    for wire in own_wires() {
        wire.advance(block, bytes)?;
    }
    Ok(())
}
