// SPDX-License-Identifier: Apache-2.0
//! An epoll set that another thread can wake, and that costs one descriptor.
//!
//! There is one for each transport of each communicator, so an eventfd apiece would add up. Instead the process has one
//! that is always readable, which is in a set for as long as that is woken.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::event_fd::EventFd;
use super::fork::PerProcess;
use super::lock::lock;

static ALWAYS_READABLE: PerProcess<Mutex<Weak<EventFd>>> = PerProcess::new();

pub(crate) struct Poller {
    epoll: OwnedFd,
    always_readable: Arc<EventFd>,
}

impl Poller {
    /// The key of the event that the set reports while it is woken.
    pub(crate) const WOKEN: u64 = u64::MAX;

    pub(crate) fn new() -> io::Result<Poller> {
        let mut shared = lock(&ALWAYS_READABLE);
        let always_readable = match shared.upgrade() {
            Some(event_fd) => event_fd,
            None => Arc::new(EventFd::new()?),
        };
        always_readable.set();
        *shared = Arc::downgrade(&always_readable);
        Ok(Poller { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, always_readable })
    }

    /// Makes the set readable until [`Poller::clear`].
    pub(crate) fn wake(&self) {
        // It fails if the set is woken already.
        let _ = epoll::add(&self.epoll, &self.always_readable, EventData::new_u64(Poller::WOKEN), EventFlags::IN);
    }

    pub(crate) fn clear(&self) {
        // It fails if the set is not woken.
        let _ = epoll::delete(&self.epoll, &self.always_readable);
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
