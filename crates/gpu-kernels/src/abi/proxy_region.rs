// SPDX-License-Identifier: Apache-2.0
//! The memory that the built-in calls share with their proxy. It is laid out alike on every rank, so a sender knows the
//! offset of whatever it writes to.
//!
//! | part | in | written by | holds |
//! |---|---|---|---|
//! | the proxy context | pinned host memory | kernels and the proxy | the queue of requests, which ranks have gone, and outboxes |
//! | the incoming words | the same | remote ranks | [mailboxes](Mailbox), grants, labels, counts of tiles, and the inbox |
//! | the incoming slots | the same, or GPU memory | remote ranks | FIFOs' slots, and the tiles that go with a mailbox but not in it |
//! | the outgoing slots | as the incoming ones | kernels | the slots that tiles are sent from |

use super::{link_slots, CallNumber, FifoId, HostTree, Mailbox, ProxyQueue, INBOX_BYTES, NETWORK_SLOTS};
use crate::arch::{Address, Flag};
use core::ops::Range;

const GONE: u64 = ProxyQueue::host_bytes(ProxyRegion::QUEUE_DEPTH);
/// Two words, and the signal that follows them.
const RECORD_BYTES: u64 = 24;
/// A larger tile would give a block's threads more than one line each, and every line is a read of host memory.
const LARGEST_LINES_TILE: u32 = 2048;

/// How many slots a block has on the links before `link`.
#[inline(always)]
fn slots_before(link: u32) -> u32 {
    link.min(1) * link_slots(0) + link.saturating_sub(1) * link_slots(1)
}

#[inline(always)]
fn whole_cache_lines(offset: u64) -> u64 {
    (offset + 127) & !127
}

/// The FIFOs that a rank has in each direction for messages with remote ranks.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Pool {
    /// How many there are.
    pub fifos: u8,
    /// The most *stripes* that a message is cut into, each of which has a connection of its own. It is a power of two.
    pub stripes: u8,
    /// Whether each remote rank has the FIFO with its own number, for its first stripe.
    pub has_one_for_each_rank: bool,
}

/// A handle to a proxy region. FIFOs, peers, blocks and links given to its methods exist.
///
/// A *pair* is a stripe's connection with a rank, in both directions. Its number is the rank's, plus the job's size for each
/// stripe before it.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ProxyRegion {
    address: Address,
    /// Where the region would begin, if all of it were in the slots' memory.
    slots_origin: Address,
    ranks: u16,
    links: u16,
    /// The most blocks that a collective may have.
    pub blocks: u32,
    /// The bytes in a slot of a ring's or a link's FIFO.
    pub tile: u32,
    /// The same for a FIFO of the pool.
    pub pool_tile: u32,
    /// The size of the inbox, which all remote ranks share.
    inbox_bytes: u32,
    #[allow(missing_docs)]
    pub pool: Pool,
}

impl ProxyRegion {
    /// The requests that the queue holds.
    pub const QUEUE_DEPTH: u32 = 256;

    /// Lays out a region of at most `scratch` bytes, unless slots would be empty. It is not yet anywhere. Hosts that have more
    /// links than there is room for get fewer `blocks`, so that tiles stay as they are.
    pub fn new(ranks: u32, hosts: u32, blocks: u32, pool: Pool, scratch: u32, largest_tile: u32) -> ProxyRegion {
        let slot_bytes = |room: u64, slots: u32| {
            let bytes = (room / u64::from(slots.max(1))).min(largest_tile.into()) as u32;
            bytes.max(16) & if bytes < 128 { !15 } else { !127 }
        };
        let (scratch, links) = (u64::from(scratch), HostTree::new(hosts).links());
        // Collectives have half. A block's share of that has room for the links of 1,024 hosts, and one block takes it all if it must.
        let usual_tile = slot_bytes(scratch / 16 * 7, 32 * blocks);
        let tile = usual_tile.min(slot_bytes(scratch / 2, 2 * NETWORK_SLOTS + 3 * links));
        let (ranks, links) = (ranks as u16, links as u16);
        let all_blocks = ProxyRegion { ranks, links, blocks, tile, pool, ..ProxyRegion::default() };
        let block_bytes = all_blocks.block_bytes(true) + all_blocks.block_bytes(false);
        let share = u64::from(32 * blocks) * u64::from(slot_bytes(scratch / 2, 32 * blocks));
        let blocks = ((scratch / 2).saturating_sub(all_blocks.extra_bytes()) / block_bytes).clamp(1, blocks.into());
        let without_pool = ProxyRegion { blocks: blocks as u32, ..all_blocks };
        // What they leave of their share goes unused, so that the pool does not depend on the number of hosts.
        let unused = share.saturating_sub(blocks * block_bytes + without_pool.extra_bytes());
        let scratch_left = scratch.saturating_sub(unused);
        // Each rank of the job takes 112 bytes of flags. They come out of the inbox's share, so that tiles do
        // not depend on the job's size. A small pool has large tiles, and can spare more.
        let flags = without_pool.first_slot(true) - without_pool.extra_bytes();
        let spare = (scratch / if pool.fifos <= 12 { 8 } else { 16 }).saturating_sub(flags);
        let room = scratch_left.saturating_sub(without_pool.bytes() + spare);
        let pool_tile = slot_bytes(room, 2 * NETWORK_SLOTS * u32::from(pool.fifos));
        let without_inbox = ProxyRegion { pool_tile, ..without_pool };
        // Records leave gaps as they come and go, so it is of use to have more than they can fill.
        let inbox_bytes = scratch_left.saturating_sub(without_inbox.bytes()).min(2 * u64::from(ranks) * INBOX_BYTES);
        ProxyRegion { inbox_bytes: inbox_bytes as u32 & !127, ..without_inbox }
    }

    #[inline(always)]
    fn ranks(self) -> u32 {
        self.ranks.into()
    }

    /// How many pairs it has words for.
    #[inline(always)]
    pub fn pairs(self) -> u32 {
        self.ranks() * u32::from(self.pool.stripes)
    }

    /// The most bytes of a tile that go with a mailbox.
    #[inline(always)]
    pub fn mailbox_tile(self) -> u32 {
        (self.tile / 7 * 2) & !127 | if self.tile < 448 { 16 } else { 0 }
    }

    /// The most that go in its lines, which only the first block's mailboxes have room for.
    #[inline(always)]
    pub fn lines_tile(self) -> u32 {
        (self.mailbox_tile() / 4).clamp(16, LARGEST_LINES_TILE) & !15
    }

    /// # Safety
    /// `address` holds zeroes as far as the `slots` begin, which the host and the device both see there. The device sees the
    /// slots at `slots`. Both are aligned to 128, and stay for as long as the handle is used.
    pub unsafe fn at(self, address: Address, slots: Address) -> ProxyRegion {
        ProxyRegion { address, slots_origin: slots.wrapping_sub(self.slots().start), ..self }
    }

    /// The offsets of the words that may all start at any one value.
    #[inline(always)]
    pub fn counters(self) -> Range<u64> {
        let labels = self.next_record_offset(self.ranks());
        labels..labels + 2 * u64::from(self.pairs()) * RECORD_BYTES + FifoId::count(self.pairs(), self.blocks) * 16
    }

    /// The offsets that remote ranks may write to.
    pub fn incoming(self) -> Range<u64> {
        self.first_box(true, 0)..self.first_slot(false)
    }

    /// The offsets of all slots, which may be in other memory than the rest. Nothing follows them.
    pub fn slots(self) -> Range<u64> {
        self.first_slot(true)..self.bytes()
    }

    /// The offsets of the pool's incoming slots. No others hold anything between launches, but these may have the first tiles
    /// of a buffered message.
    pub fn incoming_pool(self) -> Range<u64> {
        self.pool_slots(0, true)..self.first_slot(false)
    }

    /// The size of the whole region.
    pub fn bytes(self) -> u64 {
        self.pool_slots(self.pool.fifos.into(), false)
    }

    /// Where the byte at `offset` is, if that is before the slots.
    #[inline(always)]
    pub fn address_of(self, offset: u64) -> Address {
        self.address + offset
    }

    /// The same for one in a slot.
    #[inline(always)]
    pub(crate) fn slot_at(self, offset: u64) -> Address {
        self.slots_origin.wrapping_add(offset)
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

    /// The size of all blocks' mailboxes, or outboxes, for the calls of one parity. One more block's serve a barrier at the
    /// end of a call.
    #[inline(always)]
    pub(crate) fn boxes_bytes(self) -> u32 {
        u32::from(self.links) * (Mailbox::bytes(self.lines_tile()) + self.blocks * Mailbox::bytes(0))
    }

    /// What else comes out of the collectives' share: those of both kinds and parities, and the words of the later stripes.
    fn extra_bytes(self) -> u64 {
        4 * u64::from(self.boxes_bytes()) + u64::from(self.pairs() - self.ranks()) * (2 * RECORD_BYTES + 24)
    }

    /// Where those begin: mailboxes for what the rank `receives`, and otherwise outboxes.
    #[inline(always)]
    pub(crate) fn first_box(self, receives: bool, parity: u64) -> u64 {
        let earlier = 2 * u64::from(receives) + parity;
        whole_cache_lines(GONE + u64::from(self.ranks()) * 8) + earlier * u64::from(self.boxes_bytes())
    }

    /// The offset of a block's mailbox on a link, or of its outbox for a level.
    #[inline(always)]
    pub(crate) fn lines(self, receives: bool, block: u32, link: u32, call: CallNumber) -> u64 {
        let (links, large) = (u32::from(self.links), Mailbox::bytes(self.lines_tile()));
        let earlier = match block.checked_sub(1) {
            None => link * large,
            Some(others) => links * large + (others * links + link) * Mailbox::bytes(0),
        };
        self.first_box(receives, call.parity()) + u64::from(earlier)
    }

    /// The offset of the word in which the other end of a `pair` says which FIFO of its pool this rank may write to.
    #[inline(always)]
    pub(crate) fn grant(self, pair: u32) -> u64 {
        self.first_box(true, 2) + u64::from(pair) * 8
    }

    /// The offset of a word that a remote rank sets after its `ask`. The proxy clears it.
    #[inline(always)]
    pub fn doorbell(self) -> u64 {
        self.grant(self.pairs())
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
    #[inline(always)]
    pub fn inbox(self) -> Range<u64> {
        let start = whole_cache_lines(self.counters().end);
        start..start + u64::from(self.inbox_bytes)
    }

    /// The offset of the two latest labels from the other end of a connection, and of their count after them.
    #[inline(always)]
    pub(crate) fn labels(self, pair: u32, receives: bool) -> u64 {
        self.counters().start + u64::from(2 * pair + u32::from(receives)) * RECORD_BYTES
    }

    /// The offset of the count of tiles that the other end has moved.
    #[inline(always)]
    pub(crate) fn peer_count(self, fifo: FifoId, receives: bool) -> u64 {
        self.labels(self.pairs(), false) + fifo.index(self.blocks) * 16 + u64::from(receives) * 8
    }

    #[inline(always)]
    fn incoming_slots(self) -> u32 {
        // A job uses either links' FIFOs or a ring's, so they share their slots.
        slots_before(self.links.into()).max(NETWORK_SLOTS)
    }

    /// A block's slots for tiles that come in, by FIFO or with a mailbox; or its slots for those that go out.
    #[inline(always)]
    fn block_bytes(self, receives: bool) -> u64 {
        let with_mailboxes = 2 * u32::from(self.links) * self.mailbox_tile();
        u64::from(if receives { self.incoming_slots() * self.tile + with_mailboxes } else { NETWORK_SLOTS * self.tile })
    }

    #[inline(always)]
    fn first_slot(self, receives: bool) -> u64 {
        let pool = u32::from(self.pool.fifos) * self.pool_tile * NETWORK_SLOTS;
        self.inbox().end + if receives { 0 } else { u64::from(self.blocks) * self.block_bytes(true) + u64::from(pool) }
    }

    /// The offset of a block's slots for tiles that come in, or for those that go out. A ring's FIFO has the first eight.
    #[inline(always)]
    pub(crate) fn block_slots(self, block: u32, receives: bool) -> u64 {
        self.first_slot(receives) + u64::from(block) * self.block_bytes(receives)
    }

    /// The offset of the slot to which a link's tile of this `step` comes.
    #[inline(always)]
    pub(crate) fn link_slot(self, block: u32, link: u32, step: u64) -> u64 {
        let earlier = slots_before(link) + (step as u32 & (link_slots(link) - 1));
        self.block_slots(block, true) + u64::from(earlier * self.tile)
    }

    /// The same for a tile that goes with a mailbox, but not in its lines.
    #[inline(always)]
    pub(crate) fn mailbox_slot(self, block: u32, link: u32, call: CallNumber) -> u64 {
        let earlier = (2 * link + call.parity() as u32) * self.mailbox_tile();
        self.block_slots(block, true) + u64::from(self.incoming_slots() * self.tile + earlier)
    }

    /// The same for the slot from which a block sends its tile with this `number`, on whichever link.
    #[inline(always)]
    pub(crate) fn outgoing_slot(self, block: u32, number: u32) -> u64 {
        self.block_slots(block, false) + u64::from(number % NETWORK_SLOTS * self.tile)
    }

    /// The offset of the slots of the pool's FIFO with this `index`.
    #[inline(always)]
    pub(crate) fn pool_slots(self, index: u32, receives: bool) -> u64 {
        self.block_slots(self.blocks, receives) + u64::from(index * self.pool_tile * NETWORK_SLOTS)
    }
}
