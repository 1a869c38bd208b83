// SPDX-License-Identifier: Apache-2.0
//! The state machines. They take [`Event`]s and the time, and give [`Action`]s.

mod agreement;
mod desk;
mod election;
mod gather;
mod guest;
mod journal;
mod links;
mod overlay;
mod pulse;
mod screening;
#[cfg(test)]
mod simulation;
mod tree;

use std::net::IpAddr;

pub use agreement::Agreement;
pub(super) use desk::Desk;
pub(super) use election::{are_rivals, prevails};
pub(super) use gather::Gather;
pub(super) use guest::Guest;
pub use journal::News;
pub(super) use overlay::{Delivery, Overlay};
pub(super) use screening::secrets_differ;

use super::wire::Frame;

/// Names a connection whose peer has proved the secret. Names are never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Link(pub(super) usize);

/// The addresses at the ends of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub(super) local: IpAddr,
    pub(super) remote: IpAddr,
}

#[derive(Debug)]
pub(super) enum Event {
    /// `dialed` is the route, if this end dialed. `is_near` says that both ends are on one host.
    Linked {
        link: Link,
        peer: usize,
        version: u32,
        dialed: Option<Route>,
        is_near: bool,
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
pub(super) enum Action {
    Dial(usize),
    Send(Link, Frame),
    /// Hangs up at once, dropping whatever is still on its way.
    Close(Link),
    /// Writes what can be written now, and drops the rest. The connection stays open.
    Retire(Link),
}

/// How far ahead of a rank, round the ring, the ranks are that it dials: 1, 2, 4 and so on.
pub(super) fn distances(size: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|round| 1 << round).take_while(move |&distance| distance < size)
}
