// SPDX-License-Identifier: Apache-2.0
//! The threads that carry a rank's requests to other ranks, and land theirs.

mod channels;
mod engine;
mod peers;
pub(crate) mod rdma;
mod stats;
mod transports;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub(crate) use channels::{ChannelProxies, Channels, Owner};
pub(crate) use engine::Engine;
use peers::Peers;
use quoit_transport::{EventFd, Thread};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
pub(crate) use transports::{NetworkChoice, TransportFactory};

use crate::device::QueueProxy;
use crate::{Error, Result, lock};

/// A GPU cannot wake a thread, so the proxy polls for this long after its last work, and then naps.
const VIGIL: Duration = Duration::from_micros(300);
/// A nap is this many times shorter than the idleness before it, so it adds little to a caller's time.
const NAP_DIVISOR: u32 = 256;
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// What a proxy does.
pub(crate) trait Duty: Send + 'static {
    const THREAD: &str;

    /// Does what can be done without waiting for a peer or a kernel, and tells whether that was anything.
    fn step(&mut self) -> bool;

    /// What turns readable when a peer has sent something.
    fn readiness(&self) -> io::Result<Option<OwnedFd>>;

    /// Whether a step would take what has come.
    fn is_listening(&self) -> bool;

    /// Stops for good.
    fn disconnect(&mut self);
}

/// Its flags are relaxed: each is a hint, and naps are short.
pub(crate) struct Proxy<D = Engine> {
    engine: Mutex<D>,
    bell: EventFd,
    is_napping: AtomicBool,
    is_expecting: AtomicBool,
    is_assisted: AtomicBool,
    is_closing: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl QueueProxy for Proxy {
    fn expect_work(&self) {
        Proxy::expect_work(self);
    }

    fn assist(&self) -> bool {
        Proxy::assist(self)
    }

    fn give_back_buffers(&self) {
        lock(&self.engine).give_back_buffers();
    }
}

impl<D: Duty> Proxy<D> {
    pub(crate) fn start(engine: D) -> Result<Arc<Self>> {
        let failed = |error: io::Error| Error::system(format_args!("cannot start the proxy: {error}"));
        let readiness = engine.readiness().map_err(failed)?;
        let bell = EventFd::new().map_err(failed)?;
        let (is_napping, is_expecting, is_assisted, is_closing, thread) = Default::default();
        let proxy =
            Arc::new(Proxy { engine: engine.into(), bell, is_napping, is_expecting, is_assisted, is_closing, thread });
        let served = Arc::clone(&proxy);
        let serve = move || served.serve(readiness.as_ref().map(AsFd::as_fd));
        let spawned = Thread::named(D::THREAD).spawn(serve);
        *lock(&proxy.thread) = Some(spawned.map_err(failed)?);
        Ok(proxy)
    }

    /// Says that a kernel is about to be launched.
    pub(crate) fn expect_work(&self) {
        self.is_expecting.store(true, Relaxed);
        if self.is_napping.swap(false, Relaxed) {
            self.bell.set();
        }
    }

    /// Does a step on a CPU kernel's own thread, which spares two switches of thread for each tile.
    pub(crate) fn assist(&self) -> bool {
        self.is_assisted.store(true, Relaxed);
        self.engine.try_lock().is_ok_and(|mut engine| engine.step())
    }

    /// Ends the thread and the connections.
    pub(crate) fn close(&self) {
        self.is_closing.store(true, Relaxed);
        self.bell.set();
        if let Some(thread) = lock(&self.thread).take() {
            // If it panicked, that has been printed.
            let _ = thread.join();
        }
        lock(&self.engine).disconnect();
    }

    fn serve(&self, readiness: Option<BorrowedFd>) {
        let mut worked_at = Instant::now();
        while !self.is_closing.load(Relaxed) {
            if self.is_assisted.swap(false, Relaxed) {
                self.nap(None, LONGEST_NAP);
            } else if lock(&self.engine).step() | self.is_expecting.swap(false, Relaxed) {
                worked_at = Instant::now();
            } else if worked_at.elapsed() < VIGIL {
                thread::yield_now();
            } else {
                let is_listening = lock(&self.engine).is_listening();
                self.nap(
                    readiness.filter(|_| is_listening),
                    (worked_at.elapsed() / NAP_DIVISOR).clamp(SHORTEST_NAP, LONGEST_NAP),
                );
            }
        }
    }

    fn nap(&self, readiness: Option<BorrowedFd>, length: Duration) {
        let mut wakers = [self.bell.as_fd(), readiness.unwrap_or(self.bell.as_fd())]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        self.is_napping.store(true, Relaxed);
        // An interruption only shortens the nap.
        let _ = poll(&mut wakers, Timespec::try_from(length).ok().as_ref());
        self.is_napping.store(false, Relaxed);
        if !wakers[0].revents().is_empty() {
            self.bell.clear();
        }
    }
}
