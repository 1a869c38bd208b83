// SPDX-License-Identifier: Apache-2.0
//! The thread that runs a root.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::Waker;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::root::Root;
use crate::base::{Abort, Error, Result, Thread};
use crate::socket::{Action, Endpoint, Event, Listeners};
use crate::wire::{Frame, Keyring, ROOT};

/// How long the result has to get out once the root is done.
const FLUSH: Duration = Duration::from_secs(1);
/// Descriptors that the rest of the process is taken to need.
const SPARE_DESCRIPTORS: u64 = 128;

/// Dropping it closes the root, and returns once its port is free.
pub(crate) struct RootTask {
    stop: Abort,
    waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl RootTask {
    pub(crate) fn open(listeners: Listeners, keyring: Keyring, root: Root) -> Result<RootTask> {
        let endpoint = Endpoint::new(listeners, keyring, ROOT, 0)?;
        let (stop, waker) = (Abort::default(), endpoint.waker.clone());
        let stopped = stop.clone();
        let thread = Thread::named("quoit-root").spawn(move || {
            if let Err(error) = serve(root, endpoint, &stopped) {
                tracing::error!(%error, "check-in has stopped");
            }
        });
        Ok(RootTask { stop, waker, thread: Some(thread.map_err(Error::cannot("start a thread"))?) })
    }

    /// Leaves the root to close by itself.
    pub(crate) fn detach(mut self) {
        self.thread = None;
    }
}

impl Drop for RootTask {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.stop.raise();
            _ = self.waker.wake();
            _ = thread.join();
        }
    }
}

fn serve(mut root: Root, mut endpoint: Endpoint, stop: &Abort) -> Result<()> {
    let mut has_room = false;
    while !root.is_finished(Instant::now()) && !stop.is_raised() {
        endpoint.turn(root.poll_timeout())?;
        let now = Instant::now();
        while let Some(event) = endpoint.poll_event() {
            if let (false, Event::Frame { frame: Frame::CheckIn(first), .. }) = (has_room, &event) {
                has_room = true;
                make_room(first.size as u64).unwrap_or_else(|problem| root.disagree(problem, now));
            }
            root.handle(event, now);
        }
        root.handle_timeout(now);
        while let Some(Action::Send(link, frame)) = root.poll_action() {
            endpoint.send(link, &frame);
        }
    }
    endpoint.flush();
    let until = Instant::now() + FLUSH;
    while endpoint.unsent() > 0 && Instant::now() < until {
        endpoint.turn(Some(until))?;
    }
    Ok(())
}

/// The root keeps a connection to every rank, which is how a death is noticed at once. A large job
/// needs more descriptors for that than the usual soft limit allows.
pub(crate) fn make_room(ranks: u64) -> std::result::Result<(), String> {
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    let needed = ranks + SPARE_DESCRIPTORS;
    if needed > soft / 4 {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(hard.min(soft + needed)), ..limit });
    }
    match getrlimit(Resource::Nofile).current {
        Some(allowed) if allowed < needed => Err(format!(
            "the process that takes check-ins needs {needed} file descriptors for {ranks} ranks, but may have only \
             {allowed}: raise `ulimit -n`"
        )),
        _ => Ok(()),
    }
}
