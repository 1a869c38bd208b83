// SPDX-License-Identifier: Apache-2.0
//! Authenticated TCP streams, for the data plane.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, Weak};

use crate::base::{Poller, lock};
use crate::wire::ADMITTED;

/// What has become of a stream. Streams do not block, have `TCP_NODELAY`, and hold nothing of the
/// handshake.
#[derive(Debug)]
pub enum StreamEvent {
    /// A stream that this rank asked for. The peer can already see it as `Accepted`.
    Opened {
        /// The rank at the other end.
        peer: usize,
        /// The stream.
        stream: TcpStream,
    },
    /// A stream that the peer asked for.
    Accepted {
        /// The rank at the other end.
        peer: usize,
        /// The stream.
        stream: TcpStream,
    },
    /// A stream that this rank asked for could not be made, or delivers no more.
    Failed {
        /// The rank that was dialed.
        peer: usize,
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

    /// Ends the handshake and queues the stream under one lock, so that nobody finds the queue empty
    /// once the dialer has seen the stream open.
    pub(super) fn admit(&self, channel: u8, peer: usize, mut stream: TcpStream) -> io::Result<()> {
        let mut channels = lock(&self.0);
        stream.write_all(&ADMITTED)?;
        channels.entry(channel).or_default().push(StreamEvent::Accepted { peer, stream });
        Ok(())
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

    /// Whether a stream that `peer` has opened waits for `channel`.
    pub(crate) fn has_stream_from(&self, channel: u8, peer: usize) -> bool {
        let is_its = |event: &StreamEvent| matches!(event, StreamEvent::Accepted { peer: from, .. } if *from == peer);
        lock(&self.0).get(&channel).is_some_and(|channel| channel.events.iter().any(is_its))
    }
}
