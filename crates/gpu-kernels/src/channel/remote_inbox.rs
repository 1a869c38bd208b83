// SPDX-License-Identifier: Apache-2.0
//! Buffers messages between hosts.
//!
//! A rank has one inbox in its proxy region, for whichever remote ranks need it. A sender *asks* for room, and the
//! receiver's proxy answers, so the receiver need not be in any call. A sender that is granted a [`Record`] always fills it.
//! One that is refused asks again when it hears that a record has been freed.

use super::remote_channel::{flush, RemoteChannel, RemoteSignal};
use crate::abi::{Answer, ProxyRegion, Record, NETWORK_SLOTS};
use crate::call::Block;
use crate::reduce::{copy_out_of_line, Crew, Span};
use crate::sync::{Aborted, WaitFlag};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// The use of an inbox by the message with this `number`, to or from `peer`.
#[derive(Clone, Copy)]
pub(super) struct RemoteInbox<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) peer: u32,
    pub(super) number: u64,
}

/// The sender's part.
impl RemoteInbox<'_> {
    #[inline(always)]
    fn region(self) -> ProxyRegion {
        self.block.launch.network.region
    }

    /// No earlier ask may be unanswered.
    #[inline(always)]
    pub(super) fn ask(self, bytes: u64) -> Result<(), Aborted> {
        let (region, rank) = (self.region(), self.block.launch.network.rank);
        // Relaxed: the request releases it, and the answer comes after that.
        region.flag(region.answer(self.peer)).store(0, Relaxed);
        let doorbell = RemoteSignal { offset: region.doorbell(), value: 1 };
        RemoteChannel::to(self.block, self.peer).put_values_with_signal([bytes + 1, 0], 1, region.ask(rank), doorbell)
    }

    #[inline(always)]
    pub(super) fn answer(self) -> Answer {
        // Relaxed: it is only a number.
        Answer(self.region().flag(self.region().answer(self.peer)).load(Relaxed))
    }

    /// Whether the receiver has freed a record since it gave that `refusal`.
    #[inline(always)]
    pub(super) fn has_freed_since(self, refusal: Answer) -> bool {
        WaitFlag(self.region().flag(self.region().peer_freed(self.peer))).has_reached(refusal.value() + 1)
    }

    /// Sends `rest` to the record that was granted.
    ///
    /// # Safety
    /// The whole block calls this, and `rest` is mapped.
    #[inline(always)]
    pub(super) unsafe fn send(self, mut rest: Span) -> Result<(), Aborted> {
        let (block, region) = (self.block, self.region());
        // A block's outgoing slots are free between collectives, each of which ends with a flush.
        let staging = region.slot_at(region.block_slots(block.index(), false));
        let mut target = self.answer().value() + Record::HEAD_BYTES;
        while rest.bytes > 0 {
            let bytes = rest.bytes.min((region.tile * NETWORK_SLOTS).into());
            flush(block)?;
            block.sync()?;
            copy_out_of_line(Crew::block(block.thread), bytes as u32, rest.address, staging);
            block.sync()?;
            if block.thread.index() == 0 {
                RemoteChannel::to(block, self.peer).put(staging, target, bytes)?;
            }
            (rest, target) = (rest.part(bytes, u64::MAX), target + bytes);
        }
        // If that thread has given up, the others must not go on to wait for it in their warp.
        block.sync()
    }

    /// Completes the record, after `send` has put so many `bytes` there.
    #[inline(always)]
    pub(super) fn seal(self, label: u64, bytes: u64) -> Result<(), Aborted> {
        let record = self.answer().value();
        let seal = RemoteSignal { offset: record + Record::SEAL, value: Record::seal_of(self.number) };
        RemoteChannel::to(self.block, self.peer).put_values_with_signal([label, bytes], 2, record, seal)
    }
}

/// The receiver's part.
impl RemoteInbox<'_> {
    #[inline(always)]
    fn oldest_record(self) -> u64 {
        // Acquire: pairs with the proxy, which has zeroed the record's seal.
        self.region().next_record(self.peer).load(Acquire)
    }

    /// The sender's label, and how many bytes it has buffered, if it has.
    #[inline(always)]
    pub(super) fn look(self) -> Option<(u64, u64)> {
        let offset = self.oldest_record();
        // SAFETY: the proxy names only records, and this is used only if it names one.
        let record = unsafe { Record::at(self.region().address_of(offset)) };
        // Acquire: pairs with the proxy, which stored the seal last.
        if offset == 0 || record.seal().load(Acquire) != Record::seal_of(self.number) {
            return None;
        }
        Some((record.label().load(Relaxed), record.bytes().load(Relaxed)))
    }

    /// # Safety
    /// The whole block calls this. `rest` is mapped, and `look` has found as many bytes.
    #[inline(always)]
    pub(super) unsafe fn receive(self, rest: Span) {
        let bytes = self.region().address_of(self.oldest_record() + Record::HEAD_BYTES);
        copy_out_of_line(Crew::block(self.block.thread), rest.bytes as u32, bytes, rest.address);
    }

    /// Gives the record back, after a barrier that follows `receive`.
    #[inline(always)]
    pub(super) fn free(self) -> Result<(), Aborted> {
        self.block.launch.network.state.freed_records().fetch_add(1);
        RemoteChannel::to(self.block, self.peer).free_record()
    }
}
