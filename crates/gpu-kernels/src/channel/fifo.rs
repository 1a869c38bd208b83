// SPDX-License-Identifier: Apache-2.0
//! One end of a FIFO of tiles between two ranks.
//!
//! Each end counts the tiles that it has moved, and tells the other: the sender's count says which slots are full, and
//! the receiver's is the credit that frees them. Over a memory link the slots are in the receiver's scratch. Over a
//! proxy link each end has slots in its proxy region, and the proxies copy between them.

use super::remote_channel::{RemoteChannel, RemoteSignal};
use super::{pool, Endpoint, RemoteEnd};
use crate::abi::{Area, FifoId, Launch, FIFO_SLOTS, NETWORK_SLOTS, PAIR_SLOTS};
use crate::arch::{Address, Flag};
use crate::call::Block;
use crate::sync::{sparingly, Aborted, PostFlag, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// A remote receiver sends a credit only every so many tiles, as each costs both proxies a system call.
const CREDIT_PERIOD: u32 = NETWORK_SLOTS / 2;
/// The tiles that a sender can always have ahead of its receiver and still send one more, in a ring.
pub(crate) const TILES_IN_FLIGHT: u32 = NETWORK_SLOTS - CREDIT_PERIOD;

/// A longer run of tiles would no longer fit a core's cache, as the proxy copies it.
const RUN_BYTES: u32 = 256 << 10;

/// What a slot holds.
#[derive(Clone, Copy)]
pub(crate) enum Protocol {
    /// Plain payload, which a count behind a fence announces.
    Simple,
    /// LL lines, which announce themselves. Only for memory links.
    Ll,
}

/// Where the FIFO's parts are. Its user keeps the count, which is the number of the next tile: its *step*.
///
/// One thread waits for a FIFO and advances it. Barriers separate that from the block's use of the slot.
#[derive(Clone, Copy)]
pub(crate) struct Fifo {
    receives: bool,
    own_count: Flag,
    peer_count: Flag,
    slots: Address,
    slot_bytes: u32,
    /// A power of two.
    depth: u32,
    link: Link,
}

/// How this end reaches the other. It is no enum, as the kernel compiler would keep that in local memory.
#[derive(Clone, Copy)]
struct Link {
    /// The remote rank, or `Link::MEMORY`.
    peer: u32,
    /// The other end's `peer_count`: an address, or an offset in its proxy region.
    count: u64,
    /// The offset of a remote receiver's slots.
    slots: u64,
}

impl Link {
    const MEMORY: u32 = u32::MAX;

    #[inline(always)]
    fn memory(count: Flag) -> Link {
        Link { peer: Link::MEMORY, count: count.address(), slots: 0 }
    }

    #[inline(always)]
    fn is_memory(self) -> bool {
        self.peer == Link::MEMORY
    }
}

impl Fifo {
    /// A block's FIFO from the previous rank in the ring of a job with one host, or to the next.
    #[inline(always)]
    pub(crate) fn in_host_ring(launch: &Launch, block: u32, protocol: Protocol, receives: bool) -> Fifo {
        let end = Endpoint { peer: if receives { launch.ring.previous } else { launch.ring.next }.into(), receives };
        Fifo::in_local_ring(launch, block, protocol, FIFO_SLOTS as u32, end)
    }

    /// A block's FIFO to or from a neighbour in its ring, in a job that spans hosts.
    #[inline(always)]
    pub(crate) fn in_network_ring(launch: &Launch, block: u32, end: Endpoint) -> Fifo {
        let index = launch.network.table.index_in(launch.network.host, end.peer);
        if index < launch.ranks {
            Fifo::in_local_ring(launch, block, Protocol::Simple, NETWORK_SLOTS, Endpoint { peer: index, ..end })
        } else {
            Fifo::in_remote_ring(launch, block, end)
        }
    }

    /// The FIFO of a reduction in rank order, to or from any rank of a job that spans hosts.
    #[inline(always)]
    pub(crate) fn of_pair(launch: &Launch, end: Endpoint) -> Fifo {
        let index = launch.network.table.index_in(launch.network.host, end.peer);
        if index < launch.ranks {
            let end = Endpoint { peer: index, ..end };
            // It counts tiles with the first block's messages, whose slots may hold a buffered one.
            let ((receiver, sender), area) = (end.ranks(launch.rank), launch.layout.ring_lines);
            let slots = launch.scratch_of(receiver).slot(area, sender * PAIR_SLOTS as u32);
            Fifo { slots, slot_bytes: area.slot, ..Fifo::of_local_pair(launch, 0, end) }
        } else {
            Fifo::of_remote_pair(launch, RemoteEnd::new(end, 0))
        }
    }

    /// A block's FIFO to or from a rank of its host.
    #[inline(always)]
    pub(super) fn of_local_pair(launch: &Launch, block: u32, end: Endpoint) -> Fifo {
        let Endpoint { peer, receives } = end;
        let (receiver, sender) = end.ranks(launch.rank);
        let first_slot = (sender * launch.layout.message_blocks() + block) * PAIR_SLOTS as u32;
        Fifo {
            receives,
            own_count: launch.scratch().tiles(block, receives, peer),
            peer_count: launch.scratch().peer_tiles(block, receives, peer),
            slots: launch.scratch_of(receiver).slot(launch.layout.pairs, first_slot),
            slot_bytes: launch.layout.pairs.slot,
            depth: PAIR_SLOTS as u32,
            link: Link::memory(launch.scratch_of(peer).peer_tiles(block, !receives, launch.rank)),
        }
    }

    /// Its slots may be used only while `end` has them from the pool.
    #[inline(always)]
    pub(crate) fn of_remote_pair(launch: &Launch, end: RemoteEnd) -> Fifo {
        let (network, region) = (&launch.network, launch.network.region);
        let (id, receives) = (FifoId::Pair(end.pair(network)), end.receives);
        let (own, granted) = pool::indices(network, end);
        Fifo {
            receives,
            own_count: network.state.count(id, receives),
            peer_count: region.flag(region.peer_count(id, receives)),
            slots: region.slot_at(region.pool_slots(own, receives)),
            slot_bytes: region.pool_tile,
            depth: NETWORK_SLOTS,
            link: Link {
                peer: end.peer,
                count: region.peer_count(FifoId::Pair(end.peers_pair(network)), !receives),
                slots: region.pool_slots(granted, true),
            },
        }
    }

    #[inline(always)]
    fn in_local_ring(launch: &Launch, block: u32, protocol: Protocol, depth: u32, end: Endpoint) -> Fifo {
        let area: Area = match protocol {
            Protocol::Simple => launch.layout.ring,
            Protocol::Ll => launch.layout.ring_lines,
        };
        let (receives, peer) = (end.receives, launch.scratch_of(end.peer));
        let (own, theirs) = (launch.scratch().fifo(block, protocol as u64), peer.fifo(block, protocol as u64));
        Fifo {
            receives,
            own_count: if receives { own.received } else { own.sent },
            peer_count: if receives { own.tail } else { own.head },
            slots: if receives { launch.scratch() } else { peer }.slot(area, block * depth),
            slot_bytes: area.slot,
            depth,
            link: Link::memory(if receives { theirs.head } else { theirs.tail }),
        }
    }

    #[inline(always)]
    fn in_remote_ring(launch: &Launch, block: u32, Endpoint { peer, receives }: Endpoint) -> Fifo {
        let (region, id) = (launch.network.region, FifoId::Ring(block));
        Fifo {
            receives,
            own_count: launch.network.state.count(id, receives),
            peer_count: region.flag(region.peer_count(id, receives)),
            slots: region.slot_at(region.block_slots(block, receives)),
            slot_bytes: region.tile,
            depth: NETWORK_SLOTS,
            link: Link { peer, count: region.peer_count(id, !receives), slots: region.block_slots(block, true) },
        }
    }

    /// The step that was last stored.
    #[inline(always)]
    pub(crate) fn step(self) -> u64 {
        // Relaxed: only its block writes it, before a barrier or in an earlier kernel.
        self.own_count.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn store_step(self, step: u64) {
        // Relaxed: as in `step`.
        self.own_count.store(step, Relaxed);
    }

    #[inline(always)]
    pub(super) fn slot_bytes(self) -> u32 {
        self.slot_bytes
    }

    #[inline(always)]
    pub(super) fn depth(self) -> u64 {
        self.depth.into()
    }

    #[inline(always)]
    fn offset_of(self, step: u64) -> u64 {
        u64::from((step as u32 & (self.depth - 1)) * self.slot_bytes)
    }

    /// Where the tile of `step` is, or is to go. A proxy link leaves a tile that it has sent in its slot.
    #[inline(always)]
    pub(crate) fn slot(self, step: u64) -> Address {
        self.slots + self.offset_of(step)
    }

    /// How far this end may be ahead of the other's count.
    #[inline(always)]
    fn lead(self) -> u64 {
        if self.receives {
            0
        } else {
            self.depth()
        }
    }

    /// Whether the slot of `step` is full, for a receiver, or free, for a sender.
    #[inline(always)]
    pub(super) fn is_ready(self, step: u64) -> bool {
        WaitFlag(self.peer_count).has_reached(step.wrapping_add(1).wrapping_sub(self.lead()))
    }

    /// For a proxy link: the bytes of the *run* of slots from `step` on that are ready, and that can move as one. Each step of
    /// a message costs several trips to host memory, which one tile is too small to pay for. A run ends where a credit is due,
    /// so its slots lie side by side.
    #[inline(always)]
    pub(super) fn ready_bytes(self, step: u64) -> u32 {
        let ready = WaitFlag(self.peer_count).lead_over(step.wrapping_sub(self.lead()));
        let most = RUN_BYTES.checked_div(self.slot_bytes).unwrap_or(0).max(1);
        ready.max(0).min(most.min(CREDIT_PERIOD - step as u32 % CREDIT_PERIOD).into()) as u32 * self.slot_bytes
    }

    /// Whether a sender's tiles have all been read. The caller goes on to an acquire fence.
    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        // Relaxed, for that reason.
        self.peer_count.load(Relaxed) == self.step()
    }

    #[inline(always)]
    pub(crate) fn wait(self, block: &Block, step: u64) -> Result<(), Aborted> {
        if self.link.is_memory() {
            block.spin(|| self.is_ready(step))
        } else {
            block.spin(sparingly(|| self.is_ready(step)))
        }
    }

    /// Ends `step`, whose slot the block finished with before its last barrier, and tells the other end. A sender's
    /// tile has so many `bytes`.
    #[inline(always)]
    pub(crate) fn advance(self, block: &Block, step: u64, bytes: u64) -> Result<(), Aborted> {
        self.advance_run(block, (step, 1), self.slot(step), bytes)
    }

    /// The same for a run of so many `tiles` at `source`. Only a proxy link can send tiles that are not in their slots.
    #[inline(always)]
    pub(super) fn advance_run(
        self,
        block: &Block,
        (step, tiles): (u64, u32),
        source: Address,
        bytes: u64,
    ) -> Result<(), Aborted> {
        let next = step.wrapping_add(tiles.into());
        self.store_step(next);
        if self.link.is_memory() {
            self.memory_link().post(next);
            return Ok(());
        }
        let channel = RemoteChannel::to(block, self.link.peer);
        let signal = RemoteSignal { offset: self.link.count, value: next };
        if !self.receives {
            channel.put_with_signal(source, self.link.slots + self.offset_of(step), bytes, signal).map(drop)
        } else if next as u32 % CREDIT_PERIOD == 0 {
            channel.signal(signal)
        } else {
            Ok(())
        }
    }

    /// Where a memory link's other end looks for this one's count, for those who post it late or without a fence.
    #[inline(always)]
    pub(super) fn memory_link(self) -> PostFlag {
        // SAFETY: it is the address of a flag in the peer's scratch.
        PostFlag(unsafe { Flag::at(self.link.count) })
    }
}
