// SPDX-License-Identifier: Apache-2.0
//! The thread that runs a desk.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::Waker;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::net::{Listeners, Switchboard};
use super::protocol::{Action, Desk, Event};
use super::wire::{DESK, Frame, Keyring};
use super::{Abort, Error, Result};
use crate::Thread;

/// How long the verdict has to get out once the desk is done.
const FLUSH: Duration = Duration::from_secs(1);
/// Descriptors that the rest of the process is taken to need.
const SPARE_DESCRIPTORS: u64 = 128;

/// Dropping it closes the desk, and returns once its port is free.
pub(super) struct Reception {
    stop: Abort,
    waker: Arc<Waker>,
    thread: Option<JoinHandle<()>>,
}

impl Reception {
    pub(super) fn open(listeners: Listeners, keyring: Keyring, desk: Desk) -> Result<Reception> {
        let board = Switchboard::new(listeners, keyring, DESK, 0)?;
        let (stop, waker) = (Abort::default(), board.waker.clone());
        let stopped = stop.clone();
        let thread = Thread::named("quoit-desk").spawn(move || {
            if let Err(error) = serve(desk, board, &stopped) {
                tracing::error!(%error, "check-in has stopped");
            }
        });
        Ok(Reception { stop, waker, thread: Some(thread.map_err(Error::cannot("start a thread"))?) })
    }

    /// Leaves the desk to close by itself.
    pub(super) fn detach(mut self) {
        self.thread = None;
    }
}

impl Drop for Reception {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.stop.raise();
            _ = self.waker.wake();
            _ = thread.join();
        }
    }
}

fn serve(mut desk: Desk, mut board: Switchboard, stop: &Abort) -> Result<()> {
    let mut has_room = false;
    while !desk.is_finished(Instant::now()) && !stop.is_raised() {
        board.turn(desk.poll_timeout())?;
        let now = Instant::now();
        while let Some(event) = board.poll_event() {
            if let (false, Event::Frame { frame: Frame::CheckIn(first), .. }) = (has_room, &event) {
                has_room = true;
                make_room(first.size as u64).unwrap_or_else(|problem| desk.disagree(problem, now));
            }
            desk.handle(event, now);
        }
        desk.handle_timeout(now);
        while let Some(Action::Send(link, frame)) = desk.poll_action() {
            board.send(link, &frame);
        }
    }
    board.flush();
    let until = Instant::now() + FLUSH;
    while board.unsent() > 0 && Instant::now() < until {
        board.turn(Some(until))?;
    }
    Ok(())
}

/// The desk keeps a connection to every rank, which is how a death is noticed at once. A large job
/// needs more descriptors for that than the usual soft limit allows.
pub(super) fn make_room(ranks: u64) -> std::result::Result<(), String> {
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
