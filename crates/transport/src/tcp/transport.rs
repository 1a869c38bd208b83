// SPDX-License-Identifier: Apache-2.0
//! The connections that carry puts.
//!
//! A connection carries one direction only. So two ranks never race to connect, and a sender has
//! nothing unread when it closes, which would make its system discard what it has yet to send.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::slice;
use std::sync::Arc;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::frame::{self, Decoder, HEADER_BYTES, Segments};
use crate::base::Poller;
use crate::base::event_loop;
use crate::data::{Event, Key, Payload, Put, Segment, StreamChannel, Transport};
use crate::mesh::WatchedStream;
use crate::socket::StreamEvent;

/// Headers and small payloads are read through a buffer of this size. Larger ones go straight to their place.
const BUFFER_BYTES: usize = 4096;
/// The most puts in one system call.
const BATCH: usize = 16;
/// Any other key in the poller, but that for new streams, is the rank that a stream comes from.
const WRITABLE: u64 = Poller::WOKEN - 1;

/// The transport that works everywhere.
pub struct Tcp {
    channel: StreamChannel,
    segments: Segments,
    incoming: BTreeMap<usize, (TcpStream, Decoder)>,
    outgoing: BTreeMap<usize, Outgoing>,
    /// The peers that have puts queued.
    backlog: BTreeSet<usize>,
}

#[derive(Default)]
struct Outgoing {
    /// None while it connects, or once it has broken.
    stream: Option<Arc<WatchedStream>>,
    queue: VecDeque<Put>,
    /// How much of the first put has been written.
    written: usize,
    is_polled: bool,
    is_forgotten: bool,
}

impl Tcp {
    /// Connects to a peer when it first has a put for it.
    pub fn new(channel: StreamChannel) -> Tcp {
        Tcp {
            channel,
            segments: Segments::new(),
            incoming: BTreeMap::new(),
            outgoing: BTreeMap::new(),
            backlog: BTreeSet::new(),
        }
    }

    fn take_streams(&mut self, events: &mut Vec<Event>) {
        while let Some(event) = self.channel.next() {
            match event {
                StreamEvent::Opened { peer, stream } => {
                    event_loop::log_debug(format_args!(
                        "connected by TCP to rank {peer} at {:?}",
                        stream.peer_addr().ok()
                    ));
                    self.outgoing.entry(peer).or_default().stream = Some(Arc::new(stream.into()));
                }
                StreamEvent::Accepted { peer, stream } => {
                    match epoll::add(self.channel.poller(), &stream, EventData::new_u64(peer as u64), EventFlags::IN) {
                        Ok(()) => drop(self.incoming.insert(peer, (stream, Decoder::default()))),
                        Err(error) => events
                            .push(Event::Severed { peer, reason: format!("cannot watch its connection: {error}") }),
                    }
                }
                StreamEvent::Failed { peer, reason, is_peer_alive } => {
                    events.push(Event::failure(peer, reason, is_peer_alive))
                }
            }
        }
    }

    fn receive(&mut self, peer: usize, events: &mut Vec<Event>) {
        let Some((stream, decoder)) = self.incoming.get_mut(&peer) else { return };
        if let Err(error) = read(stream, decoder, &self.segments) {
            // A forked child may hold the socket, and closing it would then leave it in the poller.
            let _ = epoll::delete(self.channel.poller(), stream);
            self.incoming.remove(&peer);
            let reason = format!("rank {} cannot receive from it: {error}", self.channel.rank());
            // The end of a stream comes only after all that was written to it.
            let is_whole = error.kind() == io::ErrorKind::UnexpectedEof;
            events.push(if is_whole { Event::Broken { peer, reason } } else { Event::Severed { peer, reason } });
        }
    }
}

/// Reads until a put has landed, or there is nothing more.
fn read(stream: &TcpStream, decoder: &mut Decoder, segments: &Segments) -> io::Result<()> {
    let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
    loop {
        let room = decoder.room(segments).map_err(io::Error::other)?.filter(|&(_, bytes)| bytes > BUFFER_BYTES);
        // SAFETY: the room is in a segment, and nothing else accesses it before its signal.
        let into = room.map_or(&mut buffer[..], |(at, bytes)| unsafe { slice::from_raw_parts_mut(at as _, bytes) });
        match rustix::net::recv(stream, into, RecvFlags::empty()) {
            Ok((_, 0)) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            Ok((_, bytes)) if room.is_some() => decoder.landed(segments, bytes),
            Ok(((bytes, _), _)) => decoder.feed(segments, bytes).map_err(io::Error::other)?,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if decoder.is_between_puts() {
            return Ok(());
        }
    }
}

fn payload(put: &Put) -> &[u8] {
    match put.payload {
        // SAFETY: `put` was promised that it stays as it is while it is queued.
        Payload::Bytes { address, bytes: bytes @ 1.. } => unsafe {
            slice::from_raw_parts(address as _, bytes as usize)
        },
        _ => &[],
    }
}

impl Outgoing {
    /// Writes what the socket takes in one call, and tells whether that was anything.
    fn write(&mut self, poller: BorrowedFd, events: &mut Vec<Event>) -> io::Result<bool> {
        if self.is_forgotten {
            events.extend(self.queue.drain(..).map(|put| Event::Sent(put.id)));
            return Ok(true);
        }
        let Some(WatchedStream { stream, .. }) = self.stream.as_deref() else { return Ok(false) };
        let (mut headers, mut slices) = ([[0; HEADER_BYTES]; BATCH], [IoSlice::new(&[]); 2 * BATCH]);
        for ((put, header), pair) in self.queue.iter().zip(&mut headers).zip(slices.chunks_mut(2)) {
            *header = frame::header(put);
            pair.copy_from_slice(&[IoSlice::new(header), IoSlice::new(payload(put))]);
        }
        let mut slices = &mut slices[..2 * self.queue.len().min(BATCH)];
        IoSlice::advance_slices(&mut slices, self.written);
        let written = match rustix::net::sendmsg(stream, slices, &mut Default::default(), SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            outcome => outcome?,
        };
        self.written += written;
        while let Some(put) = self.queue.front()
            && let Some(rest) = self.written.checked_sub(HEADER_BYTES + payload(put).len())
        {
            events.push(Event::Sent(put.id));
            self.written = rest;
            self.queue.pop_front();
        }
        match (self.is_polled, written == 0) {
            (false, true) => epoll::add(poller, stream, EventData::new_u64(WRITABLE), EventFlags::OUT)?,
            (true, false) => epoll::delete(poller, stream)?,
            _ => {}
        }
        self.is_polled = written == 0;
        Ok(written > 0)
    }

    fn close(&mut self, poller: BorrowedFd) {
        if let Some(closed) = self.stream.take() {
            // It fails if the stream was not in the set.
            let _ = epoll::delete(poller, &closed.stream);
        }
    }
}

// SAFETY: the decoder checks every write, a stream keeps its order, and only queued payloads are read.
#[doc(hidden)]
unsafe impl Transport for Tcp {
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()> {
        if segment.is_on_gpu() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "a socket cannot reach GPU memory"));
        }
        self.segments.insert(key, segment);
        Ok(())
    }

    fn deregister(&mut self, key: Key) {
        self.segments.remove(&key);
    }

    unsafe fn put(&mut self, put: Put) {
        let connect = || {
            self.channel.open(put.peer);
            Outgoing::default()
        };
        self.outgoing.entry(put.peer).or_insert_with(connect).queue.push_back(put);
        self.backlog.insert(put.peer);
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        self.take_streams(events);
        let mut has_worked = false;
        self.backlog.retain(|&peer| {
            let Some(outgoing) = self.outgoing.get_mut(&peer) else { return false };
            match outgoing.write(self.channel.poller(), events) {
                Ok(false) => {}
                Ok(true) => {
                    has_worked = true;
                    if let Some(stream) = &outgoing.stream {
                        self.channel.watch(peer, stream);
                    }
                }
                Err(error) => {
                    outgoing.close(self.channel.poller());
                    events.push(Event::Broken {
                        peer,
                        reason: format!("rank {} cannot send to it: {error}", self.channel.rank()),
                    });
                }
            }
            !outgoing.queue.is_empty()
        });
        let mut ready = [MaybeUninit::uninit(); 64];
        // Only a signal can make it fail, and then the next call finds the same.
        let Ok((ready, _)) = epoll::wait(self.channel.poller(), &mut ready, Some(&Timespec::default())) else {
            return true;
        };
        for event in &*ready {
            match { event.data }.u64() {
                // The next call takes the streams, and writes.
                Poller::WOKEN | WRITABLE => {}
                peer => self.receive(peer as usize, events),
            }
        }
        has_worked || !ready.is_empty()
    }

    fn forget(&mut self, peer: usize) {
        let outgoing = self.outgoing.entry(peer).or_default();
        outgoing.is_forgotten = true;
        outgoing.close(self.channel.poller());
    }

    fn is_hearing(&self, peer: usize) -> bool {
        self.incoming.contains_key(&peer) || self.channel.is_expecting(peer)
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        Some(self.channel.poller())
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        for WatchedStream { stream, .. } in self.outgoing.values().filter_map(|outgoing| outgoing.stream.as_deref()) {
            // Peers must see the end even if a forked child holds the socket. It fails if they have closed it.
            let _ = stream.shutdown(std::net::Shutdown::Write);
        }
    }
}
