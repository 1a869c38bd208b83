// SPDX-License-Identifier: Apache-2.0
//! Authenticated TCP streams, for the data plane.

use std::net::IpAddr;
use std::sync::Arc;

use super::service::{Command, Remote};
use crate::socket::{StreamEvent, StreamQueue};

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
