// SPDX-License-Identifier: Apache-2.0
//! A socket between two processes, and the links that it carries.
//!
//! Each link has a queue of its own, and they take turns at the socket, so one mesh's backlog starves no other.
//!
//! Everything goes out in small packets. A path that loses large ones, as one with the wrong MTU does, would otherwise
//! hold up the heartbeats behind the first long message, and the ranks could neither tell that from a death nor report it.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::time::Duration;

use mio::net::TcpStream;
use rustix::ioctl::{Getter, Opcode, ioctl};
use rustix::net::SendFlags;

use super::event::{Link, Route};
use super::pending::reset_on_close;
use super::tcp_info::TcpInfo;
use crate::base::CloseOnFork;
use crate::wire::{Decoder, Frame, Handshake, Packet, encode};

/// Reads, and writes, in one turn, so that a busy peer starves neither the others nor the rest of the thread.
const READS: usize = 8;
const WRITES: usize = 256;
/// With its headers, a packet that has this many fits in the 576 bytes that every IP path must carry.
const PACKET_BYTES: usize = 500;
/// Frames are encoded for the socket until this many bytes wait.
const WRITE_BYTES: usize = 64 << 10;
/// Asks how many bytes the peer's kernel has not acknowledged. This is its number on x86 and Arm.
const SIOCOUTQ: Opcode = 0x5411;

/// Why nothing more will come.
#[derive(Clone)]
pub(super) enum Ending {
    HungUp,
    Broken(String),
}

/// A link's place on a connection.
pub(super) struct Slot {
    pub(super) link: Link,
    /// Until it has ended well, the link takes no frame.
    pub(super) handshake: Option<Handshake>,
    queue: VecDeque<Frame>,
    queued_weight: usize,
    /// Where in the connection's bytes the link's last encoded frame ends.
    end: u64,
}

pub(super) struct Connection {
    /// A child that outlived this process would have its kernel acknowledge the beats, as if it were only paused.
    stream: CloseOnFork<TcpStream>,
    pub(super) route: Route,
    /// The names of the listeners at this end and at the other, if those are ranks'.
    pub(super) listener: Option<u64>,
    pub(super) peer_listener: Option<u64>,
    /// The peer's process, if it is watched, and whether it has ended.
    pub(super) process: Option<OwnedFd>,
    pub(super) is_orphaned: bool,
    /// By their numbers in packets.
    pub(super) slots: BTreeMap<u64, Slot>,
    next_number: u64,
    /// The links that have frames queued, in the order of their turns.
    turns: VecDeque<u64>,
    decoder: Decoder,
    /// What is encoded and not yet written, and how many bytes went before it.
    unwritten: VecDeque<u8>,
    written: u64,
}

impl Connection {
    pub(super) fn new(stream: TcpStream, has_dialed: bool) -> io::Result<Connection> {
        let local = stream.local_addr()?.ip().to_canonical();
        // A peer that has already hung up has no address, but what it sent can still be read.
        let remote = stream.peer_addr().map_or(local, |address| address.ip().to_canonical());
        Ok(Connection {
            stream: CloseOnFork::new(stream),
            route: Route { local, remote },
            listener: None,
            peer_listener: None,
            process: None,
            is_orphaned: false,
            slots: BTreeMap::new(),
            next_number: if has_dialed { 2 } else { 1 },
            turns: VecDeque::new(),
            decoder: Decoder::default(),
            unwritten: VecDeque::new(),
            written: 0,
        })
    }

    /// A number for a link that this end opens.
    pub(super) fn take_number(&mut self) -> u64 {
        self.next_number += 2;
        self.next_number - 2
    }

    /// Whether a link of this number would be one that the peer opens.
    pub(super) fn is_peers(&self, number: u64) -> bool {
        number % 2 != self.next_number % 2
    }

    pub(super) fn add_link(&mut self, number: u64, link: Link, handshake: Option<Handshake>) {
        self.slots.insert(number, Slot { link, handshake, queue: VecDeque::new(), queued_weight: 0, end: 0 });
    }

    /// Drops a link's queued messages. Its other frames still go, or another link's backlog could make a goodbye look like a loss.
    pub(super) fn remove_link(&mut self, number: u64) {
        let Some(slot) = self.slots.remove(&number) else { return };
        for frame in slot.queue.into_iter().filter(|frame| !matches!(frame, Frame::Message(_))) {
            self.send_packet(&Packet::Frame { link: number, frame });
        }
    }

    /// Queues a packet ahead of all frames that are not yet encoded.
    pub(super) fn send_packet(&mut self, packet: &Packet) {
        encode(packet, &mut self.unwritten);
    }

    pub(super) fn send_frame(&mut self, number: u64, frame: Frame) {
        let Some(slot) = self.slots.get_mut(&number) else { return };
        if slot.queue.is_empty() {
            self.turns.push_back(number);
        }
        slot.queued_weight += frame.weight();
        slot.queue.push_back(frame);
    }

    /// Drops a link's queued messages. Its other frames no longer count as unsent, since nobody waits for them.
    pub(super) fn retire(&mut self, number: u64) {
        let Some(slot) = self.slots.get_mut(&number) else { return };
        slot.queue.retain(|frame| !matches!(frame, Frame::Message(_)));
        slot.queued_weight = 0;
        slot.end = 0;
    }

    /// Roughly how many of a link's bytes the kernel has not yet taken.
    pub(super) fn unsent(&self, number: u64) -> usize {
        self.slots.get(&number).map_or(0, |slot| slot.queued_weight + slot.end.saturating_sub(self.written) as usize)
    }

    /// Whether all that a link has queued is on the peer's host, where closing this socket cannot drop it.
    pub(super) fn has_delivered(&self, number: u64) -> bool {
        // SAFETY: this request writes one `int`.
        let unacknowledged = unsafe { ioctl(&*self.stream, Getter::<SIOCOUTQ, c_int>::new()) }.unwrap_or(0);
        let acknowledged = self.written.saturating_sub(unacknowledged as u64);
        self.slots.get(&number).is_none_or(|slot| slot.queue.is_empty() && slot.end <= acknowledged)
    }

    /// Whether the peer's kernel has shown within `time` that it is there, whatever its process does.
    pub(super) fn does_host_answer(&self, time: Duration) -> bool {
        let answers = |info: TcpInfo| info.since_acknowledgement < time || info.is_receiver_full;
        TcpInfo::of(&*self.stream).map_or(self.route.is_local(), answers)
    }

    /// Writes what the kernel takes, and returns whether it would take more than a turn allows.
    ///
    /// `advanced` hears of the links whose queues have shrunk.
    pub(super) fn flush(&mut self, mut advanced: impl FnMut(Link)) -> bool {
        for _ in 0..WRITES {
            while self.unwritten.len() < WRITE_BYTES
                && let Some(number) = self.turns.pop_front()
            {
                if let Some(link) = self.encode_next(number) {
                    advanced(link);
                }
            }
            if self.unwritten.is_empty() {
                self.unwritten.shrink_to(1024);
                return false;
            }
            let bytes = self.unwritten.as_slices().0;
            let packet = &bytes[..bytes.len().min(PACKET_BYTES)];
            // The end of a record keeps the kernel from joining it to the next, even when it sends both again.
            let sent = rustix::net::send(&*self.stream, packet, SendFlags::EOR | SendFlags::NOSIGNAL);
            let count = match sent.map_err(io::Error::from) {
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                // Only reading ends a connection: the peer's goodbye may be waiting there.
                Err(_) => self.unwritten.len(),
            };
            self.unwritten.drain(..count);
            self.written += count as u64;
        }
        true
    }

    fn encode_next(&mut self, number: u64) -> Option<Link> {
        let slot = self.slots.get_mut(&number)?;
        let frame = slot.queue.pop_front()?;
        slot.queued_weight = slot.queued_weight.saturating_sub(frame.weight());
        encode(&Packet::Frame { link: number, frame }, &mut self.unwritten);
        slot.end = self.written + self.unwritten.len() as u64;
        if !slot.queue.is_empty() {
            self.turns.push_back(number);
        }
        Some(slot.link)
    }

    /// Adds the packets that have come to `packets`. Returns whether there may be more, or why there never will.
    pub(super) fn read(&mut self, buffer: &mut [u8], packets: &mut Vec<Packet>) -> Result<bool, Ending> {
        for _ in 0..READS {
            match (&*self.stream).read(buffer) {
                Ok(0) => return Err(Ending::HungUp),
                Ok(count) => self
                    .decoder
                    .feed(&buffer[..count], |packet| packets.push(packet))
                    .map_err(|error| Ending::Broken(error.to_string()))?,
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => {}
                    ErrorKind::WouldBlock if self.is_orphaned => return Err(Ending::HungUp),
                    ErrorKind::WouldBlock => return Ok(false),
                    ErrorKind::ConnectionReset => return Err(Ending::HungUp),
                    _ => return Err(Ending::Broken(format!("its connection failed ({error})"))),
                },
            }
        }
        Ok(true)
    }

    /// Hangs up at once. Unlike a drop, this frees the port, and discards what the peer's host does not have.
    pub(super) fn reset(self) {
        // This resets it even while a child that is about to `exec` has the socket too, but not every system allows it.
        _ = rustix::net::connect_unspec(&*self.stream);
        _ = reset_on_close(&self.stream, true);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Closing does nothing while such a child has the socket too.
        _ = self.stream.shutdown(Shutdown::Write);
    }
}
