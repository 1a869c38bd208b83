// SPDX-License-Identifier: Apache-2.0
//! The messages that go one way between this rank and a remote one. The first block serves them.
//!
//! As between local ranks, the ends swap a label for each message, and neither finishes it until they
//! match. A sender does not wait for that to begin, so a short message takes one trip.

use super::local_connection::Action;
use super::{Endpoint, RemoteChannel, RemoteSignal, Wire};
use crate::abi::{Cause, Message, NetworkState, RemoteMismatch};
use crate::arch::{self, Flag};
use crate::call::Block;
use crate::reduce::{copy, Crew, Span};
use crate::sync::{Aborted, WaitFlag};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// A connection's state. It is in the ledger, as a launch may have thousands of connections.
#[derive(Clone, Copy)]
enum Field {
    /// How many of all messages have begun. Only this outlasts a launch.
    Messages,
    /// What is left of the message.
    Bytes,
    /// Whether the label is yet to be matched.
    Unmatched,
    Address,
    Label,
    /// How many of this launch's messages have begun.
    Begun,
    Action,
}

const _: () = assert!((Field::Action as u64) < NetworkState::END_WORDS);

/// Only one thread calls `open`, `next_action` and `publish`, and barriers separate those from the other methods.
pub(super) struct RemoteConnection<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) end: Endpoint,
}

impl RemoteConnection<'_> {
    #[inline(always)]
    fn place(&self, field: Field) -> u64 {
        self.block.launch.network.state.end(self.end.peer, self.end.receives) + field as u64 * 8
    }

    #[inline(always)]
    unsafe fn get(&self, field: Field) -> u64 {
        arch::load(self.place(field), 8)
    }

    #[inline(always)]
    unsafe fn set(&self, field: Field, value: u64) {
        if field as u64 <= Field::Unmatched as u64 {
            // Relaxed: the host may look at any time, and orders that by `Control::idle_polls`.
            Flag::at(self.place(field)).store(value, Relaxed);
        } else {
            arch::store(self.place(field), 8, value);
        }
    }

    #[inline(always)]
    fn wire(&self) -> Wire {
        Wire::of_far_pair(self.block.launch, self.end.peer, self.end.receives)
    }

    #[inline(always)]
    fn lends(&self) -> bool {
        !self.end.receives && self.block.launch.network.lends_buffers
    }

    #[inline(always)]
    unsafe fn next_tile(&self) -> Span {
        let rest = Span { address: self.get(Field::Address), bytes: self.get(Field::Bytes) };
        rest.part(0, self.block.launch.network.region.pool_tile.into())
    }

    #[inline(always)]
    pub(super) unsafe fn action(&self) -> Action {
        Action::in_word(self.get(Field::Action))
    }

    #[inline(always)]
    pub(super) unsafe fn open(&self) {
        self.set(Field::Action, Action::Wait as u64);
        self.set(Field::Begun, 0);
        self.set(Field::Bytes, 0);
        self.set(Field::Unmatched, 0);
    }

    /// Decides what to do in this step, without waiting for the peer. If `doubts`, it also looks
    /// whether the peer has gone.
    #[inline(always)]
    pub(super) unsafe fn next_action(
        &self,
        message: impl Fn(u64) -> Option<Message>,
        doubts: bool,
    ) -> Result<Action, Aborted> {
        let mut action = self.action();
        // Acquire: all that such a rank sent is in view from here on.
        let is_gone = doubts && self.block.launch.network.region.gone(self.end.peer).load(Acquire) != 0;
        while action != Action::Done {
            let (matched, has_tiles) = (self.is_matched()?, self.get(Field::Bytes) > 0);
            action = if has_tiles && (matched || !self.end.receives) && self.wire().is_ready() {
                Action::Tile
            } else if has_tiles || !matched {
                Action::Wait
            } else if let Some(message) = message(self.get(Field::Begun)) {
                self.begin(message)?;
                continue;
            } else {
                Action::Done
            };
            break;
        }
        if action == Action::Wait && is_gone {
            return Err(self.block.fail_without_remote(self.end.peer));
        }
        self.set(Field::Action, action as u64);
        Ok(action)
    }

    #[inline(always)]
    unsafe fn begin(&self, message: Message) -> Result<(), Aborted> {
        if message.upstream.has_failed() {
            return Err(self.block.fail(Cause::FailedInput));
        }
        let (network, number) = (&self.block.launch.network, self.get(Field::Messages).wrapping_add(1));
        self.set(Field::Messages, number);
        self.set(Field::Begun, self.get(Field::Begun) + 1);
        self.set(Field::Address, message.address);
        self.set(Field::Bytes, message.bytes);
        self.set(Field::Label, message.label.0);
        self.set(Field::Unmatched, 1);
        let labels = network.region.labels(network.rank, !self.end.receives);
        let (target, signal) = (labels + (number & 1) * 8, RemoteSignal { offset: labels + 16, value: number });
        RemoteChannel::to(self.block, self.end.peer).put_values([message.label.0, 0], 1, target, signal)
    }

    #[inline(always)]
    unsafe fn is_matched(&self) -> Result<bool, Aborted> {
        if self.get(Field::Unmatched) != 0 {
            let (Endpoint { peer, receives }, port) = (self.end, self.block.launch.network.region);
            let (labels, number) = (port.labels(peer, receives), self.get(Field::Messages));
            if !WaitFlag(port.flag(labels + 16)).has_reached(number) {
                return Ok(false);
            }
            // Relaxed: the count was acquired. The peer is at most one message ahead.
            let words = [self.get(Field::Label), port.flag(labels + (number & 1) * 8).load(Relaxed)];
            if words[0] != words[1] {
                return Err(self
                    .block
                    .fail_remote_mismatch(Cause::MessageMismatch, RemoteMismatch { peer, receives, words }));
            }
            self.set(Field::Unmatched, 0);
        }
        Ok(true)
    }

    /// The whole block calls this.
    #[inline(always)]
    pub(super) unsafe fn act(&self) {
        if self.action() == Action::Tile && !self.lends() {
            let (tile, slot) = (self.next_tile(), self.wire().slot());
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
        let tile = self.next_tile();
        self.set(Field::Address, tile.address + tile.bytes);
        self.set(Field::Bytes, self.get(Field::Bytes) - tile.bytes);
        self.wire().advance_from(self.block, if self.lends() { tile.address } else { self.wire().slot() }, tile.bytes)
    }
}
