// SPDX-License-Identifier: Apache-2.0
//! What the sockets tell a state machine, and what it asks of them.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::heartbeat::Liveness;
use crate::wire::Frame;

/// Names one end of a link, whose peer has proved the secret. Names are never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Link(pub(crate) usize);

/// The addresses at the ends of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) local: IpAddr,
    pub(crate) remote: IpAddr,
}

impl Route {
    pub(crate) const LOOPBACK: Route =
        Route { local: IpAddr::V4(Ipv4Addr::LOCALHOST), remote: IpAddr::V4(Ipv4Addr::LOCALHOST) };

    /// Whether both ends are on one host.
    pub(crate) fn is_local(self) -> bool {
        self.local == self.remote || self.remote.is_loopback()
    }
}

#[derive(Debug)]
pub(crate) enum Event {
    /// `dialed` is the route, if this end dialed. `is_local` says that both ends are on one host.
    Linked {
        link: Link,
        peer: usize,
        version: u32,
        dialed: Option<Route>,
        is_local: bool,
        /// None if the link has no heartbeats.
        liveness: Option<Liveness>,
    },
    Frame {
        link: Link,
        frame: Frame,
    },
    /// `hung_up` says that the peer's host ended it, as when a process ends.
    Closed {
        link: Link,
        reason: String,
        hung_up: bool,
    },
    /// A dial has failed for good. `refused` says that the peer's host answered, and the peer is not there.
    Unreachable {
        peer: usize,
        reason: String,
        refused: bool,
    },
    /// At a tick: the host of a rank that is being dialed has taken the connection, and the rank has yet to answer.
    HostAnswers {
        peer: usize,
    },
    /// This process has been out of descriptors for a while. So a dial has failed for good, or else callers are waiting,
    /// in which case this comes again for as long as they are.
    OutOfDescriptors {
        has_dial_failed: bool,
    },
    /// A caller has claimed to be `peer` of this job, but has another secret. It may be a stranger.
    LockedOut {
        peer: usize,
    },
    /// A heartbeat period has passed. It comes only if it is asked for, or a link is in doubt, so a healthy mesh sleeps.
    Tick,
    /// This process has not run for so long, and has missed a tick.
    Paused(Duration),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Dial(usize),
    Send(Link, Frame),
    /// Hangs up at once, dropping whatever is still on its way.
    Close(Link),
    /// Drops the messages that have yet to be written. The link stays open, and its news still goes out.
    Retire(Link),
}
