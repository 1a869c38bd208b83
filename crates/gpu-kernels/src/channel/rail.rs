// SPDX-License-Identifier: Apache-2.0
//! A gateway's block's links to the gateways of its rail.
//!
//! In the doubling schedule a tile rides with its level's header, as lines if it is small. Otherwise it goes through the link's FIFO.
//! All links send from the same slots, each of which is free again once the proxy has done its request.

use super::remote_channel::{requests, RemoteChannel, RemoteSignal};
use super::RemoteHeaderCheck;
use crate::abi::{link_slots, FifoId, Hold, Key, Operands, Schedule, Step, NETWORK_SLOTS};
use crate::arch::{Address, Flag};
use crate::call::Block;
use crate::reduce::Span;
use crate::sync::{sparingly, Aborted, SharedTable, WaitFlag};
use core::sync::atomic::Ordering::Relaxed;

/// The whole block calls every method. Its first thread serves what is sent and its last what is received, so that their
/// reads of host memory overlap.
pub(crate) struct Rail<'a> {
    block: &'a Block<'a>,
    headers: RemoteHeaderCheck<'a>,
    /// How many tiles the block has sent in this call.
    sent: u64,
    /// How many levels' headers it has.
    told: u32,
}

/// One end of a link's FIFO.
#[derive(Clone, Copy)]
struct LinkEnd {
    link: u32,
    host: u32,
    fifo: FifoId,
    /// How many tiles it has moved. One thread writes it, with the block's barriers before and after, so all loads are relaxed.
    count: Flag,
}

impl<'a> Rail<'a> {
    /// For a call that is verified within this host.
    #[inline(always)]
    pub(crate) fn new(block: &'a Block<'a>) -> Rail<'a> {
        Rail { block, headers: RemoteHeaderCheck::new(block, block.index()), sent: 0, told: 0 }
    }

    /// The header of `level` has matched after the block's next barrier.
    #[inline(always)]
    pub(crate) fn hear(&mut self, level: u32) -> Result<(), Aborted> {
        if self.is_first() {
            self.headers.hear(level)?;
        }
        Ok(())
    }

    /// Sends the header of `level`, unless a tile has taken it along.
    #[inline(always)]
    pub(crate) fn tell(&mut self, level: u32) -> Result<(), Aborted> {
        if self.is_first() && self.told <= level {
            self.headers.tell(level, Span::EMPTY)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn is_first(&self) -> bool {
        self.block.thread.index() == 0
    }

    #[inline(always)]
    fn is_last(&self) -> bool {
        self.block.thread.index() + 1 == self.block.thread.block_size()
    }

    #[inline(always)]
    fn has_fifos(&self) -> bool {
        self.block.launch.signature.schedule != Schedule::Doubling
    }

    #[inline(always)]
    fn end(&self, level: u8, key: Key, receives: bool) -> LinkEnd {
        let network = &self.block.launch.network;
        let (tree, level) = (network.table.tree(), level.into());
        let side = tree.side_of(network.host, key.side());
        let (link, host) = (tree.link(level, side), tree.peer(network.host, level, side));
        let fifo = FifoId::Link { block: self.block.index(), link };
        LinkEnd { link, host, fifo, count: network.state.count(fifo, receives) }
    }

    /// Where the tile is that `step` receives.
    #[inline(always)]
    pub(crate) fn incoming(&self, step: &Step, key: Key) -> Address {
        if self.block.launch.is_in_lines() {
            return self.block.launch.hold(Hold::FROM_LINK, self.block.index());
        } else if !self.has_fifos() {
            return self.headers.plain_tile(step.from_level.into());
        }
        let (region, end) = (self.block.launch.network.region, self.end(step.from_level, key, true));
        region.slot_at(region.link_slot(self.block.index(), end.link, end.count.load(Relaxed)))
    }

    /// Where the next tile to be sent goes.
    #[inline(always)]
    pub(crate) fn outgoing(&self) -> Address {
        if self.block.launch.is_in_lines() {
            return self.block.launch.hold(Hold::TO_LINK, self.block.index());
        }
        let region = self.block.launch.network.region;
        region.slot_at(region.outgoing_slot(self.block.index(), self.sent as u32))
    }

    /// The slots that `step` uses for its tile of so many `bytes` are ready after the block's next barrier.
    #[inline(always)]
    pub(crate) fn wait(&self, step: &Step, key: Key, operands: Operands, bytes: u64) -> Result<(), Aborted> {
        if self.block.launch.is_in_lines() {
            if operands.receives {
                let tile = Span { address: self.incoming(step, key), bytes };
                // SAFETY: the hold is the block's, and the step that last read it ended with a barrier.
                unsafe { self.headers.read_lines(step.from_level.into(), tile) }?;
            }
            return Ok(());
        }
        if operands.sends && self.is_first() {
            if self.sent >= NETWORK_SLOTS.into() {
                // SAFETY: only this thread uses the table, and it has sent from this slot.
                let ticket = unsafe { SharedTable::Steps.get(self.block.thread, self.sent as u32 % NETWORK_SLOTS) };
                requests(self.block).wait_until_done(ticket + 1)?;
            }
            self.await_peer(step.to_level, key, false)?;
        }
        if operands.receives && self.is_last() {
            self.await_peer(step.from_level, key, true)?;
        }
        Ok(())
    }

    /// Waits for a tile, or for the credit to send one.
    #[inline(always)]
    fn await_peer(&self, level: u8, key: Key, receives: bool) -> Result<(), Aborted> {
        if !self.has_fifos() {
            // Unless lines are read as they land, the first thread has waited for the signal in order to hear the header.
            let needs_signal = receives && self.block.launch.network.is_written_directly;
            return if needs_signal { self.headers.await_signal(level.into()) } else { Ok(()) };
        }
        let (region, end) = (self.block.launch.network.region, self.end(level, key, receives));
        let lead = if receives { 0 } else { link_slots(end.link).into() };
        let target = end.count.load(Relaxed).wrapping_add(1).wrapping_sub(lead);
        let theirs = WaitFlag(region.flag(region.peer_count(end.fifo, receives)));
        self.block.spin(sparingly(|| theirs.has_reached(target)))
    }

    /// Sends the tile of so many `bytes` that `step` has made, and frees the one that it has read. It begins with a barrier.
    #[inline(always)]
    pub(crate) fn advance(&mut self, step: &Step, key: Key, operands: Operands, bytes: u64) -> Result<(), Aborted> {
        self.block.sync()?;
        if operands.sends {
            if self.block.launch.is_in_lines() {
                // SAFETY: the block has filled the hold, and its next step writes there only after a barrier.
                unsafe { self.headers.write_lines(step.to_level.into(), Span { address: self.outgoing(), bytes }) };
            }
            if self.is_first() {
                let ticket = self.send(step.to_level, key, bytes)?;
                // SAFETY: only this thread uses the table.
                unsafe { SharedTable::Steps.set(self.block.thread, self.sent as u32 % NETWORK_SLOTS, ticket) };
            }
            self.sent += 1;
            self.told = if self.has_fifos() { 0 } else { u32::from(step.to_level) + 1 };
        }
        if operands.receives && self.has_fifos() && self.is_last() {
            let (channel, signal) = self.count(self.end(step.from_level, key, true), true);
            channel.signal(signal)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn send(&self, level: u8, key: Key, bytes: u64) -> Result<u64, Aborted> {
        if !self.has_fifos() {
            return self.headers.tell(level.into(), Span { address: self.outgoing(), bytes });
        }
        let end = self.end(level, key, false);
        let target = self.block.launch.network.region.link_slot(self.block.index(), end.link, end.count.load(Relaxed));
        let (channel, signal) = self.count(end, false);
        channel.put_with_signal(self.outgoing(), target, bytes, signal)
    }

    /// Counts a tile, and returns the way to tell the other end.
    #[inline(always)]
    fn count(&self, end: LinkEnd, receives: bool) -> (RemoteChannel<'a>, RemoteSignal) {
        let (launch, value) = (self.block.launch, end.count.load(Relaxed).wrapping_add(1));
        end.count.store(value, Relaxed);
        let offset = launch.network.region.peer_count(end.fifo, !receives);
        (
            RemoteChannel::to(self.block, launch.network.table.member(end.host, launch.rank)),
            RemoteSignal { offset, value },
        )
    }
}
