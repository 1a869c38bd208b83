// SPDX-License-Identifier: Apache-2.0
//! Where a rank's messages wait, and where its callers wait for messages.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use crossbeam::channel::Sender;
use crossbeam::sync::Unparker;

use super::view::View;
use crate::base::event_loop::Waker;
use crate::base::{Abort, Deadline, Error, Interrupt, Result, lock};
use crate::membership::News;
use crate::wire::{Message, Piece, clip};

/// The most that a rank keeps of unread messages, and the most that it queues before `send` waits.
const MAX_BACKLOG: usize = 64 << 20;
/// What a message counts for on top of its bytes.
const ENVELOPE: usize = 64;

/// A channel and a sender.
type Source = (u8, usize);

/// Calls of which a rank makes one at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Series {
    /// A channel's all-gathers and barriers.
    Gathers(u8),
    Agreements,
    Branches,
    Claims,
}

#[derive(Default)]
struct Messages {
    queue: VecDeque<Vec<u8>>,
    /// One was dropped. So are all after it, or they would be taken for it.
    overflowed: bool,
}

#[derive(Default)]
struct Calls {
    begun: u64,
    under_way: bool,
}

#[derive(Default)]
struct State {
    messages: HashMap<Source, Messages>,
    pieces: HashMap<(Series, usize), VecDeque<(u64, Piece)>>,
    calls: HashMap<Series, Calls>,
    unread: usize,
    /// Messages that the service has yet to see, and what it has yet to write.
    posted: usize,
    unsent: usize,
    gone: HashMap<usize, String>,
    view: View,
    /// Start-ups that watch the view.
    watchers: Vec<Weak<Unparker>>,
    /// None once the service has ended.
    news: Option<Sender<News>>,
    news_reader: Waker,
    /// Why all calls fail.
    end: Option<Error>,
}

pub(super) struct Mailbox {
    state: Mutex<State>,
    changed: Condvar,
    abort: Abort,
}

/// The right to the next call of a series.
pub(super) struct CallGuard<'a> {
    mailbox: &'a Mailbox,
    series: Series,
    /// Counting from 1.
    pub(super) call: u64,
}

impl Mailbox {
    pub(super) fn new(abort: Abort, news: Sender<News>) -> Mailbox {
        Mailbox { state: Mutex::new(State { news: Some(news), ..State::default() }), changed: Condvar::new(), abort }
    }

    pub(super) fn deliver(&self, from: usize, message: Message) {
        self.update(|state| match message {
            Message::User { channel, bytes } => {
                let messages = state.messages.entry((channel, from)).or_default();
                messages.overflowed |= state.unread + bytes.len() + ENVELOPE > MAX_BACKLOG;
                if !messages.overflowed {
                    state.unread += bytes.len() + ENVELOPE;
                    messages.queue.push_back(bytes);
                }
            }
            Message::Piece { channel, call, piece } => {
                state.pieces.entry((Series::Gathers(channel), from)).or_default().push_back((call, piece))
            }
            Message::Branch(message) => {
                state.view.file(from, *message);
                state.alert();
            }
            // The start-up and the overlay have taken all others.
            _ => {}
        });
    }

    /// No more messages will come from `rank`.
    pub(super) fn mark_drained(&self, rank: usize, reason: String) {
        self.update(|state| _ = state.gone.entry(rank).or_insert(reason));
    }

    pub(super) fn set_news_reader(&self, waker: Waker) {
        let mut state = self.lock();
        state.news_reader = waker;
        state.news_reader.wake();
    }

    pub(super) fn push_news(&self, news: News) {
        let state = self.lock();
        if state.news.as_ref().is_some_and(|queue| queue.send(news).is_ok()) {
            state.news_reader.wake();
        }
    }

    pub(super) fn end_news(&self) {
        let mut state = self.lock();
        state.news = None;
        state.news_reader.wake();
    }

    /// A call that this ends may pass its error on to other ranks, so that reads as the goodbye does.
    pub(super) fn close(&self, rank: usize, reason: &str) {
        self.end(Error::Gone { rank, reason: clip(reason).into() });
    }

    /// Fails all calls from now on, with the first error given.
    pub(super) fn end(&self, error: Error) {
        self.update(|state| {
            state.end.get_or_insert(error);
            state.alert();
        });
    }

    pub(super) fn amend(&self, change: impl FnOnce(&mut View)) {
        self.update(|state| {
            change(&mut state.view);
            state.alert();
        });
    }

    /// Looks at the view, unless this rank's calls fail. `waker` is woken at every change from now on.
    pub(super) fn look<T>(&self, waker: Option<&Arc<Unparker>>, look: impl FnOnce(&mut View) -> T) -> Result<T> {
        let mut state = self.lock();
        if let Some(waker) = waker.map(Arc::downgrade) {
            state.watchers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&waker));
            state.watchers.push(waker);
        }
        self.check(&state).map(|()| look(&mut state.view))
    }

    pub(super) fn wait_for<T>(&self, end: Deadline, mut find: impl FnMut(&mut View) -> Option<T>) -> Result<T> {
        self.wait(None, end, |state| find(&mut state.view))
    }

    /// Waits until a message of this weight may be queued for `peer`.
    pub(super) fn reserve(&self, peer: usize, weight: usize, deadline: Deadline) -> Result<()> {
        self.wait(Some(peer), deadline, |state| {
            let fits = !state.gone.contains_key(&peer) && state.posted + state.unsent <= MAX_BACKLOG;
            fits.then(|| state.posted += weight)
        })
    }

    /// The service has taken this much of what was reserved, and has `unsent` bytes to write.
    pub(super) fn account(&self, taken: usize, unsent: usize) {
        let mut state = self.lock();
        let was_full = state.posted + state.unsent > MAX_BACKLOG;
        state.posted -= taken;
        state.unsent = unsent;
        if was_full {
            self.changed.notify_all();
        }
    }

    pub(super) fn take_message(&self, channel: u8, peer: usize, deadline: Deadline) -> Result<Vec<u8>> {
        self.wait(Some(peer), deadline, |state| {
            let messages = state.messages.get_mut(&(channel, peer))?;
            let Some(bytes) = messages.queue.pop_front() else {
                let limit = MAX_BACKLOG >> 20;
                let dropped = || format!("messages from rank {peer} were dropped, since {limit} MiB lay unread");
                return messages.overflowed.then(|| Err(Error::Failed(dropped())));
            };
            state.unread -= bytes.len() + ENVELOPE;
            Some(Ok(bytes))
        })?
    }

    pub(super) fn begin_call(&self, series: Series, deadline: Deadline) -> Result<CallGuard<'_>> {
        let call = self.wait(None, deadline, |state| {
            let calls = state.calls.entry(series).or_default();
            (!calls.under_way).then(|| {
                *calls = Calls { begun: calls.begun + 1, under_way: true };
                calls.begun
            })
        })?;
        Ok(CallGuard { mailbox: self, series, call })
    }

    fn wait<T>(&self, peer: Option<usize>, end: Deadline, mut find: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut state = self.lock();
        loop {
            self.check(&state)?;
            if let Some(found) = find(&mut state) {
                return Ok(found);
            }
            if let Some((&rank, reason)) = peer.and_then(|peer| state.gone.get_key_value(&peer)) {
                return Err(Error::Gone { rank, reason: reason.clone() });
            }
            if end.has_passed() {
                let missing = peer.into_iter().collect();
                return Err(Error::TimedOut { timeout: end.timeout, missing, detail: String::new() });
            }
            state = self.changed.wait_timeout(state, end.poll_interval()).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn check(&self, state: &State) -> Result<()> {
        if self.abort.is_raised() { Err(Error::Aborted) } else { state.end.clone().map_or(Ok(()), Err) }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl State {
    fn alert(&self) {
        for watcher in self.watchers.iter().filter_map(Weak::upgrade) {
            watcher.unpark();
        }
    }
}

impl CallGuard<'_> {
    pub(super) fn take_piece(&self, peer: usize, deadline: Deadline, interrupt: &Interrupt) -> Result<Piece> {
        let take = |state: &mut State| {
            let pieces = state.pieces.get_mut(&(self.series, peer))?;
            // Calls that failed here leave pieces behind.
            while pieces.front()?.0 < self.call {
                pieces.pop_front();
            }
            (pieces.front()?.0 == self.call).then(|| pieces.pop_front())?.map(|(_, piece)| piece)
        };
        self.mailbox.wait(Some(peer), deadline, |state| take(state).map(Ok).or_else(|| interrupt.error().map(Err)))?
    }
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.mailbox.update(|state| state.calls.entry(self.series).or_default().under_way = false);
    }
}
