// SPDX-License-Identifier: Apache-2.0
//! Host-mapped memory that a rank's kernels share with its proxy. It is laid out alike on every rank,
//! so a sender knows the offset of whatever it writes to.
//!
//! | part | written by | holds |
//! |---|---|---|
//! | the queue | kernels and the proxy | requests, how far the proxy has got, and who has gone |
//! | the landing | remote ranks, through the proxy | headers, labels, counts of tiles, and tiles |
//! | the rest | kernels | tiles on their way out |

use super::{CallNumber, FifoId, NETWORK_SLOTS};
use crate::arch::{Address, Flag};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const TAKEN: u64 = 0;
const SENT: u64 = 64;
const REQUESTS: u64 = 128;
const REQUEST_BYTES: u64 = 64;
const GONE: u64 = REQUESTS + ProxyRegion::QUEUE_DEPTH * REQUEST_BYTES;
/// Two words and a signal, rounded up.
const NOTE_BYTES: u64 = 32;
/// Enough rounds of doubling for any number of hosts.
const ROUNDS: u32 = 16;

/// What a kernel asks of the proxy: to write to a remote rank's port, and then set a flag there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The remote rank.
    pub peer: u32,
    /// How much to write. It may be nothing.
    pub bytes: u32,
    /// The address of those bytes, or [`Request::WORDS`].
    pub source: u64,
    /// Their offset in the peer's.
    pub target: u64,
    /// The offset of the flag.
    pub signal: u64,
    /// Its new value.
    pub value: u64,
    /// Up to 16 bytes that travel in the request.
    pub words: [u64; 2],
}

impl Request {
    /// The `source` of bytes that are in `words`.
    pub const WORDS: u64 = u64::MAX;
}

/// A handle to a port. Tracks, peers and rounds given to its methods exist.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ProxyRegion {
    address: Address,
    ranks: u32,
    /// The most blocks that a collective may have.
    pub blocks: u32,
    /// The bytes in a slot of a ring's or a rail's wire.
    pub tile: u32,
    /// The same for a pair's.
    pub pool_tile: u32,
}

impl ProxyRegion {
    /// The requests that the queue holds.
    pub const QUEUE_DEPTH: u64 = 256;

    /// Lays out a port of at most `scratch` bytes, unless slots would be empty. It is not yet anywhere.
    pub fn new(ranks: u32, blocks: u32, scratch: u32, largest_tile: u32) -> ProxyRegion {
        let slot = |room: u32, wires: u32| {
            let bytes = (room / (2 * NETWORK_SLOTS) / wires.max(1)).min(largest_tile);
            bytes.max(16) & if bytes < 128 { !15 } else { !127 }
        };
        let rings = ProxyRegion { address: 0, ranks, blocks, tile: slot(scratch / 2, 2 * blocks), pool_tile: 0 };
        ProxyRegion { pool_tile: slot(u64::from(scratch).saturating_sub(rings.bytes()) as u32, ranks), ..rings }
    }

    /// # Safety
    /// `address` holds `bytes` zeroes aligned to 128, which the host and the device see at that
    /// address for as long as the handle is used.
    pub unsafe fn at(self, address: Address) -> ProxyRegion {
        ProxyRegion { address, ..self }
    }

    #[inline(always)]
    fn header_checks(self) -> u64 {
        GONE + u64::from(self.ranks) * 8
    }

    /// The offsets of the words that may all start at any one value.
    #[inline(always)]
    pub fn counters(self) -> Range<u64> {
        let labels = self.header_checks() + u64::from(4 * ROUNDS) * NOTE_BYTES;
        labels..labels + 2 * u64::from(self.ranks) * NOTE_BYTES + FifoId::count(self.ranks, self.blocks) * 16
    }

    /// The offsets that remote ranks may write to.
    pub fn landing(self) -> Range<u64> {
        self.header_checks()..self.slots(FifoId::Ring(0), false)
    }

    /// The size of the whole port.
    pub fn bytes(self) -> u64 {
        self.slots(FifoId::Pair(self.ranks), false)
    }

    #[inline(always)]
    pub(crate) fn address_of(self, offset: u64) -> Address {
        self.address + offset
    }

    #[inline(always)]
    pub(crate) fn flag(self, offset: u64) -> Flag {
        // SAFETY: the offset is that of one of the port's flags.
        unsafe { Flag::at(self.address_of(offset)) }
    }

    /// From the proxy: how many requests it has read.
    #[inline(always)]
    pub fn taken(self) -> Flag {
        self.flag(TAKEN)
    }

    /// From the proxy: how many, from the first on, no longer need this rank.
    #[inline(always)]
    pub fn sent(self) -> Flag {
        self.flag(SENT)
    }

    /// From the proxy: set once `peer` has left, and all that it sent has landed.
    #[inline(always)]
    pub fn gone(self, peer: u32) -> Flag {
        self.flag(GONE + u64::from(peer) * 8)
    }

    #[inline(always)]
    fn request_word(self, ticket: u64, index: u64) -> Flag {
        self.flag(REQUESTS + ticket % ProxyRegion::QUEUE_DEPTH * REQUEST_BYTES + index * 8)
    }

    /// The proxy must have taken the request that was last in this place.
    #[inline(always)]
    pub(crate) fn write_request(self, ticket: u64, request: Request) {
        // Relaxed: the last store releases these.
        let write = |index, word| self.request_word(ticket, index).store(word, Relaxed);
        write(1, u64::from(request.peer) << 32 | u64::from(request.bytes));
        write(2, request.source);
        write(3, request.target);
        write(4, request.signal);
        write(5, request.value);
        write(6, request.words[0]);
        write(7, request.words[1]);
        // Release: the proxy goes on to read the request, and the tile that the block wrote for it.
        self.request_word(ticket, 0).store(ticket.wrapping_add(1), Release);
    }

    /// Request number `ticket`, from 0, once it is written.
    pub fn request(self, ticket: u64) -> Option<Request> {
        // Acquire: pairs with `write_request`.
        (self.request_word(ticket, 0).load(Acquire) == ticket.wrapping_add(1)).then(|| {
            let [both, source, target, signal, value, first, second] =
                [1, 2, 3, 4, 5, 6, 7].map(|index| self.request_word(ticket, index).load(Relaxed));
            let (peer, bytes) = ((both >> 32) as u32, both as u32);
            Request { peer, bytes, source, target, signal, value, words: [first, second] }
        })
    }

    /// The offset of a far host's count and signature for `call`, and of the signal after them.
    #[inline(always)]
    pub(crate) fn header_check(self, call: CallNumber, pass: u32, round: u32) -> u64 {
        self.header_checks() + u64::from((2 * pass + call.parity() as u32) * ROUNDS + round) * NOTE_BYTES
    }

    /// The offset of the two latest labels from `peer`'s end of a connection, and of their count after them.
    #[inline(always)]
    pub(crate) fn labels(self, peer: u32, receives: bool) -> u64 {
        self.counters().start + u64::from(2 * peer + u32::from(receives)) * NOTE_BYTES
    }

    /// The offset of the count of tiles that the other end has moved.
    #[inline(always)]
    pub(crate) fn peer_tiles(self, track: FifoId, receives: bool) -> u64 {
        self.labels(self.ranks, false) + track.index(self.blocks) * 16 + u64::from(receives) * 8
    }

    #[inline(always)]
    pub(crate) fn slot_bytes(self, track: FifoId) -> u32 {
        if matches!(track, FifoId::Pair(_)) {
            self.pool_tile
        } else {
            self.tile
        }
    }

    /// The offset of a wire's first slot, for tiles that come in or for those that go out.
    #[inline(always)]
    pub(crate) fn slots(self, track: FifoId, receives: bool) -> u64 {
        let before = |track: FifoId| match track {
            FifoId::Pair(peer) => u64::from(2 * self.blocks * self.tile) + u64::from(peer) * u64::from(self.pool_tile),
            _ => track.index(self.blocks) * u64::from(self.tile),
        };
        let incoming = if receives { 0 } else { before(FifoId::Pair(self.ranks)) };
        ((self.counters().end + 127) & !127) + (incoming + before(track)) * u64::from(NETWORK_SLOTS)
    }
}
