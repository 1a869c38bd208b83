// SPDX-License-Identifier: Apache-2.0
//! Runs a root on the monitor thread.

use std::iter;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, bounded};

use super::root::Root;
use crate::base::event_loop::{Context, MONITOR_THREAD, Next, Task, Waker};
use crate::base::{Abort, Error, Result, descriptors};
use crate::socket::{Endpoint, Event, Listen, Listeners, Medium};
use crate::wire::{Frame, Keyring, ROOT};

/// How long the result has to get out once the root is done, and how often the task looks meanwhile.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Descriptors that the rest of the process is taken to need.
const SPARE_DESCRIPTORS: u64 = 128;

/// Dropping it closes the root, and returns once its port is free.
pub(crate) struct RootTask {
    stop: Abort,
    waker: Waker,
    /// Disconnected once the task has ended. None if nobody is to wait for that.
    ended: Option<Receiver<()>>,
}

struct Server {
    root: Root,
    endpoint: Endpoint,
    stop: Abort,
    has_checked_room: bool,
    flush_by: Option<Instant>,
    /// Dropped after the endpoint.
    _ended: Sender<()>,
}

impl RootTask {
    pub(crate) fn open(listeners: Listeners, keyring: Keyring, root: Root) -> Result<RootTask> {
        let endpoint = Endpoint::open(ROOT, 0, keyring, Listen::Root(listeners), Medium::Sockets { heartbeat: None })?;
        let stop = Abort::default();
        let (sender, ended) = bounded(0);
        let server =
            Server { root, endpoint, stop: stop.clone(), has_checked_room: false, flush_by: None, _ended: sender };
        let waker = MONITOR_THREAD.spawn(server).map_err(Error::cannot("start a thread"))?;
        Ok(RootTask { stop, waker, ended: Some(ended) })
    }

    /// Leaves the root to close by itself.
    pub(crate) fn detach(mut self) {
        self.ended = None;
    }
}

impl Drop for RootTask {
    fn drop(&mut self) {
        if let Some(ended) = &self.ended {
            self.stop.raise();
            self.waker.wake();
            _ = ended.recv();
        }
    }
}

impl Task for Server {
    fn poll(&mut self, context: &Context) -> Next {
        let now = Instant::now();
        let events = self.endpoint.take_events_for(context);
        if self.flush_by.is_none() {
            for event in events {
                if let (false, Event::Frame { frame: Frame::CheckIn(first), .. }) = (self.has_checked_room, &event) {
                    self.has_checked_room = true;
                    check_room(first.size as u64).unwrap_or_else(|problem| self.root.disagree(problem, now));
                }
                self.root.handle(event, now);
            }
            self.root.handle_timeout(now);
            self.endpoint.perform(iter::from_fn(|| self.root.poll_action()), |_| None);
            if !self.root.is_finished(now) && !self.stop.is_raised() {
                return self.root.poll_timeout().map_or(Next::WhenWoken, Next::At);
            }
        }
        let flush_by = *self.flush_by.get_or_insert(now + FLUSH_TIMEOUT);
        if self.endpoint.unsent() == 0 || now >= flush_by { Next::Done } else { Next::At(now + POLL_INTERVAL) }
    }
}

/// The root keeps a connection to every rank, which is how a death is noticed at once.
fn check_room(ranks: u64) -> std::result::Result<(), String> {
    let (needed, allowed) = (ranks + SPARE_DESCRIPTORS, descriptors::raise_limit());
    if allowed >= needed {
        return Ok(());
    }
    Err(format!(
        "the process that takes check-ins needs {needed} file descriptors for {ranks} ranks, but may have only \
         {allowed}: raise `ulimit -n`"
    ))
}
