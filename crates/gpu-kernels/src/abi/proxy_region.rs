// SPDX-License-Identifier: Apache-2.0
//! Pinned host memory that the built-in calls share with their proxy. It is laid out alike on every rank, so a sender
//! knows the offset of whatever it writes to.
//!
//! | part | written by | holds |
//! |---|---|---|
//! | the proxy context | kernels and the proxy | the queue of requests, and which ranks have gone |
//! | the incoming part | remote ranks, through the proxy | signals, grants, labels, counts of tiles, mailboxes, FIFOs' slots, and the inbox |
//! | the outgoing part | kernels | the slots that tiles are sent from |
//!
//! A block has two *mailboxes* on each link of the [tree](super::HostTree), for even calls and for odd. Each takes a
//! header, and the tile of a small call right behind it. They need no credit: a rank that has completed a call knows that all
//! have finished the one before.

use super::{link_slots, CallNumber, FifoId, HostTree, ProxyQueue, INBOX_BYTES, NETWORK_SLOTS};
use crate::arch::{Address, Flag};
use core::ops::Range;

const GONE: u64 = ProxyQueue::host_bytes(ProxyRegion::QUEUE_DEPTH);
/// Two words, and the signal that follows them.
const RECORD_BYTES: u64 = 24;
/// The room for a header before a tile. It keeps the tile aligned to a cache line.
const PREFIX: u32 = 128;

/// How many slots a block has on the links before `link`.
#[inline(always)]
fn slots_before(link: u32) -> u32 {
    link.min(1) * link_slots(0) + link.saturating_sub(1) * link_slots(1)
}

/// A handle to a proxy region. FIFOs, peers, blocks and links given to its methods exist.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ProxyRegion {
    address: Address,
    ranks: u16,
    links: u16,
    /// The most blocks that a collective may have.
    pub blocks: u32,
    /// The bytes in a slot of a ring's or a link's FIFO.
    pub tile: u32,
    /// The same for a FIFO of the pool.
    pub pool_tile: u32,
    /// How many FIFOs the pool has in each direction.
    pub pool_fifos: u32,
    /// The size of the inbox, which all remote ranks share.
    inbox_bytes: u32,
}

impl ProxyRegion {
    /// The requests that the queue holds.
    pub const QUEUE_DEPTH: u32 = 256;

    /// Lays out a region of at most `scratch` bytes, unless slots would be empty. It is not yet anywhere. Hosts that have more
    /// links than there is room for get fewer `blocks`, so that tiles stay as they are.
    pub fn new(ranks: u32, hosts: u32, blocks: u32, pool_fifos: u32, scratch: u32, largest_tile: u32) -> ProxyRegion {
        let slot_bytes = |room: u64, slots: u32| {
            let bytes = (room / u64::from(slots.max(1))).min(largest_tile.into()) as u32;
            bytes.max(16) & if bytes < 128 { !15 } else { !127 }
        };
        let (scratch, links) = (u64::from(scratch), HostTree::new(hosts).links());
        // Collectives have half. A block's share of that has room for the links of 1,024 hosts, and one block takes it all if it must.
        let usual_tile = slot_bytes(scratch / 16 * 7, 32 * blocks);
        let tile = usual_tile.min(slot_bytes(scratch / 2, 2 * NETWORK_SLOTS + 3 * links));
        let (ranks, links, pool_fifos) = (ranks as u16, links as u16, pool_fifos.min(ranks));
        let one_block = ProxyRegion { ranks, links, blocks: 1, tile, pool_fifos, ..ProxyRegion::default() };
        let block_bytes = one_block.block_bytes(true) + one_block.block_bytes(false);
        let share = u64::from(32 * blocks) * u64::from(slot_bytes(scratch / 2, 32 * blocks));
        let without_pool =
            ProxyRegion { blocks: (scratch / 2 / block_bytes).clamp(1, blocks.into()) as u32, ..one_block };
        // What they leave of their share goes unused, so that the pool does not depend on the number of hosts.
        let scratch_left = scratch.saturating_sub(share.saturating_sub(u64::from(without_pool.blocks) * block_bytes));
        // Each rank of the job takes 112 bytes of flags. They come out of the inbox's share, so that tiles do not depend on the
        // job's size. A small pool has large tiles, and can spare more.
        let spare = (scratch / if pool_fifos <= 12 { 8 } else { 16 }).saturating_sub(without_pool.first_slot(true));
        let room = scratch_left.saturating_sub(without_pool.bytes() + spare);
        let without_inbox = ProxyRegion { pool_tile: slot_bytes(room, 2 * NETWORK_SLOTS * pool_fifos), ..without_pool };
        // Records leave gaps as they come and go, so it is of use to have more than they can fill.
        let inbox_bytes = scratch_left.saturating_sub(without_inbox.bytes()).min(2 * u64::from(ranks) * INBOX_BYTES);
        ProxyRegion { inbox_bytes: inbox_bytes as u32 & !127, ..without_inbox }
    }

    #[inline(always)]
    fn ranks(self) -> u32 {
        self.ranks.into()
    }

    /// The most bytes of a tile that fit a mailbox.
    #[inline(always)]
    pub fn mailbox_tile(self) -> u32 {
        (self.tile / 7 * 2) & !127 | if self.tile < 448 { 16 } else { 0 }
    }

    /// # Safety
    /// `address` holds `bytes` zeroes aligned to 128, which the host and the device see at that
    /// address for as long as the handle is used.
    pub unsafe fn at(self, address: Address) -> ProxyRegion {
        ProxyRegion { address, ..self }
    }

    /// Whether the pool is large enough for each rank to have the FIFO with its own number.
    #[inline(always)]
    pub fn has_fifo_for_each_rank(self) -> bool {
        self.pool_fifos == self.ranks()
    }

    #[inline(always)]
    fn mailbox_signals(self) -> u64 {
        GONE + u64::from(self.ranks()) * 8
    }

    /// The offsets of the words that may all start at any one value.
    #[inline(always)]
    pub fn counters(self) -> Range<u64> {
        let labels = self.next_record_offset(self.ranks());
        labels..labels + 2 * u64::from(self.ranks()) * RECORD_BYTES + FifoId::count(self.ranks(), self.blocks) * 16
    }

    /// The offsets that remote ranks may write to.
    pub fn incoming(self) -> Range<u64> {
        self.mailbox_signals()..self.first_slot(false)
    }

    /// The size of the whole region.
    pub fn bytes(self) -> u64 {
        self.pool_slots(self.pool_fifos, false)
    }

    /// Where the byte at `offset` is.
    #[inline(always)]
    pub fn address_of(self, offset: u64) -> Address {
        self.address + offset
    }

    #[inline(always)]
    pub(crate) fn flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is that of one of the region's flags.
        unsafe { Flag::at(self.address_of(offset)) }
    }

    /// From the proxy: set once `peer` has left, and all that it sent has landed.
    #[inline(always)]
    pub fn gone(self, peer: u32) -> Flag {
        self.flag(GONE + u64::from(peer) * 8)
    }

    /// The offset of the signal that a mailbox is full. One more block's serve a barrier at the end of a call.
    #[inline(always)]
    pub(crate) fn mailbox_signal(self, block: u32, link: u32, call: CallNumber) -> u64 {
        self.mailbox_signals() + (u64::from(block * u32::from(self.links) + link) * 2 + call.parity()) * 8
    }

    /// The offset of the word in which `peer` says which FIFO of its pool this rank may write to.
    #[inline(always)]
    pub(crate) fn grant(self, peer: u32) -> u64 {
        self.mailbox_signal(self.blocks + 1, 0, CallNumber::new(0)) + u64::from(peer) * 8
    }

    /// The offset of a word that a remote rank sets after its `ask`. The proxy clears it.
    #[inline(always)]
    pub fn doorbell(self) -> u64 {
        self.grant(self.ranks())
    }

    #[inline(always)]
    fn inbox_word(self, which: u32, peer: u32) -> u64 {
        self.doorbell() + u64::from(1 + which * self.ranks() + peer) * 8
    }

    /// The offset of one more than the bytes that `peer` asks to buffer here, or zero. The proxy clears it.
    #[inline(always)]
    pub fn ask(self, peer: u32) -> u64 {
        self.inbox_word(0, peer)
    }

    /// The offset of `peer`'s [`Answer`](super::Answer) to this rank's latest ask.
    #[inline(always)]
    pub fn answer(self, peer: u32) -> u64 {
        self.inbox_word(1, peer)
    }

    /// The offset of how many records `peer` has freed. It says so when it frees one after a refusal.
    #[inline(always)]
    pub fn peer_freed(self, peer: u32) -> u64 {
        self.inbox_word(2, peer)
    }

    #[inline(always)]
    fn next_record_offset(self, peer: u32) -> u64 {
        self.inbox_word(3, peer)
    }

    /// From the proxy: the offset of the oldest [`Record`](super::Record) that `peer` has here, or zero.
    #[inline(always)]
    pub fn next_record(self, peer: u32) -> Flag {
        self.flag(self.next_record_offset(peer))
    }

    /// The offsets of the inbox.
    pub fn inbox(self) -> Range<u64> {
        self.first_slot(false) - u64::from(self.inbox_bytes)..self.first_slot(false)
    }

    /// The offset of the two latest labels from `peer`'s end of a connection, and of their count after them.
    #[inline(always)]
    pub(crate) fn labels(self, peer: u32, receives: bool) -> u64 {
        self.counters().start + u64::from(2 * peer + u32::from(receives)) * RECORD_BYTES
    }

    /// The offset of the count of tiles that the other end has moved.
    #[inline(always)]
    pub(crate) fn peer_count(self, fifo: FifoId, receives: bool) -> u64 {
        self.labels(self.ranks(), false) + fifo.index(self.blocks) * 16 + u64::from(receives) * 8
    }

    #[inline(always)]
    fn incoming_slots(self) -> u32 {
        // A job uses either links' FIFOs or a ring's, so they share their slots.
        slots_before(self.links.into()).max(NETWORK_SLOTS)
    }

    /// A block's slots and mailboxes for tiles that come in, or its slots for those that go out.
    #[inline(always)]
    fn block_bytes(self, receives: bool) -> u64 {
        let mailboxes = 2 * u32::from(self.links) * (PREFIX + self.mailbox_tile());
        u64::from(if receives {
            self.incoming_slots() * self.tile + mailboxes
        } else {
            NETWORK_SLOTS * (PREFIX + self.tile)
        })
    }

    #[inline(always)]
    fn first_slot(self, receives: bool) -> u64 {
        let others = self.pool_fifos * self.pool_tile * NETWORK_SLOTS + self.inbox_bytes;
        let incoming_bytes =
            if receives { 0 } else { u64::from(self.blocks) * self.block_bytes(true) + u64::from(others) };
        ((self.counters().end + 127) & !127) + incoming_bytes
    }

    /// The offset of the slots of a block's FIFO in a ring, for tiles that come in or for those that go out.
    #[inline(always)]
    pub(crate) fn slots(self, block: u32, receives: bool) -> u64 {
        self.first_slot(receives) + u64::from(block) * self.block_bytes(receives)
    }

    /// The offset of the slot to which a link's tile of this `step` comes.
    #[inline(always)]
    pub(crate) fn link_slot(self, block: u32, link: u32, step: u64) -> u64 {
        self.slots(block, true) + u64::from((slots_before(link) + (step as u32 & (link_slots(link) - 1))) * self.tile)
    }

    /// The offset of a mailbox's tile. There is room for a header before it.
    #[inline(always)]
    pub(crate) fn mailbox(self, block: u32, link: u32, call: CallNumber) -> u64 {
        let earlier = (2 * link + call.parity() as u32) * (PREFIX + self.mailbox_tile());
        self.slots(block, true) + u64::from(self.incoming_slots() * self.tile + earlier + PREFIX)
    }

    /// The same for the slot from which a block sends its tile with this `number`, on whichever link.
    #[inline(always)]
    pub(crate) fn outgoing_slot(self, block: u32, number: u32) -> u64 {
        self.slots(block, false) + u64::from(number % NETWORK_SLOTS * (PREFIX + self.tile) + PREFIX)
    }

    /// The offset of the slots of the pool's FIFO with this `index`.
    #[inline(always)]
    pub(crate) fn pool_slots(self, index: u32, receives: bool) -> u64 {
        self.slots(self.blocks, receives) + u64::from(index * self.pool_tile * NETWORK_SLOTS)
    }
}
