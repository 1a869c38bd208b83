// SPDX-License-Identifier: Apache-2.0
//! The data plane: one-sided writes into a peer's memory.

mod put;
mod segment;

use std::io;
use std::os::fd::BorrowedFd;

pub use put::{Payload, Put, Signal};
pub(crate) use segment::words;
pub use segment::{Key, Segment};

pub use crate::mesh::{StreamChannel, StreamMux};

/// What a transport reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The put with this id no longer needs its payload, and lands even if this process now ends.
    Sent(u64),
    /// The connection with a rank has ended. Puts to it may never be sent.
    ///
    /// Unless that rank turns out to have left, this becomes the communicator's error.
    Broken {
        /// The rank at the other end.
        peer: usize,
        /// The cause, in words.
        reason: String,
    },
    /// The connection from a rank has ended, and not because that rank closed it. So puts that it has sent may never land.
    ///
    /// It counts as `Broken`. If that rank turns out to have finished and left, it is the error of calls that lack its puts.
    Severed {
        /// The rank at the other end.
        peer: usize,
        /// The cause, in words.
        reason: String,
    },
    /// A rank is still there, but nothing more can be sent to it. That becomes the
    /// communicator's error at once.
    Unreachable {
        /// The rank at the other end.
        peer: usize,
        /// The cause, in words.
        reason: String,
    },
}

impl Event {
    /// For a stream that has failed.
    pub(crate) fn failure(peer: usize, reason: String, is_peer_alive: bool) -> Event {
        if is_peer_alive { Event::Unreachable { peer, reason } } else { Event::Broken { peer, reason } }
    }
}

/// One rank's means of writing to the memory of others. One thread at a time calls it, and no method may wait for a
/// peer.
///
/// # Safety
/// An implementation must keep these promises, on which memory safety rests:
///
/// - It writes to a segment only where [`Segment::locate`] allows, and only while the segment is registered. A put
///   that names anything else breaks its connection.
/// - Each put lands once. Payloads may land in any order, but a [`Signal`] is stored only after its own payload and
///   all earlier puts to that peer have landed, where the host and the device can both see them.
/// - It reads a payload only until it reports [`Event::Sent`], is told to forget the peer, or is dropped.
pub unsafe trait Transport: Send {
    /// Takes on a segment under a key that is not in use. Peers name the key only after this has returned.
    ///
    /// It may refuse the segment of a window, and must refuse any that is in GPU memory that it cannot reach. quoit then
    /// copies through host memory of its own.
    fn register(&mut self, key: Key, segment: Segment) -> io::Result<()>;

    /// Lets go of a segment, after which nothing touches its pages.
    ///
    /// No put needs it any more, unless the rank is being suspended. In that case it is registered again, with other
    /// pages at the same address, before the next `progress`, and puts that were under way must still land.
    fn deregister(&mut self, key: Key);

    /// Queues a put. Those queued before the same call of `progress` may well be sent together.
    ///
    /// # Safety
    /// Its payload stays mapped and unchanged for as long as the transport may read it.
    unsafe fn put(&mut self, put: Put);

    /// Does what can be done, adds to `events`, and tells whether there was anything to do.
    fn progress(&mut self, events: &mut Vec<Event>) -> bool;

    /// Sends nothing more to `peer`. Puts to it, queued or later, are reported as sent.
    fn forget(&mut self, peer: usize);

    /// Whether more of what `peer` had sent before the latest `progress` began may yet land. It is asked only of
    /// ranks that have left. Unless [`Event::Severed`] has been reported, `false` is taken as proof that all has landed.
    fn is_hearing(&self, peer: usize) -> bool;

    /// Whether it writes as an RDMA NIC does, which spares the built-in calls a wait and a copy. It then promises more:
    ///
    /// - Each aligned word of a payload lands whole, and a put has landed once it is reported as sent. So kernels read the LL
    ///   lines of small calls as they land, without waiting for the signal.
    /// - It makes no call of the CUDA driver for a segment in GPU memory that it has taken on. So FIFOs may be there.
    fn writes_directly(&self) -> bool {
        false
    }

    /// A descriptor that turns readable when a peer has given `progress` something to do. Without one, an idle rank
    /// takes up to 10 ms to notice.
    fn readiness(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
