// SPDX-License-Identifier: Apache-2.0
//! The transport, which connects to peers and serves their streams.
//!
//! A connection carries one direction only. So two ranks never race to connect, and a sender has
//! nothing unread when it closes, which would make its system discard what it has yet to send.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use rustix::event::{Timespec, epoll};

use super::frame::Segments;
use super::helpers::Helpers;
use super::incoming::{Incoming, Reader};
use super::outgoing::{Outgoing, Writer};
use crate::base::Poller;
use crate::base::event_loop;
use crate::data::{Event, Key, Put, Segment, StreamChannel, Transport};
use crate::socket::{FURTHER_STREAMS, StreamEvent};

/// How a transport speeds up large puts. By default it does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Over how many further connections they go to a peer. Clouds cap the rate of each.
    pub stripes: u8,
    /// How many threads help to write and read those.
    pub helpers: usize,
}

/// The transport that works everywhere.
pub struct Tcp {
    channel: StreamChannel,
    segments: Segments,
    incoming: BTreeMap<usize, Incoming>,
    outgoing: BTreeMap<usize, Outgoing>,
    /// The peers that have puts queued.
    backlog: BTreeSet<usize>,
    stripes_per_peer: u8,
    /// How many more stripes it may open.
    spare_stripes: usize,
    helpers: Helpers,
}

/// What the poller shows a stream by.
#[derive(Clone, Copy)]
struct PollKey {
    peer: usize,
    index: u8,
    is_outgoing: bool,
}

impl PollKey {
    fn to_word(self) -> u64 {
        (self.peer as u64) << 9 | u64::from(self.is_outgoing) << 8 | u64::from(self.index)
    }

    fn from_word(word: u64) -> PollKey {
        PollKey { peer: (word >> 9) as usize, index: word as u8, is_outgoing: word >> 8 & 1 != 0 }
    }
}

/// A stripe that is ready, for any thread to serve.
enum Job<'a> {
    Read(&'a mut Reader),
    Write { peer: usize, index: u8, writer: &'a mut Writer, outcome: io::Result<bool> },
}

impl Tcp {
    /// Connects to a peer when it first has a put for it.
    pub fn new(channel: StreamChannel, options: Options) -> Tcp {
        Tcp {
            channel,
            segments: Segments::new(),
            incoming: BTreeMap::new(),
            outgoing: BTreeMap::new(),
            backlog: BTreeSet::new(),
            stripes_per_peer: options.stripes,
            spare_stripes: FURTHER_STREAMS,
            helpers: Helpers::new(options.helpers),
        }
    }

    fn take_streams(&mut self, events: &mut Vec<Event>) {
        while let Some(event) = self.channel.next() {
            match event {
                StreamEvent::Opened { peer, index, stream } => {
                    let address = stream.peer_addr().ok();
                    event_loop::log_debug(format_args!(
                        "connected by TCP to rank {peer} at {address:?}; stream {index}"
                    ));
                    if let Some(writer) = self.outgoing.entry(peer).or_default().writer(index) {
                        writer.connect(stream, PollKey { peer, index, is_outgoing: true }.to_word());
                    }
                }
                StreamEvent::Accepted { peer, index, stream } => {
                    let key = PollKey { peer, index, is_outgoing: false }.to_word();
                    let reader = Reader::new(stream, self.channel.poller(), key);
                    let incoming = self.incoming.entry(peer).or_default();
                    match index {
                        0 => incoming.main = reader,
                        _ => _ = incoming.stripes.insert(index, reader),
                    }
                    self.settle(peer, events);
                }
                StreamEvent::Failed { peer, index, reason, is_peer_alive } => {
                    if index == 0 || self.outgoing.get(&peer).is_some_and(Outgoing::uses_stripes) {
                        events.push(Event::failure(peer, reason, is_peer_alive));
                    } else {
                        event_loop::log_debug(format_args!("one connection to rank {peer} has to do: {reason}"));
                        self.spare_stripes += self.outgoing.get_mut(&peer).map_or(0, Outgoing::do_without_stripes);
                    }
                }
            }
        }
    }

    /// Tells whether it has written anything.
    fn write_main_streams(&mut self, events: &mut Vec<Event>) -> bool {
        let mut has_worked = false;
        self.backlog.retain(|&peer| {
            let Some(outgoing) = self.outgoing.get_mut(&peer) else { return false };
            let outcome = outgoing.write_main(self.channel.poller(), events);
            has_worked |= follow_write(&self.channel, peer, 0, &outgoing.main, outcome, events);
            outgoing.has_backlog()
        });
        has_worked
    }

    /// Reads the main streams that are ready. It only marks such stripes, and adds their peers to `senders`.
    fn poll(&mut self, senders: &mut BTreeSet<usize>, events: &mut Vec<Event>) -> bool {
        let mut ready = [MaybeUninit::uninit(); 64];
        // Only a signal can make it fail, and then the next call finds the same.
        let Ok((ready, _)) = epoll::wait(self.channel.poller(), &mut ready, Some(&Timespec::default())) else {
            return true;
        };
        // For new streams, which the next call takes.
        let keys = ready.iter().map(|event| { event.data }.u64()).filter(|&word| word != Poller::WOKEN);
        for PollKey { peer, index, is_outgoing } in keys.map(PollKey::from_word) {
            if is_outgoing {
                if let Some(writer) = self.outgoing.get_mut(&peer).and_then(|outgoing| outgoing.writer(index)) {
                    writer.is_full = false;
                }
            } else if let Some(incoming) = self.incoming.get_mut(&peer) {
                if let Some(stripe) = incoming.stripes.get_mut(&index) {
                    stripe.is_ready = true;
                    senders.insert(peer);
                } else {
                    incoming.main.read(&self.segments, self.channel.poller());
                    self.settle(peer, events);
                }
            }
        }
        !ready.is_empty()
    }

    fn has_parts_to_write(&self) -> bool {
        self.backlog.iter().filter_map(|peer| self.outgoing.get(peer)).any(Outgoing::can_write_parts)
    }

    /// Serves the stripes of the `senders`, and of the peers with a backlog. Tells whether it has written anything.
    fn serve_stripes(&mut self, senders: &BTreeSet<usize>, events: &mut Vec<Event>) -> bool {
        let mut jobs = Vec::new();
        for (&peer, outgoing) in entries_among(&mut self.outgoing, &self.backlog) {
            let writers = (1..).zip(&mut outgoing.stripes).filter(|(_, writer)| writer.can_write());
            jobs.extend(writers.map(|(index, writer)| Job::Write { peer, index, writer, outcome: Ok(false) }));
        }
        for (_, incoming) in entries_among(&mut self.incoming, senders) {
            jobs.extend(incoming.stripes.values_mut().filter(|reader| reader.is_ready).map(Job::Read));
        }
        let (poller, segments) = (self.channel.poller(), &self.segments);
        self.helpers.for_each(&mut jobs, |job| match job {
            Job::Read(reader) => reader.read(segments, poller),
            Job::Write { writer, outcome, .. } => *outcome = writer.write(0, poller, &mut Vec::new()),
        });
        let mut has_written = false;
        for job in jobs {
            if let Job::Write { peer, index, writer, outcome } = job {
                has_written |= follow_write(&self.channel, peer, index, writer, outcome, events);
            }
        }
        has_written
    }

    /// Follows any change to the streams from `peer`.
    fn settle(&mut self, peer: usize, events: &mut Vec<Event>) {
        let Some(incoming) = self.incoming.get_mut(&peer) else { return };
        let reason = |error: &io::Error| format!("rank {} cannot receive from it: {error}", self.channel.rank());
        if let Some(error) = incoming.release_signals(&self.segments) {
            events.push(Event::Severed { peer, reason: reason(error) });
        }
        if let Some(error) = incoming.main.end.take() {
            // The end of a stream comes only after all that was written to it.
            let (is_whole, reason) = (error.kind() == io::ErrorKind::UnexpectedEof, reason(&error));
            events.push(if is_whole { Event::Broken { peer, reason } } else { Event::Severed { peer, reason } });
        }
        match incoming.close_stripes(self.channel.poller()) {
            0 => {}
            ended => self.channel.allow_further_streams(ended),
        }
    }
}

/// The entries of `map` for some `peers`. It passes over none unless there are some.
fn entries_among<'a, T>(
    map: &'a mut BTreeMap<usize, T>,
    peers: &'a BTreeSet<usize>,
) -> impl Iterator<Item = (&'a usize, &'a mut T)> {
    let range = peers.first().zip(peers.last()).map_or(0..0, |(&first, &last)| first..last + 1);
    map.range_mut(range).filter(|(peer, _)| peers.contains(peer))
}

/// Has the stream watched, or reports its error. Tells whether anything was written.
fn follow_write(
    channel: &StreamChannel,
    peer: usize,
    index: u8,
    writer: &Writer,
    outcome: io::Result<bool>,
    events: &mut Vec<Event>,
) -> bool {
    match (&outcome, &writer.stream) {
        (Ok(true), Some(stream)) => channel.watch(peer, index, stream),
        (Err(error), _) => {
            events.push(Event::Broken { peer, reason: format!("rank {} cannot send to it: {error}", channel.rank()) })
        }
        _ => {}
    }
    outcome.unwrap_or(false)
}

// SAFETY: the decoder checks every write, a stream and its fences keep the signals' order, and only queued payloads are read.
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
        let outgoing = self.outgoing.entry(put.peer).or_insert_with(connect);
        outgoing.push(&put);
        self.backlog.insert(put.peer);
        if outgoing.wants_stripes()
            && let Some(spare) = self.spare_stripes.checked_sub(self.stripes_per_peer.into())
        {
            self.spare_stripes = spare;
            outgoing.stripes.resize_with(self.stripes_per_peer.into(), Writer::default);
            (1..=self.stripes_per_peer).for_each(|index| self.channel.open_at(put.peer, index));
        }
    }

    fn progress(&mut self, events: &mut Vec<Event>) -> bool {
        self.take_streams(events);
        let mut senders = BTreeSet::new();
        let has_worked = self.write_main_streams(events) | self.poll(&mut senders, events);
        // All of a small call's progress ends here, and has allocated nothing.
        if senders.is_empty() && !self.has_parts_to_write() {
            return has_worked;
        }
        let has_written_parts = self.serve_stripes(&senders, events);
        if has_written_parts {
            self.write_main_streams(events);
        }
        senders.into_iter().for_each(|peer| self.settle(peer, events));
        has_worked || has_written_parts
    }

    fn forget(&mut self, peer: usize) {
        let outgoing = self.outgoing.entry(peer).or_default();
        outgoing.is_forgotten = true;
        outgoing.writers().for_each(|writer| writer.close(self.channel.poller()));
    }

    fn is_hearing(&self, peer: usize) -> bool {
        self.incoming.get(&peer).is_some_and(Incoming::is_open) || self.channel.is_expecting(peer)
    }

    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        Some(self.channel.poller())
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.outgoing.values_mut().flat_map(Outgoing::writers).for_each(|writer| writer.shut_down());
    }
}
