// SPDX-License-Identifier: Apache-2.0
//! Authenticated TCP streams, for the data plane.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::base::lock;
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
    /// A stream that this rank asked for could not be made.
    Failed {
        /// The rank that was dialed.
        peer: usize,
        /// What came of each of its addresses.
        reason: String,
    },
}

#[derive(Default)]
pub(crate) struct StreamQueue {
    events: Mutex<VecDeque<StreamEvent>>,
    wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl StreamQueue {
    pub(crate) fn set_wake(&self, wake: Box<dyn Fn() + Send + Sync>) {
        if self.wake.set(wake).is_ok() && !self.events().is_empty() {
            self.wake();
        }
    }

    pub(crate) fn push(&self, event: StreamEvent) {
        self.events().push_back(event);
        self.wake();
    }

    /// Ends the handshake and queues the stream under one lock, so that nobody finds the queue empty
    /// once the dialer has seen the stream open.
    pub(crate) fn admit(&self, peer: usize, mut stream: TcpStream) -> io::Result<()> {
        let mut events = self.events();
        stream.write_all(&ADMITTED)?;
        events.push_back(StreamEvent::Accepted { peer, stream });
        drop(events);
        self.wake();
        Ok(())
    }

    pub(crate) fn events(&self) -> MutexGuard<'_, VecDeque<StreamEvent>> {
        lock(&self.events)
    }

    fn wake(&self) {
        if let Some(wake) = self.wake.get() {
            wake();
        }
    }
}
