// SPDX-License-Identifier: Apache-2.0
//! What the sockets tell a state machine, and what it asks of them.

use std::net::IpAddr;

use crate::wire::Frame;

/// Names a connection whose peer has proved the secret. Names are never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Link(pub(crate) usize);

/// The addresses at the ends of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Route {
    pub(crate) local: IpAddr,
    pub(crate) remote: IpAddr,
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
    /// A caller has claimed to be `peer` of this job, but has another secret. It may be a stranger.
    LockedOut {
        peer: usize,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Dial(usize),
    Send(Link, Frame),
    /// Hangs up at once, dropping whatever is still on its way.
    Close(Link),
    /// Writes what can be written now, and drops the rest. The connection stays open.
    Retire(Link),
}
