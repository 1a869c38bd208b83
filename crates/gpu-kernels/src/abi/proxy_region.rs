// SPDX-License-Identifier: Apache-2.0
//! Pinned host memory that the built-in calls share with their proxy. It is laid out alike on every rank, so a sender
//! knows the offset of whatever it writes to.
//!
//! | part | written by | holds |
//! |---|---|---|
//! | the proxy context | kernels and the proxy | the queue of requests, and which ranks have gone |
//! | the incoming part | remote ranks, through the proxy | headers, grants, labels, counts of tiles, FIFOs' slots, and the inbox |
//! | the outgoing part | kernels | the slots that tiles are sent from |

use super::{CallNumber, FifoId, ProxyQueue, INBOX_BYTES, NETWORK_SLOTS};
use crate::arch::{Address, Flag};
use core::ops::Range;

const GONE: u64 = ProxyQueue::host_bytes(ProxyRegion::QUEUE_DEPTH);
/// Two words, and the signal that follows them.
const RECORD_BYTES: u64 = 24;
/// Enough rounds of doubling for any number of hosts.
const ROUNDS: u32 = 16;

/// A handle to a proxy region. FIFOs, peers and rounds given to its methods exist.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ProxyRegion {
    address: Address,
    ranks: u32,
    /// The most blocks that a collective may have.
    pub blocks: u32,
    /// The bytes in a slot of a ring's or a rail's FIFO.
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

    /// Lays out a region of at most `scratch` bytes, unless slots would be empty. It is not yet anywhere.
    pub fn new(ranks: u32, blocks: u32, pool_fifos: u32, scratch: u32, largest_tile: u32) -> ProxyRegion {
        let slot_bytes = |room: u64, fifos: u32| {
            let bytes = (room / u64::from(2 * NETWORK_SLOTS * fifos.max(1))).min(largest_tile.into()) as u32;
            bytes.max(16) & if bytes < 128 { !15 } else { !127 }
        };
        let scratch = u64::from(scratch);
        let tile = slot_bytes(scratch / 2, 2 * blocks);
        let pool_fifos = pool_fifos.min(ranks);
        let without_pool = ProxyRegion { address: 0, ranks, blocks, tile, pool_tile: 0, pool_fifos, inbox_bytes: 0 };
        // Each rank of the job takes 112 bytes of flags. They come out of the inbox's share, so that tiles do not depend on the
        // job's size. A small pool has large tiles, and can spare more.
        let spare = (scratch / if pool_fifos <= 12 { 8 } else { 16 }).saturating_sub(without_pool.first_slot(true));
        let room = scratch.saturating_sub(without_pool.bytes() + spare);
        let without_inbox = ProxyRegion { pool_tile: slot_bytes(room, pool_fifos), ..without_pool };
        // Records leave gaps as they come and go, so it is of use to have more than they can fill.
        let inbox_bytes = scratch.saturating_sub(without_inbox.bytes()).min(2 * u64::from(ranks) * INBOX_BYTES);
        ProxyRegion { inbox_bytes: inbox_bytes as u32 & !127, ..without_inbox }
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
        self.pool_fifos == self.ranks
    }

    #[inline(always)]
    fn header_checks(self) -> u64 {
        GONE + u64::from(self.ranks) * 8
    }

    /// The offsets of the words that may all start at any one value.
    #[inline(always)]
    pub fn counters(self) -> Range<u64> {
        let labels = self.next_record_offset(self.ranks);
        labels..labels + 2 * u64::from(self.ranks) * RECORD_BYTES + FifoId::count(self.ranks, self.blocks) * 16
    }

    /// The offsets that remote ranks may write to.
    pub fn incoming(self) -> Range<u64> {
        self.header_checks()..self.first_slot(false)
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

    /// The offset of a remote host's count and signature for `call`, and of the signal after them.
    #[inline(always)]
    pub(crate) fn header_check(self, call: CallNumber, pass: u32, round: u32) -> u64 {
        self.header_checks() + u64::from((2 * pass + call.parity() as u32) * ROUNDS + round) * RECORD_BYTES
    }

    /// The offset of the word in which `peer` says which FIFO of its pool this rank may write to.
    #[inline(always)]
    pub(crate) fn grant(self, peer: u32) -> u64 {
        self.header_checks() + u64::from(4 * ROUNDS) * RECORD_BYTES + u64::from(peer) * 8
    }

    /// The offset of a word that a remote rank sets after its `ask`. The proxy clears it.
    #[inline(always)]
    pub fn doorbell(self) -> u64 {
        self.grant(self.ranks)
    }

    #[inline(always)]
    fn inbox_word(self, which: u32, peer: u32) -> u64 {
        self.doorbell() + u64::from(1 + which * self.ranks + peer) * 8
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
        self.labels(self.ranks, false) + fifo.index(self.blocks) * 16 + u64::from(receives) * 8
    }

    #[inline(always)]
    fn first_slot(self, receives: bool) -> u64 {
        let tiles = 2 * self.blocks * self.tile + self.pool_fifos * self.pool_tile;
        let incoming_bytes = if receives { 0 } else { u64::from(tiles * NETWORK_SLOTS + self.inbox_bytes) };
        ((self.counters().end + 127) & !127) + incoming_bytes
    }

    /// The offset of the slots of a ring's or a rail's FIFO, for tiles that come in or for those that go out.
    #[inline(always)]
    pub(crate) fn slots(self, fifo: FifoId, receives: bool) -> u64 {
        self.first_slot(receives) + fifo.index(self.blocks) * u64::from(self.tile * NETWORK_SLOTS)
    }

    /// The same for the pool's FIFO with this `index`.
    #[inline(always)]
    pub(crate) fn pool_slots(self, index: u32, receives: bool) -> u64 {
        self.first_slot(receives) + u64::from((2 * self.blocks * self.tile + index * self.pool_tile) * NETWORK_SLOTS)
    }
}
