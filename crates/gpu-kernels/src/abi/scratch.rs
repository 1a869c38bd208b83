// SPDX-License-Identifier: Apache-2.0
//! A rank's scratch: the device memory that holds its flags, and then each protocol's area.
//!
//! Peers write to it, and only its owner polls it. Some of the flags are the owner's *state*, which no other rank's kernel
//! touches. Where GPUs lack peer access the scratch is in host memory, and the state is at the same offsets from a second
//! address, in the owner's device memory. So no read-modify-write crosses PCIe, and nor does a read of a rank's own counters.

use super::{CallCounter, CallNumber, Cause, Fault, Header, Verdict};
use super::{BUFFERED_MESSAGES, LINE_BYTES, MAX_BLOCKS, MAX_RANKS, MESSAGE_BLOCKS};
use crate::arch::{Address, Flag, StateAddress};

const WORD: u64 = 8;
const RANK_WORDS: u64 = MAX_RANKS as u64 * WORD;

const CALL_COUNTER: u64 = 0;
const FAULT: u64 = 8;
const PEER_FAILED: u64 = 16;
const REPORTER: u64 = 24;
const FAILED: u64 = 32;
const RELEASED: u64 = 40;
const MESSAGE_COUNTER: u64 = 48;
const KERNEL_FAULT: u64 = 56;
const OWNERS: u64 = 64;
const WAITERS: u64 = 80;
const WORK_COUNTERS: u64 = 128;
const PEER_FAULTS: u64 = WORK_COUNTERS + RANK_WORDS;
const PROOFS: u64 = PEER_FAULTS + RANK_WORDS;
const HEADERS: u64 = PROOFS + RANK_WORDS;
const PARITY_STRIDE: u64 = (MAX_RANKS * Header::WORDS) as u64 * LINE_BYTES;
const RANK_LINES: u64 = MAX_RANKS as u64 * LINE_BYTES;
/// Factors' lines lie as the headers' do.
const SCALARS: u64 = HEADERS + 2 * PARITY_STRIDE;
const PREVIEWS: u64 = SCALARS + 2 * PARITY_STRIDE;
const INBOXES: u64 = PREVIEWS + 2 * RANK_LINES;
const HOLDUPS: u64 = INBOXES + 3 * RANK_WORDS;
const LABELS: u64 = HOLDUPS + RANK_WORDS;
/// One for each buffered message, and one for the message that the receiver has begun.
const LABEL_SLOTS: u64 = BUFFERED_MESSAGES + 1;
const VERDICTS: u64 = LABELS + 2 * LABEL_SLOTS * RANK_LINES;
/// From here to the areas every word is a counter, and all start at the same value.
const MESSAGES: u64 = VERDICTS + RANK_WORDS;
const READY: u64 = MESSAGES + MESSAGE_BLOCKS as u64 * 2 * RANK_WORDS;
const PEER_READY: u64 = READY + 2 * RANK_WORDS;
const PEER_BEGUN: u64 = PEER_READY + 2 * RANK_WORDS;
const COUNTERS: u64 = PEER_BEGUN + RANK_WORDS;
const BLOCK_COUNTERS: u64 = 128 + 6 * RANK_WORDS;

/// A run of equal slots in a scratch region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Area {
    pub(super) offset: u32,
    /// The bytes in each slot: 64, or a multiple of 128; for LL128 tiles, of 2 KiB.
    pub slot: u32,
}

/// A handle to a scratch region. Ranks and blocks given to its methods are below their maximum.
#[derive(Clone, Copy)]
pub struct Scratch(Address, StateAddress);

impl Scratch {
    /// The bytes of flags that come before the areas.
    pub const FLAG_BYTES: u64 = COUNTERS + MAX_BLOCKS as u64 * BLOCK_COUNTERS;

    /// For working out offsets. None of its flags may be accessed.
    pub(super) const NULL: Scratch = Scratch(0, StateAddress::new(0));
    /// From a header line of an even call to that of an odd one.
    pub(crate) const PARITY_STRIDE: u64 = PARITY_STRIDE;
    /// From the line of a header's input to that of the same rank's factor.
    pub(crate) const INPUT_TO_SCALAR: u64 = SCALARS - HEADERS;

    /// # Safety
    /// `address` must be 128-byte aligned, and hold zeroes (or the [`Scratch::aged`] words) for a
    /// [`Layout`](super::Layout)'s size when the first kernel uses it.
    pub unsafe fn at(address: Address) -> Scratch {
        Scratch(address, StateAddress::new(address))
    }

    /// The same, with its state elsewhere.
    ///
    /// # Safety
    /// As for `at`; and `state` is the same, or is like it for `FLAG_BYTES`.
    #[inline(always)]
    pub(super) unsafe fn with_state(address: Address, state: Address) -> Scratch {
        Scratch(address, StateAddress::new(state))
    }

    /// As another rank's kernel has it. The state is at no address, so the CPU device crashes if one touches it.
    ///
    /// # Safety
    /// As for `at`; and no flag of the state is accessed.
    #[inline(always)]
    pub(super) unsafe fn of_peer(address: Address) -> Scratch {
        Scratch::with_state(address, 0)
    }

    /// Whether the rank's own scratch is in host memory, and its state apart from it.
    #[inline(always)]
    pub(crate) fn is_through_host(self) -> bool {
        self.1.is_apart_from(self.0)
    }

    /// The places of the state in the scratch itself. Where the state is apart, its owner keeps a copy of `call_counter`
    /// and `fault` there, from which peers learn what it completed if it dies.
    #[inline(always)]
    pub(crate) fn copy_of_state(self) -> Scratch {
        Scratch(self.0, StateAddress::new(self.0))
    }

    /// Where it begins.
    #[inline(always)]
    pub fn address(self) -> Address {
        self.0
    }

    /// The word at `offset`, below `FLAG_BYTES`, of a scratch region whose counters all stand at `age`.
    pub fn aged(age: u64, offset: u64) -> u64 {
        match offset {
            CALL_COUNTER | MESSAGE_COUNTER => age << 16,
            _ if offset >= MESSAGES => age,
            _ if offset >= VERDICTS => Verdict::direct_until(age).0,
            _ if offset >= LABELS => age << 32,
            _ => 0,
        }
    }

    /// From a scratch region's first words, those that make every launch fail without touching any more than
    /// the flags. There are none if a launch is running or waiting, or one has failed.
    pub fn suspended(mut words: [u64; 16], rank: u32) -> Option<[u64; 16]> {
        let [counter, fault, message_counter, waiters] =
            [CALL_COUNTER, FAULT, MESSAGE_COUNTER, WAITERS].map(|offset| words[(offset / WORD) as usize]);
        words[(FAULT / WORD) as usize] = Fault::new(CallNumber::in_word(counter).next(), Cause::Suspended, rank).word();
        (CallCounter(counter | message_counter).is_idle() && fault | waiters == 0).then_some(words)
    }

    /// A flag that only the owner touches.
    #[inline(always)]
    fn state(self, offset: u64) -> Flag {
        debug_assert!(offset < Scratch::FLAG_BYTES);
        // SAFETY: the offset is among the scratch's flags, and the state has room for them all.
        unsafe { Flag::at(self.1.get(self.0) + offset) }
    }

    #[inline(always)]
    fn block_state(self, block: u32, offset: u64) -> Flag {
        self.state(COUNTERS + u64::from(block) * BLOCK_COUNTERS + offset)
    }

    /// A flag that a peer writes.
    #[inline(always)]
    fn flag(self, offset: u64) -> Flag {
        debug_assert!(offset < Scratch::FLAG_BYTES);
        // SAFETY: the offset is among the scratch's flags.
        unsafe { Flag::at(self.0 + offset) }
    }

    #[inline(always)]
    fn counter(self, block: u32, offset: u64) -> Flag {
        self.flag(COUNTERS + u64::from(block) * BLOCK_COUNTERS + offset)
    }

    /// Counts calls, and the blocks that have entered and left the latest.
    #[inline(always)]
    pub fn call_counter(self) -> Flag {
        self.state(CALL_COUNTER)
    }

    /// The first call that the owner has not completed, from a reading of `call_counter` and a later one of `fault`.
    pub fn first_unfinished(counter: u64, fault: u64) -> CallNumber {
        let counter = CallCounter(counter);
        let unfinished = if counter.is_last_running() { counter.last() } else { counter.last().next() };
        Fault::in_word(fault).map(Fault::call).filter(|call| call.is_before(unfinished)).unwrap_or(unfinished)
    }

    /// This rank's first [`Fault`], or zero.
    #[inline(always)]
    pub fn fault(self) -> Flag {
        self.state(FAULT)
    }

    /// Set when a user's kernel has given up on this rank, so that no later call consumes what it left, and when the host
    /// takes the rank's windows back. Later launches fail as they enter.
    #[inline(always)]
    pub fn kernel_fault(self) -> Flag {
        self.state(KERNEL_FAULT)
    }

    /// Tells which launch has the running call, or else the running sends and receives.
    #[inline(always)]
    pub(crate) fn owner(self, is_call: bool) -> Flag {
        self.state(OWNERS + u64::from(is_call) * WORD)
    }

    /// How many kernels of one warp are waiting for peers ahead of their launches.
    #[inline(always)]
    pub(crate) fn waiters(self) -> Flag {
        self.state(WAITERS)
    }

    /// Set for good by any peer that has failed. It revokes that peer's buffers.
    #[inline(always)]
    pub fn peer_failed(self) -> Flag {
        self.flag(PEER_FAILED)
    }

    /// Claimed by the block that tells the host and the peers of the fault.
    #[inline(always)]
    pub(crate) fn reporter(self) -> Flag {
        self.state(REPORTER)
    }

    /// Claimed by the first eager call to fail.
    #[inline(always)]
    pub(crate) fn failed(self) -> Flag {
        self.state(FAILED)
    }

    /// Set once the host has released the stream, to spare later kernels a read of host memory.
    #[inline(always)]
    pub(crate) fn released(self) -> Flag {
        self.state(RELEASED)
    }

    /// The counter from which the warps of a grid draw a transfer's pieces.
    #[inline(always)]
    pub(crate) fn work_counter(self, transfer: u32) -> Flag {
        self.state(WORK_COUNTERS + u64::from(transfer) * WORD)
    }

    /// The fault that stopped `peer`, or zero.
    #[inline(always)]
    pub(crate) fn peer_fault(self, peer: u32) -> Flag {
        self.flag(PEER_FAULTS + u64::from(peer) * WORD)
    }

    /// The offset of a word that `peer` may write before any kernel runs, to prove its path here.
    pub fn proof_offset(peer: u32) -> u64 {
        PROOFS + u64::from(peer) * WORD
    }

    /// The line that holds word `index % 4` of the header of rank `index / 4`.
    #[inline(always)]
    pub(crate) fn header_line(self, call: CallNumber, index: u32) -> Address {
        self.0 + HEADERS + call.parity() * PARITY_STRIDE + u64::from(index) * LINE_BYTES
    }

    /// The line that holds the count (`word` 0) or the signature of the call that `peer` is ready to begin.
    #[inline(always)]
    pub(crate) fn preview_line(self, peer: u32, word: u32) -> Address {
        self.0 + PREVIEWS + u64::from(2 * peer + word) * LINE_BYTES
    }

    /// How many barriers this rank's `block` has reached. An unfenced one counts four times.
    #[inline(always)]
    pub(crate) fn epoch(self, block: u32) -> Flag {
        self.block_state(block, 0)
    }

    /// The counters of `block`'s ring queue: `which` is 0 for Simple and 1 for LL.
    #[inline(always)]
    pub(crate) fn fifo(self, block: u32, which: u64) -> FifoFlags {
        let state = |index: u64| self.block_state(block, 32 + which * 32 + index * WORD);
        let flag = |index: u64| self.counter(block, 32 + which * 32 + index * WORD);
        FifoFlags { sent: state(0), received: state(1), tail: flag(2), head: flag(3) }
    }

    /// How many barriers `peer`'s `block` has reached, counted likewise.
    #[inline(always)]
    pub(crate) fn arrived(self, block: u32, peer: u32) -> Flag {
        self.counter(block, 128 + u64::from(peer) * WORD)
    }

    /// The barrier until which `peer`'s `block` may touch this rank's buffers.
    #[inline(always)]
    pub(crate) fn leased_until(self, block: u32, peer: u32) -> Flag {
        self.counter(block, 128 + RANK_WORDS + u64::from(peer) * WORD)
    }

    /// The line that holds `peer`'s factor.
    #[inline(always)]
    pub(crate) fn scalar_line(self, call: CallNumber, peer: u32) -> Address {
        self.header_line(call, peer * Header::WORDS + Header::INPUT) + Scratch::INPUT_TO_SCALAR
    }

    /// Does for launches of sends and receives what `call_counter` does for calls.
    #[inline(always)]
    pub(crate) fn message_counter(self) -> Flag {
        self.state(MESSAGE_COUNTER)
    }

    // In what follows, `receives` says which of its connections with `peer` the owner means.

    /// How many messages the owner has begun.
    #[inline(always)]
    pub fn messages(self, receives: bool, peer: u32) -> Flag {
        self.block_messages(0, receives, peer)
    }

    /// The copy of that count which `block`, below `MESSAGE_BLOCKS`, reads. It could not tell whether the first block had
    /// raised a shared one yet. Each block of a grid writes its own, and the first writes those of blocks that the grid lacks.
    #[inline(always)]
    pub(crate) fn block_messages(self, block: u32, receives: bool, peer: u32) -> Flag {
        self.state(MESSAGES + u64::from(2 * block + u32::from(receives)) * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// The number of the last message that the owner was ready to begin while it waited in one warp.
    #[inline(always)]
    pub fn ready(self, receives: bool, peer: u32) -> Flag {
        self.state(READY + u64::from(receives) * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// The same for the peer. A receiver also sets it to the last of a launch's several messages.
    #[inline(always)]
    pub(crate) fn peer_ready(self, receives: bool, peer: u32) -> Flag {
        self.flag(PEER_READY + u64::from(receives) * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// How many of the owner's messages `peer` has begun to receive.
    #[inline(always)]
    pub(crate) fn peer_begun(self, peer: u32) -> Flag {
        self.flag(PEER_BEGUN + u64::from(peer) * WORD)
    }

    /// How far the owner has read its inbox for `peer`, or has written the peer's. It counts bytes for two laps.
    #[inline(always)]
    pub fn inbox_position(self, receives: bool, peer: u32) -> Flag {
        self.state(INBOXES + u64::from(receives) * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// How far `peer` has read what the owner wrote.
    #[inline(always)]
    pub(crate) fn inbox_credit(self, peer: u32) -> Flag {
        self.flag(INBOXES + 2 * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// The [`Holdup`](super::Holdup) of the owner's latest send to `peer`.
    #[inline(always)]
    pub fn holdup(self, peer: u32) -> Flag {
        self.state(HOLDUPS + u64::from(peer) * WORD)
    }

    /// The [`Verdict`] on the owner's sends to `peer`.
    #[inline(always)]
    pub(crate) fn verdict(self, peer: u32) -> Flag {
        self.state(VERDICTS + u64::from(peer) * WORD)
    }

    /// The line that holds the peer's label for message `number`.
    #[inline(always)]
    pub(crate) fn label_line(self, receives: bool, peer: u32, number: u64) -> Address {
        let slot = u32::from(receives) * LABEL_SLOTS as u32 + number as u32 % LABEL_SLOTS as u32;
        self.0 + LABELS + u64::from((slot * MAX_RANKS + peer) * LINE_BYTES as u32)
    }

    /// How many tiles the owner's `block` has moved.
    #[inline(always)]
    pub(crate) fn tiles(self, block: u32, receives: bool, peer: u32) -> Flag {
        self.block_state(block, 128 + (2 + u64::from(receives)) * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// How many the peer's has.
    #[inline(always)]
    pub(crate) fn peer_tiles(self, block: u32, receives: bool, peer: u32) -> Flag {
        self.counter(block, 128 + (4 + u64::from(receives)) * RANK_WORDS + u64::from(peer) * WORD)
    }

    /// Where slot `index` of `area` begins.
    #[inline(always)]
    pub(crate) fn slot(self, area: Area, index: u32) -> Address {
        self.0 + u64::from(area.offset) + u64::from(index) * u64::from(area.slot)
    }
}

/// The counters of one queue, in slots.
#[derive(Clone, Copy)]
pub(crate) struct FifoFlags {
    /// What the owner has sent to the next rank.
    pub(crate) sent: Flag,
    /// What the owner has taken from the previous rank.
    pub(crate) received: Flag,
    /// What the previous rank has sent.
    pub(crate) tail: Flag,
    /// What the next rank has taken.
    pub(crate) head: Flag,
}

// LL128 tiles need the areas to begin at a cache line, and the host reads the call counter and the fault in one go.
const _: () = assert!(Scratch::FLAG_BYTES % 128 == 0 && FAULT == CALL_COUNTER + WORD);
const _: () = assert!(LABEL_SLOTS.is_power_of_two());
