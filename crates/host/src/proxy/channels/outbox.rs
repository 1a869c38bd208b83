// SPDX-License-Identifier: Apache-2.0
//! All that this rank writes to one peer, and when it is on its way.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::mailbox::{ControlMessage, Ends, MESSAGE_BYTES};
use super::task::Task;
use crate::proxy::context::RequestId;
use crate::proxy::transports::PROXY_KEY;
use crate::transport::{Key, Payload, Put, Signal, Transport};
use crate::{Error, Result};

/// The most bytes that wait in the transport for one peer, which is how far one context can be behind another's put.
const MAX_UNSENT: u64 = 4 << 20;
/// A put's id holds its peer in so many low bits.
const PEER_BITS: u32 = 16;

/// A put that the transport has been given.
struct PendingPut {
    is_sent: bool,
    bytes: u64,
    /// How much of the ring had been posted by then.
    posted: u64,
    /// The tasks that end when it and all before it are sent.
    tasks: Vec<(RequestId, Task)>,
}

pub(super) struct Outbox {
    ends: Ends,
    /// Counts of the ring's bytes.
    written: u64,
    posted: u64,
    sent: u64,
    /// How many pending have been sent, from the first on; and each later one.
    puts_sent: u64,
    pending: VecDeque<PendingPut>,
    unsent_bytes: u64,
}

pub(super) fn peer_of(id: u64) -> usize {
    (id % (1 << PEER_BITS)) as usize
}

impl Outbox {
    pub(super) fn new(ends: Ends) -> Outbox {
        Outbox { ends, written: 0, posted: 0, sent: 0, puts_sent: 0, pending: VecDeque::new(), unsent_bytes: 0 }
    }

    fn address_of(&self, count: u64) -> u64 {
        let Ends { own, theirs, their_slot, own_slot, .. } = self.ends;
        theirs.map_or(own.address + own.outgoing(their_slot), |theirs| theirs.address + theirs.incoming(own_slot))
            + count % own.ring
    }

    /// The most bytes that can follow the next message.
    pub(super) fn longest(&self) -> u64 {
        let ring = self.ends.own.ring;
        (ring - (self.written + MESSAGE_BYTES) % ring).min(ring / 4)
    }

    /// Writes a message if there is room, and returns the address for the bytes that follow it, of which there may be the
    /// `longest`.
    pub(super) fn write(&mut self, message: &ControlMessage, bytes: u64) -> Result<Option<u64>> {
        let Ends { own, their_slot, .. } = self.ends;
        // Acquire: this goes on to overwrite what the peer has read.
        let free = own.flag(own.read(their_slot)).load(Acquire).min(self.sent) + own.ring;
        let (start, end) = (self.written, self.written + MESSAGE_BYTES + bytes.next_multiple_of(MESSAGE_BYTES));
        if end > free {
            return Ok(None);
        }
        // SAFETY: that part of the ring is free.
        let room = unsafe { &mut *(self.address_of(start) as *mut [u8; MESSAGE_BYTES as usize]) };
        postcard::to_slice(message, room).map_err(Error::unavailable)?;
        self.written = end;
        Ok(Some(self.address_of(start + MESSAGE_BYTES)))
    }

    pub(super) fn is_congested(&self) -> bool {
        self.unsent_bytes >= MAX_UNSENT
    }

    /// # Safety
    /// The bytes at `source` stay as they are until a task that is posted later has ended.
    pub(super) unsafe fn put(
        &mut self,
        transport: &mut dyn Transport,
        (source, bytes): (u64, u32),
        target: (Key, u64),
        signal: Option<Signal>,
    ) {
        let id = (self.puts_sent + self.pending.len() as u64) << PEER_BITS | self.ends.peer as u64;
        self.pending.push_back(PendingPut {
            is_sent: false,
            bytes: bytes.into(),
            posted: self.posted,
            tasks: Vec::new(),
        });
        self.unsent_bytes += u64::from(bytes);
        // SAFETY: passed on to the caller.
        unsafe {
            transport.put(Put::new(id, self.ends.peer, Payload::Bytes { address: source, bytes }, target, signal))
        };
    }

    /// Tells the peer how many of its bytes this rank has read.
    pub(super) fn acknowledge(&mut self, read: u64, transport: Option<&mut dyn Transport>) {
        let offset = self.ends.own.read(self.ends.own_slot);
        if let Some(theirs) = self.ends.theirs {
            // Release: the peer goes on to overwrite them.
            theirs.flag(offset).store(read, Release);
        } else if let Some(transport) = transport {
            // SAFETY: there are no bytes.
            unsafe {
                self.put(transport, (self.address_of(0), 0), (PROXY_KEY, offset), Some(Signal::new(offset, read)))
            };
        }
    }

    /// Shows the peer what has been written, whose copies are over. The `tasks` move to `ended` once it is all sent.
    pub(super) fn post(
        &mut self,
        transport: Option<&mut dyn Transport>,
        tasks: &mut Vec<(RequestId, Task)>,
        ended: &mut Vec<(RequestId, Task)>,
    ) {
        let Ends { own, theirs, own_slot, .. } = self.ends;
        let offset = own.written(own_slot);
        if let Some(theirs) = theirs.filter(|_| self.posted < self.written) {
            // Release: the peer goes on to read the messages, and to vouch for the copies.
            theirs.flag(offset).store(self.written, Release);
            (self.posted, self.sent) = (self.written, self.written);
        } else if let Some(transport) = transport {
            while self.posted < self.written {
                let (start, place) = (self.posted, self.posted % own.ring);
                self.posted = self.written.min(start - place + own.ring);
                let signal = (self.posted == self.written).then_some(Signal::new(offset, self.written));
                let source = (self.address_of(start), (self.posted - start) as u32);
                // SAFETY: `write` leaves that part of the ring alone until it is sent.
                unsafe { self.put(transport, source, (PROXY_KEY, own.incoming(own_slot) + place), signal) };
            }
        }
        self.pending.back_mut().map_or(ended, |put| &mut put.tasks).append(tasks);
    }

    pub(super) fn note_sent(&mut self, id: u64, ended: &mut Vec<(RequestId, Task)>) {
        if let Some(put) = self.pending.get_mut((id >> PEER_BITS).wrapping_sub(self.puts_sent) as usize) {
            put.is_sent = true;
        }
        while let Some(put) = self.pending.front_mut().filter(|put| put.is_sent) {
            (self.puts_sent, self.sent, self.unsent_bytes) =
                (self.puts_sent + 1, put.posted, self.unsent_bytes - put.bytes);
            ended.append(&mut put.tasks);
            self.pending.pop_front();
        }
    }
}
