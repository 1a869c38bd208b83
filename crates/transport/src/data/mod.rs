// SPDX-License-Identifier: Apache-2.0
//! The data plane: one-sided writes into a peer's memory.

mod frame;
mod tcp;

use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use frame::Decoder;
pub use tcp::Tcp;

/// The memory that peers may write to. Every write is checked against it.
#[derive(Clone, Debug)]
pub struct Landing {
    base: u64,
    offsets: Range<u64>,
}

impl Landing {
    /// # Safety
    /// `base` is aligned to 8. Those `offsets` from it stay mapped while a transport has them, and
    /// this process accesses them only atomically, or as the peers' signals allow.
    pub unsafe fn new(base: u64, offsets: Range<u64>) -> Landing {
        Landing { base, offsets }
    }

    fn address(&self, offset: u64, bytes: u64) -> Option<u64> {
        (offset >= self.offsets.start && offset.checked_add(bytes)? <= self.offsets.end).then(|| self.base + offset)
    }
}

/// What a [`Put`] writes.
#[derive(Clone, Copy, Debug)]
pub enum Payload {
    /// So many bytes at an address.
    Bytes(u64, u32),
    /// So many of two words, each of which is written atomically.
    Words([u64; 2], u32),
}

/// A write to a peer's [`Landing`], and then a release store to a word there.
#[derive(Clone, Copy, Debug)]
pub struct Put {
    /// Comes back in [`Event::Sent`].
    pub id: u64,
    /// The rank to write to. It is connected to on first use.
    pub peer: usize,
    /// What to write.
    pub payload: Payload,
    /// Its offset.
    pub target: u64,
    /// The word's offset.
    pub signal: u64,
    /// Its value.
    pub value: u64,
}

/// What a transport reports.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// A put no longer needs its payload or this process.
    Sent(u64),
    /// A connection with a rank has ended, for the reason given. Puts to that rank may never be sent.
    Broken(usize, String),
}

/// Moves bytes between ranks. Puts to one peer land in order. No method blocks.
pub trait Transport: Send {
    /// Queues a put.
    ///
    /// # Safety
    /// Its payload stays mapped and unchanged until it is sent, its peer is forgotten, or the transport is dropped.
    unsafe fn put(&mut self, put: Put);

    /// Does what can be done, and tells whether that was anything.
    fn progress(&mut self, events: &mut Vec<Event>) -> bool;

    /// Sends nothing more to `peer`. Puts to it, queued or later, count as sent.
    fn forget(&mut self, peer: usize);

    /// Whether more of what `peer` had sent before the latest `progress` began may yet land.
    fn is_hearing(&self, peer: usize) -> bool;

    /// Turns readable when a peer has given `progress` something to do.
    fn readiness(&self) -> BorrowedFd<'_>;
}
