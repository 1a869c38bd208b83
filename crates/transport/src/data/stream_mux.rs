// SPDX-License-Identifier: Apache-2.0
//! Shares a mesh's streams among several transports, so that none waits behind another's bytes.
//!
//! A stream begins with one byte, the number of its channel. Whichever channel looks first sorts for all.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::event::epoll::{self, EventData, EventFlags};

use crate::base::{EventFd, lock};
use crate::mesh::{Mesh, Streams};
use crate::socket::StreamEvent;

/// All of one rank's channels.
pub struct StreamMux {
    /// Where to try each rank first.
    addresses: Vec<Option<IpAddr>>,
    /// Readable when there is sorting to do: it watches the eventfd and the unsorted streams.
    poller: OwnedFd,
    event_fd: Arc<EventFd>,
    demux: Mutex<Demux>,
}

struct Demux {
    streams: Streams,
    /// The peer and the channel of each stream that has been asked for.
    wanted: Vec<(usize, u8)>,
    /// Peers' streams whose first byte has yet to come.
    unsorted: Vec<(usize, TcpStream)>,
    sorted: BTreeMap<u8, Queue>,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<StreamEvent>,
    event_fd: Option<Arc<EventFd>>,
}

/// One transport's streams, to the channels with the same number on other ranks.
pub struct StreamChannel {
    channels: Arc<StreamMux>,
    number: u8,
    event_fd: Arc<EventFd>,
}

impl StreamMux {
    /// Takes over `mesh`'s streams. `addresses` has the one to prefer for each rank.
    pub fn new(mesh: &Mesh, addresses: Vec<Option<IpAddr>>) -> io::Result<Arc<StreamMux>> {
        let (poller, event_fd) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Arc::new(EventFd::new()?));
        epoll::add(&poller, &event_fd, EventData::new_u64(0), EventFlags::IN)?;
        let ringer = Arc::clone(&event_fd);
        let streams = mesh.streams(Box::new(move || ringer.set()));
        let demux = Demux { streams, wanted: Vec::new(), unsorted: Vec::new(), sorted: BTreeMap::new() };
        Ok(Arc::new(StreamMux { addresses, poller, event_fd, demux: Mutex::new(demux) }))
    }

    /// The channel with a `number` that no other has.
    pub fn channel(self: &Arc<Self>, number: u8) -> io::Result<StreamChannel> {
        let event_fd = Arc::new(EventFd::new()?);
        lock(&self.demux).sorted.entry(number).or_default().event_fd = Some(Arc::clone(&event_fd));
        // For streams that have come already.
        event_fd.set();
        Ok(StreamChannel { channels: Arc::clone(self), number, event_fd })
    }
}

impl Demux {
    fn sort(&mut self, poller: &OwnedFd) {
        while let Some(event) = self.streams.next() {
            match event {
                StreamEvent::Accepted { peer, stream } => {
                    // Unwatched, it is still read at every call.
                    let _ = epoll::add(poller, &stream, EventData::new_u64(0), EventFlags::IN);
                    self.unsorted.push((peer, stream));
                }
                StreamEvent::Opened { peer, stream } => self.answer(peer, Ok(stream)),
                StreamEvent::Failed { peer, reason } => self.answer(peer, Err(reason)),
            }
        }
        for (peer, mut stream) in std::mem::take(&mut self.unsorted) {
            let mut number = [0];
            match stream.read_exact(&mut number) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.unsorted.push((peer, stream)),
                outcome => {
                    let _ = epoll::delete(poller, &stream);
                    // One that ended before its first byte carried nothing.
                    if outcome.is_ok() {
                        self.deliver(number[0], StreamEvent::Accepted { peer, stream });
                    }
                }
            }
        }
    }

    /// Streams to one peer are alike, so this one goes to the channel that asked first.
    fn answer(&mut self, peer: usize, outcome: Result<TcpStream, String>) {
        let Some((_, number)) = self.wanted.extract_if(.., |wanted| wanted.0 == peer).next() else { return };
        let named = outcome.and_then(|mut stream| match stream.write_all(&[number]) {
            Ok(()) => Ok(StreamEvent::Opened { peer, stream }),
            Err(error) => Err(format!("cannot send to it: {error}")),
        });
        self.deliver(number, named.unwrap_or_else(|reason| StreamEvent::Failed { peer, reason }));
    }

    fn deliver(&mut self, number: u8, event: StreamEvent) {
        let queue = self.sorted.entry(number).or_default();
        queue.events.push_back(event);
        queue.event_fd.iter().for_each(|event_fd| event_fd.set());
    }
}

impl StreamChannel {
    /// Asks for a stream to `peer`. It never blocks.
    pub fn open(&self, peer: usize) {
        let mut demux = lock(&self.channels.demux);
        demux.wanted.push((peer, self.number));
        demux.streams.open(peer, self.channels.addresses.get(peer).copied().flatten());
    }

    /// The next event, if there is one. It never blocks.
    pub fn next(&self) -> Option<StreamEvent> {
        let mut demux = lock(&self.channels.demux);
        demux.sort(&self.channels.poller);
        demux.sorted.get_mut(&self.number)?.events.pop_front()
    }

    /// Whether a stream that `peer` has opened may yet turn up on this channel.
    pub fn is_expecting(&self, peer: usize) -> bool {
        let demux = lock(&self.channels.demux);
        let is_its = |event: &StreamEvent| matches!(event, StreamEvent::Accepted { peer: from, .. } if *from == peer);
        demux.unsorted.iter().any(|(from, _)| *from == peer)
            || demux.sorted.get(&self.number).is_some_and(|queue| queue.events.iter().any(is_its))
    }

    /// One of these turns readable when `next` may have something.
    pub fn wakers(&self) -> [BorrowedFd<'_>; 2] {
        [self.channels.poller.as_fd(), self.event_fd.as_fd()]
    }

    /// Quiets the wakers. `next` must then be called until it has no more.
    pub fn clear_wakers(&self) {
        self.channels.event_fd.clear();
        self.event_fd.clear();
    }
}
