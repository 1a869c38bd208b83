// SPDX-License-Identifier: Apache-2.0
//! Authenticated TCP streams, for the data plane.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, Weak};

use crate::base::{Poller, lock};
use crate::wire::{ADMITTED, StreamId};

/// The most streams beyond the main ones that a channel opens, and the most that it accepts. They are only for speed, so
/// they must not use up the descriptors of a rank that many talk to.
pub(crate) const FURTHER_STREAMS: usize = 64;

/// What has become of a stream. Streams do not block, have `TCP_NODELAY`, and hold nothing of the
/// handshake.
#[derive(Debug)]
pub enum StreamEvent {
    /// A stream that this rank asked for. The peer can already see it as `Accepted`.
    Opened {
        /// The rank at the other end.
        peer: usize,
        /// 0 for the main stream to that rank, and more for further ones.
        index: u8,
        /// The stream.
        stream: TcpStream,
    },
    /// A stream that the peer asked for.
    Accepted {
        /// The rank at the other end.
        peer: usize,
        /// 0 for the main stream to that rank, and more for further ones.
        index: u8,
        /// The stream.
        stream: TcpStream,
    },
    /// A stream that this rank asked for could not be made, or delivers no more.
    Failed {
        /// The rank that was dialed.
        peer: usize,
        /// 0 for the main stream to that rank, and more for further ones.
        index: u8,
        /// The cause, in words.
        reason: String,
        /// Whether the cause is known not to be that the peer has gone.
        is_peer_alive: bool,
    },
}

/// A rank's streams on their way to the channels that they are for.
#[derive(Default)]
pub(crate) struct StreamQueue(Mutex<BTreeMap<u8, Channel>>);

#[derive(Default)]
struct Channel {
    events: VecDeque<StreamEvent>,
    /// That of the channel's transport, once it has one. It is woken while there are events.
    poller: Weak<Poller>,
    /// How many streams beyond the main ones it has accepted, and not seen end.
    further_streams: usize,
}

impl Channel {
    fn push(&mut self, event: StreamEvent) {
        self.events.push_back(event);
        if let Some(poller) = self.poller.upgrade() {
            poller.wake();
        }
    }
}

impl StreamQueue {
    pub(crate) fn attach(&self, channel: u8, poller: &Arc<Poller>) {
        let mut channels = lock(&self.0);
        let channel = channels.entry(channel).or_default();
        channel.poller = Arc::downgrade(poller);
        if !channel.events.is_empty() {
            poller.wake();
        }
    }

    pub(crate) fn push(&self, channel: u8, event: StreamEvent) {
        lock(&self.0).entry(channel).or_default().push(event);
    }

    pub(crate) fn fail(&self, StreamId { channel, index }: StreamId, peer: usize, reason: String, is_peer_alive: bool) {
        self.push(channel, StreamEvent::Failed { peer, index, reason, is_peer_alive });
    }

    /// Ends the handshake and queues the stream under one lock, so that nobody finds the queue empty
    /// once the dialer has seen the stream open.
    pub(super) fn admit(&self, id: StreamId, peer: usize, mut stream: TcpStream) -> io::Result<()> {
        let mut channels = lock(&self.0);
        let channel = channels.entry(id.channel).or_default();
        if id.index > 0 && channel.further_streams >= FURTHER_STREAMS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        stream.write_all(&ADMITTED)?;
        channel.further_streams += usize::from(id.index > 0);
        channel.push(StreamEvent::Accepted { peer, index: id.index, stream });
        Ok(())
    }

    /// For so many streams beyond the main ones that have `ended`.
    pub(crate) fn allow_further_streams(&self, channel: u8, ended: usize) {
        lock(&self.0).entry(channel).or_default().further_streams -= ended;
    }

    pub(crate) fn pop(&self, channel: u8) -> Option<StreamEvent> {
        let mut channels = lock(&self.0);
        let channel = channels.get_mut(&channel)?;
        let event = channel.events.pop_front()?;
        if let (true, Some(poller)) = (channel.events.is_empty(), channel.poller.upgrade()) {
            poller.clear();
        }
        Some(event)
    }

    /// Whether the main stream that `peer` has opened waits for `channel`.
    pub(crate) fn has_stream_from(&self, channel: u8, peer: usize) -> bool {
        let is_its =
            |event: &StreamEvent| matches!(event, StreamEvent::Accepted { peer: from, index: 0, .. } if *from == peer);
        lock(&self.0).get(&channel).is_some_and(|channel| channel.events.iter().any(is_its))
    }
}
