// SPDX-License-Identifier: Apache-2.0
//! The sending end: which fragment goes by which path, and what becomes of it when that fails.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Fragment;
use super::path::{Path, State};
use crate::data::Put;

/// No path is given up before it has failed so often in one stall, which may be long only because the receiver is late.
const STRIKES: u32 = 3;

/// Each attempt to open a path goes to another of the receiver's ports. A path that took more than so many may only have met the
/// end of a stall of the whole fabric, at whichever port had its turn. So it is opened once more, from the nearest.
const CREDIBLE_ATTEMPTS: u32 = 2;

/// What a [`Sender`] wants done, or has to report.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Connect the path and probe it. So many attempts have failed since it was last up.
    Open { path: usize, attempt: u32 },
    /// Shut this end of the path, and ask the receiver to close the other.
    Close { path: usize },
    /// The put with this id has landed, and so have all before it.
    Sent(u64),
    /// A path that was up has failed, for this reason.
    Lost(String),
    /// Such a path is up again.
    Regained { path: usize },
    /// No path is left, for these reasons.
    GiveUp(String),
}

#[derive(Debug, Default)]
pub(crate) struct Sender {
    paths: Vec<Path>,
    /// How long paths are tried again while they all fail and puts are waiting. None if failover is off.
    timeout: Option<Duration>,
    /// The fragments that are on no path, in order.
    waiting: VecDeque<Fragment>,
    /// How many fragments have landed, from the first on; and each later one.
    landed: u64,
    later: VecDeque<Entry>,
    /// The time of the first failure since a fragment last landed, if any was waiting then.
    stalled_since: Option<Instant>,
    actions: VecDeque<Action>,
}

#[derive(Debug)]
struct Entry {
    has_landed: bool,
    /// The put that it is the last fragment of.
    ends: Option<u64>,
}

impl Sender {
    /// `nearness` has an item for each path, of which at least one is near.
    pub(crate) fn new(nearness: impl IntoIterator<Item = bool>, timeout: Option<Duration>) -> Sender {
        let paths = nearness.into_iter().map(|is_near| Path { is_near, ..Path::default() }).collect();
        Sender { paths, timeout, ..Sender::default() }
    }

    pub(crate) fn push(&mut self, put: Put) {
        let stripes = self.paths.iter().filter(|path| path.is_near).count();
        for fragment in Fragment::cut(put, self.landed + self.later.len() as u64, stripes) {
            self.waiting.push_back(fragment);
            self.later.push_back(Entry { has_landed: false, ends: None });
        }
        if let Some(last) = self.later.back_mut() {
            last.ends = Some(put.id);
        }
    }

    /// The fragment that `post` would return.
    pub(crate) fn peek(&self) -> Option<&Fragment> {
        self.waiting.front()
    }

    /// The next fragment and the path to post it on, if one has room.
    pub(crate) fn post(&mut self) -> Option<(usize, Fragment)> {
        let is_near_up = self.paths.iter().any(|path| path.is_near && path.state == State::Up);
        let is_open = |path: &Path| path.state == State::Up && path.is_near == is_near_up && path.log.has_room();
        let open = self.paths.iter_mut().enumerate().filter(|(_, path)| is_open(path));
        let ((index, path), fragment) = (open.min_by_key(|(_, path)| path.log.load)?, self.waiting.pop_front()?);
        path.log.push(fragment);
        Some((index, fragment))
    }

    /// How many fragments have been posted on `path` since it was opened.
    pub(crate) fn posted(&self, path: usize) -> u64 {
        self.paths[path].log.posted()
    }

    pub(crate) fn is_up(&self, path: usize) -> bool {
        self.paths[path].state == State::Up
    }

    pub(crate) fn poll(&mut self, now: Instant) -> Option<Action> {
        self.actions.pop_front().or_else(|| {
            let is_urgent = self.has_work() && self.paths.iter().all(|path| path.state != State::Up);
            let needs_far = self.paths.iter().all(|path| !path.is_near || path.fault.is_some());
            let is_wanted = |path: &Path| (path.is_near || needs_far) && path.is_due(now, is_urgent);
            let (index, path) = self.paths.iter_mut().enumerate().find(|(_, path)| is_wanted(path))?;
            path.state = State::Opening;
            path.attempts = path.attempts.saturating_add(1);
            Some(Action::Open { path: index, attempt: path.attempts - 1 })
        })
    }

    /// Whether it has nothing to post, and nothing to poll, until it is told something.
    pub(crate) fn is_at_rest(&self) -> bool {
        let is_content = |path: &Path| !path.is_near || path.state == State::Up;
        self.waiting.is_empty() && self.actions.is_empty() && self.paths.iter().all(is_content)
    }

    /// The probe of an opening path has crossed it.
    pub(crate) fn handle_probed(&mut self, index: usize) {
        let path = &mut self.paths[index];
        if path.state != State::Opening {
            return;
        }
        let attempts = std::mem::take(&mut path.attempts);
        path.has_started_over = attempts > CREDIBLE_ATTEMPTS && !path.has_started_over;
        if path.has_started_over {
            path.state = State::Closing;
            self.actions.push_back(Action::Close { path: index });
        } else {
            path.state = State::Up;
            path.fault = None;
            self.actions.extend(std::mem::take(&mut path.is_lost).then_some(Action::Regained { path: index }));
        }
    }

    /// The first `count` fragments on `path` have arrived.
    pub(crate) fn handle_acknowledged(&mut self, path: usize, count: u64) {
        let path = &mut self.paths[path];
        let mut has_moved = false;
        path.log.acknowledge(count, |number| {
            let entry = number.checked_sub(self.landed).and_then(|place| self.later.get_mut(place as usize));
            if let Some(entry) = entry {
                entry.has_landed = true;
            }
            has_moved = true;
            path.failures = 0;
        });
        while let Some(entry) = self.later.front().filter(|entry| entry.has_landed) {
            self.actions.extend(entry.ends.map(Action::Sent));
            self.landed += 1;
            self.later.pop_front();
        }
        if has_moved && self.stalled_since.take().is_some() {
            for path in &mut self.paths {
                path.strikes = 0;
                path.is_hopeless = false;
            }
        }
    }

    /// The receiver has taken `count` notices from `path`, and has room for as many more.
    pub(crate) fn handle_credit(&mut self, path: usize, count: u64) {
        self.paths[path].log.credit(count);
    }

    /// Something has gone wrong at this end of `path`.
    pub(crate) fn handle_error(&mut self, path: usize, reason: String, now: Instant) {
        if matches!(self.paths[path].state, State::Opening | State::Up) {
            self.actions.push_back(Action::Close { path });
            self.note_failure(path, reason, now);
            self.paths[path].state = State::Closing;
        }
    }

    /// Both ends of `path` are shut, and the receiver took so many notices from it.
    pub(crate) fn handle_closed(&mut self, path: usize, taken: u64, fault: Option<String>, now: Instant) {
        self.handle_acknowledged(path, taken);
        self.waiting.extend(std::mem::take(&mut self.paths[path].log).after(taken));
        self.waiting.make_contiguous().sort_by_key(|fragment| fragment.notice.number);
        if let Some(reason) = fault.filter(|_| matches!(self.paths[path].state, State::Opening | State::Up)) {
            self.note_failure(path, reason, now);
        }
        self.paths[path].state = State::Down;
    }

    /// The local port of `path` has come back, so it is worth trying soon.
    pub(crate) fn handle_port_up(&mut self, path: usize) {
        (self.paths[path].failures, self.paths[path].attempts) = (0, 0);
    }

    /// The ids of the puts that have not been reported as sent.
    pub(crate) fn into_unsent(self) -> impl Iterator<Item = u64> {
        let sent = |action| if let Action::Sent(id) = action { Some(id) } else { None };
        self.actions.into_iter().filter_map(sent).chain(self.later.into_iter().filter_map(|entry| entry.ends))
    }

    fn has_work(&self) -> bool {
        !self.later.is_empty() || !self.waiting.is_empty()
    }

    /// Only failures count towards the timeout. A receiver that is slow to answer is late, which is for the deadline to
    /// judge.
    fn note_failure(&mut self, index: usize, reason: String, now: Instant) {
        let stalled_since = self.has_work().then(|| *self.stalled_since.get_or_insert(now));
        let path = &mut self.paths[index];
        if path.state == State::Up && self.timeout.is_none() {
            return self.actions.push_back(Action::GiveUp(format!("{reason}, and failover is off")));
        } else if path.state == State::Up {
            path.is_lost = true;
            self.actions.push_back(Action::Lost(reason.clone()));
        }
        path.fault = Some((now, reason));
        path.failures = path.failures.saturating_add(1);
        path.strikes = path.strikes.saturating_add(stalled_since.is_some().into());
        let has_timed_out = stalled_since.is_some_and(|since| now - since >= self.timeout.unwrap_or_default());
        path.is_hopeless = has_timed_out && path.strikes >= STRIKES;
        if self.paths.iter().all(|path| path.is_hopeless) {
            let mut reasons = Vec::from_iter(self.paths.iter().filter_map(|path| Some(&*path.fault.as_ref()?.1)));
            // A port may have several paths.
            reasons.dedup();
            self.actions.push_back(Action::GiveUp(format!("no path is left: {}", reasons.join("; "))));
        }
    }
}
