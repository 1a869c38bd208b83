// SPDX-License-Identifier: Apache-2.0
//! Authenticated TCP streams, for the data plane.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{IpAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::service::{Command, Remote};
use super::wire::ADMITTED;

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
    /// A stream that this rank asked for could not be made.
    Failed {
        /// The rank that was dialed.
        peer: usize,
        /// What came of each of its addresses.
        reason: String,
    },
}

/// Opens streams to other ranks, and receives theirs.
pub struct Streams {
    pub(super) queue: Arc<StreamQueue>,
    pub(super) service: Option<Remote>,
}

impl Streams {
    /// Asks for a stream to `peer`, by way of the address `first` if that works. It never blocks.
    pub fn open(&self, peer: usize, first: Option<IpAddr>) {
        if !self.service.as_ref().is_some_and(|service| service.send(Command::Open { peer, first })) {
            self.queue.push(StreamEvent::Failed { peer, reason: "this rank has no open connections".into() });
        }
    }

    /// The next event, if there is one. It never blocks.
    pub fn next(&self) -> Option<StreamEvent> {
        self.queue.events().pop_front()
    }
}

#[derive(Default)]
pub(super) struct StreamQueue {
    events: Mutex<VecDeque<StreamEvent>>,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl StreamQueue {
    pub(super) fn set_wake(&self, wake: Box<dyn Fn() + Send + Sync>) {
        if self.wake.set(wake).is_ok() && !self.events().is_empty() {
            self.wake();
        }
    }

    pub(super) fn push(&self, event: StreamEvent) {
        self.events().push_back(event);
        self.wake();
    }

    /// Ends the handshake and queues the stream under one lock, so that nobody finds the queue empty
    /// once the dialer has seen the stream open.
    pub(super) fn admit(&self, peer: usize, mut stream: TcpStream) -> io::Result<()> {
        let mut events = self.events();
        stream.write_all(&ADMITTED)?;
        events.push_back(StreamEvent::Accepted { peer, stream });
        drop(events);
        self.wake();
        Ok(())
    }

    fn events(&self) -> MutexGuard<'_, VecDeque<StreamEvent>> {
        crate::lock(&self.events)
    }

    fn wake(&self) {
        if let Some(wake) = self.wake.get() {
            wake();
        }
    }
}
