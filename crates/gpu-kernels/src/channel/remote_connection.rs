// SPDX-License-Identifier: Apache-2.0
//! One [stripe](Stripes)'s connection with a remote rank. One thread serves it, and its data moves in runs of tiles.
//!
//! A sender that is not too far ahead sends its label and its first tiles at once. Whatever has not gone after a while is
//! buffered, with the label. The receiver takes the tiles and then that rest. A message with several stripes waits for
//! its labels, as they say how it is cut.
//!
//! The state is in device memory, as a launch may have thousands of connections. Only the counts of messages outlast
//! a launch.

use super::connection::{Action, Connection, Field};
use super::pool::{self, Demand};
use super::remote_channel::{RemoteChannel, RemoteSignal};
use super::remote_inbox::RemoteInbox;
use super::{Fifo, RemoteEnd};
use crate::abi::{has_reached, Cause, Holdup, Label, Message, NetworkState, RemoteMismatch, Stripes, BUFFERED_BYTES};
use crate::arch::{self, Address, Flag, HOST_PERIOD, SPINS_BEFORE_BUFFERING};
use crate::call::Block;
use crate::reduce::{copy, Crew, Span};
use crate::sync::{is_due, Aborted};
use core::sync::atomic::Ordering::{Acquire, Relaxed};

/// The words of state that follow those of every connection. All but the last are a sender's.
#[derive(Clone, Copy)]
enum RemoteField {
    Holdup,
    /// Which of `LABELLED` and `ASKED` it has done for this message.
    Done,
    /// One more than the number of the last message that was buffered.
    AfterBuffered,
    /// The bytes of the run that it moves in this step.
    Run,
}

const LABELLED: u64 = 1;
const ASKED: u64 = 2;

const _: () = assert!(Field::COUNT == 8 && Field::COUNT + 4 == NetworkState::CONNECTION_WORDS);

pub(super) struct RemoteConnection<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) end: RemoteEnd,
}

impl Connection for RemoteConnection<'_> {
    #[inline(always)]
    fn block(&self) -> &Block<'_> {
        self.block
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
    fn takes_part(&self, message: Message) -> bool {
        self.end.stripe < self.stripes_of(message.bytes, message.label)
    }

    #[inline(always)]
    unsafe fn announce(&self, message: Message) -> Result<(), Aborted> {
        self.set(Field::BytesLeft, message.bytes);
        self.set(Field::Unmatched, 1);
        self.own(RemoteField::Done).store(0, Relaxed);
        if self.end.receives {
            self.post_label()?;
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn poll(&self, idle: u32) -> Result<bool, Aborted> {
        if self.end.receives {
            return self.poll_sender(idle);
        }
        if self.get(Field::Unmatched) == 0 {
            return Ok(false);
        }
        let (uses_inbox, holdup) = self.poll_receiver(idle)?;
        self.own(RemoteField::Holdup).store(holdup.0, Relaxed);
        Ok(uses_inbox)
    }

    #[inline(always)]
    unsafe fn has_lines(&self) -> bool {
        false
    }

    #[inline(always)]
    unsafe fn is_fifo_ready(&self, is_matched: bool) -> Result<bool, Aborted> {
        // Tiles follow their label, and stop at an ask. A reduction in rank order would take them for its own.
        let may_be_early =
            || self.own(RemoteField::Done).load(Relaxed) == LABELLED && !self.block.launch.network.reduces_in_order;
        let label = Label(self.get(Field::Label));
        if !is_matched && (self.stripes_of(self.get(Field::Bytes), label) > 1 || !self.end.receives && !may_be_early())
        {
            return Ok(false);
        }
        let deserves_keeping = !label.is_routed() && self.end.stripe == 0;
        let demand = Demand { message: self.get(Field::Messages), is_matched, deserves_keeping };
        if !pool::acquire(self.block, self.end, demand)? || self.end.receives && !is_matched {
            return Ok(false);
        }
        let fifo = self.fifo();
        let bytes = fifo.ready_bytes(fifo.step());
        self.own(RemoteField::Run).store(bytes.into(), Relaxed);
        Ok(bytes > 0)
    }

    #[inline(always)]
    fn fail_without_peer(&self) -> Aborted {
        self.block.fail_without_remote(self.end.peer)
    }
}

impl<'a> RemoteConnection<'a> {
    #[inline(always)]
    fn address_of(&self, field: Field) -> Address {
        let network = &self.block.launch.network;
        network.state.connection(self.end.pair(network), self.end.receives) + field as u64 * 8
    }

    /// How many stripes take part in a message.
    #[inline(always)]
    fn stripes_of(&self, bytes: u64, label: Label) -> u32 {
        let launch = self.block.launch;
        let limit = if label.is_routed() { launch.stripes.most } else { launch.network.region.pool.stripes };
        Stripes::taking_part(bytes, limit.into())
    }

    /// The offset of the other end's labels.
    #[inline(always)]
    fn peer_labels(&self) -> u64 {
        let network = &self.block.launch.network;
        network.region.labels(self.end.pair(network), self.end.receives)
    }

    /// Its accesses are relaxed, as only this connection's thread writes it, and the host reads it as it does the others.
    #[inline(always)]
    fn own(&self, field: RemoteField) -> Flag {
        // SAFETY: the state has these words for each connection.
        unsafe { Flag::at(self.address_of(Field::Messages) + u64::from(Field::COUNT + field as u32) * 8) }
    }

    #[inline(always)]
    unsafe fn inbox(&self) -> RemoteInbox<'a> {
        RemoteInbox { block: self.block, peer: self.end.peer, number: self.get(Field::Messages) }
    }

    #[inline(always)]
    unsafe fn post_label(&self) -> Result<(), Aborted> {
        let (network, number) = (&self.block.launch.network, self.get(Field::Messages));
        let labels = network.region.labels(self.end.peers_pair(network), !self.end.receives);
        let signal = RemoteSignal { offset: labels + 16, value: number };
        let channel = RemoteChannel::to(self.block, self.end.peer);
        let word = Stripes::label_word(Label(self.get(Field::Label)), self.block.launch.stripes.wanted.into());
        channel.put_values_with_signal([word, 0], 1, labels + (number & 1) * 8, signal)
    }

    /// The number of the other end's latest label.
    #[inline(always)]
    fn peer_begun(&self) -> u64 {
        let region = self.block.launch.network.region;
        // Acquire: pairs with the proxy, which wrote the label first.
        region.flag(self.peer_labels() + 16).load(Acquire)
    }

    /// Compares labels if the other end has `begun` this message, and tells whether it has.
    #[inline(always)]
    unsafe fn try_match(&self, begun: u64) -> Result<bool, Aborted> {
        let (region, number) = (self.block.launch.network.region, self.get(Field::Messages));
        if !has_reached(begun, number) {
            return Ok(false);
        }
        // Relaxed: the count was acquired. Labels that travel so are at most one message ahead.
        let (theirs, wanted) = Stripes::in_label_word(region.flag(self.peer_labels() + (number & 1) * 8).load(Relaxed));
        let (label, whole) = (Label(self.get(Field::Label)), self.buffer());
        // Only the first stripe has every message, so another may be comparing two that are not each other's. The first will fail.
        if self.end.stripe > 0 && !label.matches(theirs) {
            return Ok(false);
        }
        self.check(theirs.0)?;
        let stripes = self.stripes_of(whole.bytes, label);
        if stripes > 1 {
            let count = stripes.min(wanted).min(self.block.launch.stripes.wanted.into());
            let (start, bytes) = Stripes::part(whole.bytes, self.end.stripe, count);
            self.set(Field::Address, whole.address + start);
            self.set(Field::Bytes, bytes);
            self.set(Field::BytesLeft, bytes);
        }
        self.set(Field::Unmatched, 0);
        Ok(true)
    }

    #[inline(always)]
    unsafe fn check(&self, theirs: u64) -> Result<(), Aborted> {
        let (RemoteEnd { peer, receives, .. }, words) = (self.end, [self.get(Field::Label), theirs]);
        if !Label(words[0]).matches(Label(theirs)) {
            let mismatch = RemoteMismatch { peer, receives, words };
            return Err(self.block.fail_remote_mismatch(Cause::MessageMismatch, mismatch));
        }
        Ok(())
    }

    /// A receiver's `poll`. Each look at host memory slows a GPU's wait, so the inbox is left until that is long.
    #[inline(always)]
    unsafe fn poll_sender(&self, idle: u32) -> Result<bool, Aborted> {
        if self.get(Field::Unmatched) != 0 {
            self.try_match(self.peer_begun())?;
        }
        match if idle >= SPINS_BEFORE_BUFFERING && self.end.stripe == 0 { self.inbox().look() } else { None } {
            Some((label, bytes)) => self.check(label).map(|()| bytes == self.get(Field::BytesLeft)),
            None => Ok(false),
        }
    }

    /// The `poll` of a sender that is unmatched.
    #[inline(always)]
    unsafe fn poll_receiver(&self, idle: u32) -> Result<(bool, Holdup), Aborted> {
        let (done, number) = (self.own(RemoteField::Done), self.get(Field::Messages));
        let has_done = |what| done.load(Relaxed) & what != 0;
        let answer = has_done(ASKED).then(|| self.inbox().answer());
        if let Some(answer) = answer.filter(|answer| !answer.is_refused()) {
            return Ok((answer.is_granted(), Holdup::NONE));
        }
        let begun = self.peer_begun();
        // The receiver has two places for labels, and must not take this message's tiles for those of a buffered one.
        let has_caught_up = has_reached(begun.wrapping_add(1), number)
            & has_reached(begun, self.own(RemoteField::AfterBuffered).load(Relaxed));
        if has_caught_up && !has_done(LABELLED) {
            self.post_label()?;
            done.store(done.load(Relaxed) | LABELLED, Relaxed);
        }
        if self.try_match(begun)? || Label(self.get(Field::Label)).is_routed() {
            return Ok((false, Holdup::NONE));
        }
        if self.get(Field::Bytes) > BUFFERED_BYTES {
            return Ok((false, Holdup::TOO_LARGE));
        }
        match answer {
            _ if has_done(LABELLED) && self.get(Field::BytesLeft) == 0 => self.set(Field::Unmatched, 0),
            Some(refusal) if !self.inbox().has_freed_since(refusal) => {
                return Ok((false, Holdup::full(begun, refusal.value())));
            }
            // An ask costs a trip there and back, so it is put off for about as long.
            _ if idle >= 4 * SPINS_BEFORE_BUFFERING => {
                self.inbox().ask(self.get(Field::BytesLeft))?;
                done.store(done.load(Relaxed) | ASKED, Relaxed);
            }
            _ => {}
        }
        Ok((false, Holdup::NONE))
    }

    #[inline(always)]
    fn fifo(&self) -> Fifo {
        Fifo::of_remote_pair(self.block.launch, self.end)
    }

    /// The part of the buffer that moves in this step.
    #[inline(always)]
    unsafe fn run(&self) -> Span {
        self.next_tile(self.own(RemoteField::Run).load(Relaxed))
    }

    #[inline(always)]
    fn sends_from_buffer(&self) -> bool {
        !self.end.receives && self.block.launch.network.lends_buffers
    }

    /// Whether the peer has left, and all that it sent has landed. A later stripe looks only once the block has been `idle` for
    /// long, since the first may be about to find that the peer sent other messages than were expected.
    #[inline(always)]
    pub(super) fn has_peer_gone(&self, idle: u32) -> bool {
        let is_time = is_due(idle.wrapping_add(1), HOST_PERIOD) && (self.end.stripe == 0 || idle >= 128 * HOST_PERIOD);
        // Acquire: all that such a rank sent is in view from here on.
        is_time && self.block.launch.network.region.gone(self.end.peer).load(Acquire) != 0
    }

    /// Moves the data of this step, if it has any. The whole block calls this.
    #[inline(always)]
    pub(super) unsafe fn act(&self) -> Result<(), Aborted> {
        if self.action() == Action::Inbox && self.end.receives {
            self.inbox().receive(self.next_tile(u64::MAX));
        } else if self.action() == Action::Inbox {
            self.inbox().send(self.next_tile(u64::MAX))?;
        } else if self.action() == Action::Tile && !self.sends_from_buffer() {
            let fifo = self.fifo();
            let (tile, slot) = (self.run(), fifo.slot(fifo.step()));
            let (from, to) = if self.end.receives { (slot, tile.address) } else { (tile.address, slot) };
            copy(Crew::block(self.block.thread), tile.bytes, from, to);
        }
        Ok(())
    }

    /// Records the step's action, once the block has done it.
    #[inline(always)]
    pub(super) unsafe fn publish(&self) -> Result<(), Aborted> {
        match self.action() {
            Action::Tile => self.publish_tile(),
            Action::Inbox => self.publish_rest(),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    unsafe fn publish_rest(&self) -> Result<(), Aborted> {
        let bytes = self.get(Field::BytesLeft);
        self.set(Field::BytesLeft, 0);
        self.set(Field::Unmatched, 0);
        if self.end.receives {
            pool::release(&self.block.launch.network, self.end);
            return self.inbox().free();
        }
        self.own(RemoteField::AfterBuffered).store(self.get(Field::Messages).wrapping_add(1), Relaxed);
        self.inbox().seal(self.get(Field::Label), bytes)
    }

    #[inline(always)]
    unsafe fn publish_tile(&self) -> Result<(), Aborted> {
        let fifo = self.fifo();
        let (tile, step) = (self.run(), fifo.step());
        let left = self.get(Field::BytesLeft) - tile.bytes;
        self.set(Field::BytesLeft, left);
        let source = if self.sends_from_buffer() { tile.address } else { fifo.slot(step) };
        let tiles = (tile.bytes as u32 + fifo.slot_bytes() - 1).checked_div(fifo.slot_bytes()).unwrap_or(0);
        fifo.advance_run(self.block, (step, tiles), source, tile.bytes)?;
        if left == 0 {
            pool::release(&self.block.launch.network, self.end);
        }
        Ok(())
    }
}
