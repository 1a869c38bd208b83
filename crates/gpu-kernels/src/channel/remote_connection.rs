// SPDX-License-Identifier: Apache-2.0
//! A connection with a remote rank. The first block serves it, and all its data moves in tiles.
//!
//! Its state is in device memory, as a launch may have thousands of connections. Only the count of messages outlasts
//! a launch.

use super::connection::{Action, Connection, Field};
use super::pool::{self, Demand};
use super::remote_channel::{RemoteChannel, RemoteSignal};
use super::{Endpoint, Fifo};
use crate::abi::{Cause, Label, Message, NetworkState, RemoteMismatch};
use crate::arch::{self, Address, Flag};
use crate::call::Block;
use crate::reduce::{copy, Crew};
use crate::sync::{Aborted, WaitFlag};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

const _: () = assert!(Field::COUNT <= NetworkState::CONNECTION_WORDS);

pub(super) struct RemoteConnection<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) end: Endpoint,
}

impl Connection for RemoteConnection<'_> {
    #[inline(always)]
    fn block(&self) -> &Block<'_> {
        self.block
    }

    #[inline(always)]
    fn end(&self) -> Endpoint {
        self.end
    }

    #[inline(always)]
    unsafe fn get(&self, field: Field) -> u64 {
        arch::load(self.address_of(field), 8)
    }

    #[inline(always)]
    unsafe fn set(&self, field: Field, value: u64) {
        if field as u32 <= Field::Unmatched as u32 {
            // Relaxed: the host may look at any time, and orders that by `Control::idle_polls`.
            Flag::at(self.address_of(field)).store(value, Relaxed);
        } else {
            arch::store(self.address_of(field), 8, value);
        }
    }

    #[inline(always)]
    unsafe fn announce(&self, message: Message) -> Result<(), Aborted> {
        self.set(Field::BytesLeft, message.bytes);
        self.set(Field::Unmatched, 1);
        let (network, number) = (&self.block.launch.network, self.get(Field::Messages));
        let labels = network.region.labels(network.rank, !self.end.receives);
        let signal = RemoteSignal { offset: labels + 16, value: number };
        let channel = RemoteChannel::to(self.block, self.end.peer);
        channel.put_values_with_signal([message.label.0, 0], 1, labels + (number & 1) * 8, signal)
    }

    #[inline(always)]
    unsafe fn compare_labels(&self) -> Result<bool, Aborted> {
        let (Endpoint { peer, receives }, region) = (self.end, self.block.launch.network.region);
        let (labels, number) = (region.labels(peer, receives), self.get(Field::Messages));
        if !WaitFlag(region.flag(labels + 16)).has_reached(number) {
            return Ok(false);
        }
        // Relaxed: the count was acquired. The peer is at most one message ahead.
        let words = [self.get(Field::Label), region.flag(labels + (number & 1) * 8).load(Relaxed)];
        if words[0] != words[1] {
            let mismatch = RemoteMismatch { peer, receives, words };
            return Err(self.block.fail_remote_mismatch(Cause::MessageMismatch, mismatch));
        }
        Ok(true)
    }

    #[inline(always)]
    unsafe fn has_lines(&self) -> bool {
        false
    }

    #[inline(always)]
    unsafe fn owes_credit(&self) -> bool {
        false
    }

    #[inline(always)]
    unsafe fn is_fifo_ready(&self, is_matched: bool) -> Result<bool, Aborted> {
        let deserves_keeping = !Label(self.get(Field::Label)).is_routed();
        let demand = Demand { message: self.get(Field::Messages), is_matched, deserves_keeping };
        if !pool::acquire(self.block, self.end, demand)? || self.end.receives && !is_matched {
            return Ok(false);
        }
        let fifo = self.fifo();
        Ok(fifo.is_ready(fifo.step()))
    }

    #[inline(always)]
    fn fail_without_peer(&self) -> Aborted {
        self.block.fail_without_remote(self.end.peer)
    }
}

impl RemoteConnection<'_> {
    #[inline(always)]
    fn address_of(&self, field: Field) -> Address {
        self.block.launch.network.state.connection(self.end.peer, self.end.receives) + field as u64 * 8
    }

    #[inline(always)]
    fn fifo(&self) -> Fifo {
        Fifo::of_remote_pair(self.block.launch, self.end)
    }

    #[inline(always)]
    fn sends_from_buffer(&self) -> bool {
        !self.end.receives && self.block.launch.network.lends_buffers
    }

    /// Whether the peer has left, and all that it sent has landed.
    #[inline(always)]
    pub(super) fn has_peer_gone(&self) -> bool {
        // Acquire: all that such a rank sent is in view from here on.
        self.block.launch.network.region.gone(self.end.peer).load(Acquire) != 0
    }

    /// Moves the tile of this step, if it has one. The whole block calls this.
    #[inline(always)]
    pub(super) unsafe fn act(&self) {
        if self.action() == Action::Tile && !self.sends_from_buffer() {
            let fifo = self.fifo();
            let (tile, slot) = (self.next_tile(fifo.slot_bytes().into()), fifo.slot(fifo.step()));
            let (from, to) = if self.end.receives { (slot, tile.address) } else { (tile.address, slot) };
            copy(Crew::block(self.block.thread), tile.bytes, from, to);
        }
    }

    /// Records the step's action, once the block has done it.
    #[inline(always)]
    pub(super) unsafe fn publish(&self) -> Result<(), Aborted> {
        if self.action() != Action::Tile {
            return Ok(());
        }
        let fifo = self.fifo();
        let (tile, step) = (self.next_tile(fifo.slot_bytes().into()), fifo.step());
        let left = self.get(Field::BytesLeft) - tile.bytes;
        self.set(Field::BytesLeft, left);
        let source = if self.sends_from_buffer() { tile.address } else { fifo.slot(step) };
        fifo.advance_from(self.block, step, source, tile.bytes)?;
        if left == 0 {
            pool::release(&self.block.launch.network, self.end);
        }
        Ok(())
    }
}
