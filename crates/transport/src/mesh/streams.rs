// SPDX-License-Identifier: Apache-2.0
//! Authenticated TCP streams, for the data plane.
//!
//! Each of a rank's transports has a channel, and streams of its own, so that none waits behind another's bytes.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::handle::Mesh;
use super::service::{Command, ServiceHandle};
use super::stream_watcher::WatchedStream;
use crate::base::Poller;
use crate::socket::{StreamEvent, StreamQueue};
use crate::wire::StreamId;

/// All of one rank's channels.
pub struct StreamMux {
    rank: usize,
    queue: Arc<StreamQueue>,
    service: ServiceHandle,
    /// Where to try each rank first.
    addresses: Vec<Option<IpAddr>>,
}

/// One transport's streams, to the channels with the same number on other ranks.
pub struct StreamChannel {
    mux: Arc<StreamMux>,
    number: u8,
    poller: Arc<Poller>,
}

impl StreamMux {
    /// `addresses` has the one to prefer for each rank of `mesh`.
    pub fn new(mesh: &Mesh, addresses: Vec<Option<IpAddr>>) -> Arc<StreamMux> {
        Arc::new(StreamMux {
            rank: mesh.rank(),
            queue: Arc::clone(&mesh.streams),
            service: mesh.service.clone(),
            addresses,
        })
    }

    /// The channel with a `number` that no other has.
    pub fn channel(self: &Arc<Self>, number: u8) -> io::Result<StreamChannel> {
        let poller = Arc::new(Poller::new()?);
        self.queue.attach(number, &poller);
        Ok(StreamChannel { mux: Arc::clone(self), number, poller })
    }
}

impl StreamChannel {
    /// Asks for the main stream to `peer`. It never blocks.
    pub fn open(&self, peer: usize) {
        self.open_at(peer, 0);
    }

    /// The same for the stream with that `index`. The peer may refuse any but the main one.
    pub fn open_at(&self, peer: usize, index: u8) {
        let id = StreamId { channel: self.number, index };
        let first = self.mux.addresses.get(peer).copied().flatten();
        if !self.mux.service.send(Command::OpenStream { id, peer, first }) {
            let reason = "this rank has no open connections".into();
            self.mux.queue.fail(id, peer, reason, false);
        }
    }

    /// Follows every write to a stream that this rank has opened. If that does not arrive, the stream fails.
    pub(crate) fn watch(&self, peer: usize, index: u8, stream: &Arc<WatchedStream>) {
        // SeqCst: see the flag. It is nearly always set, and a load costs less than a swap.
        if !stream.is_watched.load(SeqCst) {
            stream.is_watched.store(true, SeqCst);
            let id = StreamId { channel: self.number, index };
            self.mux.service.send(Command::WatchStream { id, peer, stream: Arc::downgrade(stream) });
        }
    }

    /// Lets peers open as many streams beyond their main ones as have `ended`.
    pub(crate) fn allow_further_streams(&self, ended: usize) {
        self.mux.queue.allow_further_streams(self.number, ended);
    }

    pub(crate) fn rank(&self) -> usize {
        self.mux.rank
    }

    /// The next event, if there is one. It never blocks.
    pub fn next(&self) -> Option<StreamEvent> {
        self.mux.queue.pop(self.number)
    }

    /// Whether the main stream that `peer` has opened is yet to be taken.
    pub fn is_expecting(&self, peer: usize) -> bool {
        self.mux.queue.has_stream_from(self.number, peer)
    }

    /// An epoll set that is readable while `next` has something. A transport adds its own descriptors to it.
    pub fn poller(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
