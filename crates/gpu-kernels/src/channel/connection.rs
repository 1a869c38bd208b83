// SPDX-License-Identifier: Apache-2.0
//! The state machine of the messages that go one way between two ranks, local or remote.
//!
//! An end *begins* a message, and tells the other end its label. The data *moves* as lines or in tiles through a FIFO. A
//! receiver *finishes* once the labels have matched and all has come, and only then begins the next.
//!
//! A sender finishes once the data has left its buffer. If it has waited for a while and the receive has not begun, it
//! *buffers* what is left in the receiver's inbox. So only a message that does not fit there waits for its receive. Those of
//! a collective are never buffered.

use crate::abi::{Cause, Message};
use crate::call::Block;
use crate::reduce::Span;
use crate::sync::Aborted;

/// What a connection does in a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Wait,
    Done,
    Lines,
    /// Moves the rest of the message into the inbox, or out of it.
    Inbox,
    Tile,
}

/// The words of a connection's state. They are in memory, so that one thread can serve any number of connections.
/// The host reads the first three of a remote connection.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// How many messages have ever begun.
    Messages,
    /// The bytes from this block's next tile to the end of the message, or 0 if it has no more tiles.
    BytesLeft,
    /// Whether it has yet to hear from the other end, or to decide that it need not.
    Unmatched,
    /// How many of this launch's messages it has come to.
    Begun,
    /// The latest one's.
    Address,
    Bytes,
    Label,
    Action,
}

impl Field {
    pub(super) const COUNT: u32 = Field::Action as u32 + 1;
}

/// One end of a connection, as one block sees it. An implementation says how labels and data reach the peer.
///
/// # Safety
/// For all methods: the messages' buffers are mapped. One thread calls those that change the state, and barriers
/// separate that from other threads' reads.
pub(super) trait Connection {
    fn block(&self) -> &Block<'_>;

    unsafe fn get(&self, field: Field) -> u64;

    unsafe fn set(&self, field: Field, value: u64);

    /// Whether it has any part in `message`, which it otherwise passes over.
    #[inline(always)]
    fn takes_part(&self, _message: Message) -> bool {
        true
    }

    /// Sets `BytesLeft` and `Unmatched` for a message that has just begun. A receiver sends its label.
    unsafe fn announce(&self, message: Message) -> Result<(), Aborted>;

    /// Looks at what the other end has done, after so many `idle` steps, and clears `Unmatched` if it can. Tells whether
    /// to use the inbox now, and fails if the labels differ.
    unsafe fn poll(&self, idle: u32) -> Result<bool, Aborted>;

    /// Whether the message is short, and its lines are yet to move.
    unsafe fn has_lines(&self) -> bool;

    /// Whether the next tile can move now.
    unsafe fn is_fifo_ready(&self, is_matched: bool) -> Result<bool, Aborted>;

    /// Fails the call, as the peer will never answer.
    fn fail_without_peer(&self) -> Aborted;

    #[inline(always)]
    unsafe fn action(&self) -> Action {
        match self.get(Field::Action) {
            0 => Action::Wait,
            1 => Action::Done,
            2 => Action::Lines,
            3 => Action::Inbox,
            _ => Action::Tile,
        }
    }

    #[inline(always)]
    unsafe fn buffer(&self) -> Span {
        Span { address: self.get(Field::Address), bytes: self.get(Field::Bytes) }
    }

    /// The part of the buffer that moves next, if tiles have so many `bytes`.
    #[inline(always)]
    unsafe fn next_tile(&self, bytes: u64) -> Span {
        let (buffer, left) = (self.buffer(), self.get(Field::BytesLeft));
        Span { address: buffer.address + (buffer.bytes - left), bytes: left.min(bytes) }
    }

    /// Starts a launch, with no message begun.
    #[inline(always)]
    unsafe fn reset(&self) {
        self.set(Field::Action, Action::Wait as u64);
        self.set(Field::Begun, 0);
        self.set(Field::BytesLeft, 0);
        self.set(Field::Unmatched, 0);
    }

    /// Decides what to do in this step, without waiting for the peer. `message` gives the launch's messages by their
    /// index. The block has been `idle` for so many steps, and `has_peer_gone` was found out before this.
    #[inline(always)]
    unsafe fn next_action(
        &self,
        message: impl Fn(u64) -> Option<Message>,
        idle: u32,
        has_peer_gone: bool,
    ) -> Result<Action, Aborted> {
        let mut action = self.action();
        while action != Action::Done {
            let is_open = self.get(Field::Unmatched) | self.get(Field::BytesLeft) != 0;
            // What a rank has left behind is looked for in every place before it is missed.
            let uses_inbox = is_open && self.poll(if has_peer_gone { u32::MAX } else { idle })?;
            let is_matched = self.get(Field::Unmatched) == 0;
            let has_tiles = self.get(Field::BytesLeft) > 0;
            action = if uses_inbox {
                Action::Inbox
            } else if self.has_lines() && is_matched {
                Action::Lines
            } else if has_tiles && self.is_fifo_ready(is_matched)? {
                Action::Tile
            } else if has_tiles || !is_matched {
                Action::Wait
            } else if let Some(message) = message(self.get(Field::Begun)) {
                self.set(Field::Begun, self.get(Field::Begun) + 1);
                if self.takes_part(message) {
                    self.begin(message)?;
                }
                continue;
            } else {
                Action::Done
            };
            break;
        }
        if action == Action::Wait && has_peer_gone {
            return Err(self.fail_without_peer());
        }
        self.set(Field::Action, action as u64);
        Ok(action)
    }

    #[inline(always)]
    unsafe fn begin(&self, message: Message) -> Result<(), Aborted> {
        if message.upstream.has_failed() {
            return Err(self.block().fail(Cause::FailedInput));
        }
        self.set(Field::Messages, self.get(Field::Messages).wrapping_add(1));
        self.set(Field::Address, message.address);
        self.set(Field::Bytes, message.bytes);
        self.set(Field::Label, message.label.0);
        self.announce(message)
    }
}
