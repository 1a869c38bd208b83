// SPDX-License-Identifier: Apache-2.0
//! Keeps a rank that has joined a job abreast of the others, and them of it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use quoit_transport::control::{Mesh, News};

use super::doom::Doom;
use super::inquiry::{Inquiry, PATIENCE};
use super::inspector::Task;
use super::story::{Departure, Notice, Story, Testimony};
use super::{Health, diagnosis};
use crate::{Error, lock};

pub(super) struct Courier {
    pub(super) mesh: Arc<Mesh>,
    /// It is read under the lock, so that what has come is known to whoever holds that next.
    pub(super) news: Receiver<News>,
    state: Mutex<State>,
    concluded: Condvar,
    /// Whether an inquiry is open. Relaxed: it only sends a thread to the lock.
    is_inquiring: AtomicBool,
}

struct State {
    inquiry: Inquiry,
    doom: Doom,
    /// When this rank's kernels were first seen to have failed.
    failed_at: Option<Instant>,
    is_closed: bool,
}

impl Courier {
    pub(super) fn new(mesh: Arc<Mesh>) -> Courier {
        let state =
            State { inquiry: Inquiry::new(mesh.size()), doom: Doom::default(), failed_at: None, is_closed: false };
        Courier {
            news: mesh.news(),
            mesh,
            state: Mutex::new(state),
            concluded: Condvar::new(),
            is_inquiring: AtomicBool::new(false),
        }
    }

    pub(super) fn is_inquiring(&self) -> bool {
        self.is_inquiring.load(Relaxed)
    }

    /// Whether this rank's kernels are likely to fail soon, or to need a wait ended.
    pub(super) fn is_alert(&self) -> bool {
        let state = lock(&self.state);
        state.doom.is_fresh() && state.failed_at.is_none()
    }

    pub(super) fn announce(&self, notice: &Notice) {
        // Nothing in a notice can fail to be encoded.
        if let Ok(bytes) = postcard::to_stdvec(notice) {
            self.mesh.announce(bytes);
        }
    }

    /// Takes in the news that has come.
    pub(super) fn catch_up(&self, health: &Health) {
        let state = &mut *lock(&self.state);
        loop {
            match self.news.try_recv() {
                Ok(news) => self.hear(health, state, news),
                Err(nothing) => return state.is_closed |= nothing.is_disconnected(),
            }
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// Says that nobody will bring news from now on, so that nothing waits for any.
    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
    }

    fn hear(&self, health: &Health, state: &mut State, news: News) {
        let unreadable = |rank: usize, error| tracing::warn!(rank, %error, "cannot read a rank's notice");
        match news {
            News::Announced { rank, bytes } => match postcard::from_bytes(&bytes) {
                Ok(Notice::Testified(testimony)) => state.inquiry.hear(rank, testimony, Instant::now()),
                Ok(Notice::Departed { first_unfinished, departure }) => {
                    health.record_departure(rank, departure);
                    state.doom.pronounce(first_unfinished, Some(rank));
                    state.doom.note_gone(rank);
                }
                Ok(Notice::Died) => _ = health.note_dead(rank),
                Ok(Notice::Examined { rank, first_unfinished }) => state.doom.note_examined(rank, first_unfinished),
                Err(error) => unreadable(rank, error),
            },
            News::Told { rank, bytes } => match postcard::from_bytes(&bytes) {
                Ok(probe) => health.assign(Task::Follow(self.mesh.rank(), probe)),
                Err(error) => unreadable(rank, error),
            },
            News::Left { rank, reason } | News::Lost { rank, reason } => {
                state.inquiry.excuse(rank);
                state.doom.note_gone(rank);
                if health.record_departure(rank, Departure::gone(rank, reason)) {
                    let is_neighbour = health.near.binary_search(&rank).is_ok();
                    state.doom.note_lost(rank, is_neighbour);
                    if is_neighbour {
                        health.assign(Task::Examine(rank));
                    }
                }
            }
            News::Expelled { reason } => {
                let rank = self.mesh.rank();
                let error = health.fault.get_or_init(|| Error::Expelled { rank, reason });
                health.stop(rank, error.clone());
                self.concluded.notify_all();
            }
        }
    }

    /// Takes the finding that a lost neighbour completed the calls before `first_unfinished`, and no other.
    pub(super) fn note_examined(&self, health: &Health, rank: usize, first_unfinished: u64) {
        lock(&self.state).doom.note_examined(rank, first_unfinished);
        if health.spans_hosts() {
            self.announce(&Notice::Examined { rank, first_unfinished });
        }
        self.advance(health);
    }

    /// Testifies if it is time to, and gives `health` the verdict once there is one. It never waits.
    pub(super) fn advance(&self, health: &Health) {
        let (rank, now, state) = (self.mesh.rank(), Instant::now(), &mut *lock(&self.state));
        let (control, is_decided) = (health.control(rank), health.fault.get().is_some());
        if let Some(&(call, _)) = (!is_decided).then(|| state.inquiry.finding()).flatten() {
            state.doom.pronounce(call, None);
        }
        let report = control.report();
        match report {
            Some(_) => _ = state.failed_at.get_or_insert(now),
            None => state.doom.enforce(control, health.next_call(rank), state.inquiry.is_open(), now),
        }
        if is_decided {
            return;
        }
        if !state.inquiry.has_heard(rank) {
            let finding = report.and_then(|report| {
                let is_overdue = state.is_closed || state.failed_at.is_some_and(|at| now >= at + PATIENCE);
                let guess = || (is_overdue && !state.inquiry.is_open()).then(|| diagnosis::guess(health, report));
                let story = diagnosis::diagnose(health, rank, report, state.doom.culprit(control)).or_else(guess)?;
                Some((report.fault.call().get(), story))
            });
            if finding.is_none() && !state.inquiry.is_open() || report.is_none() && state.inquiry.awaits_headers(now) {
                return;
            }
            self.testify(health, state, finding);
        }
        if let Some(story) = state.inquiry.verdict(if state.is_closed { now + PATIENCE } else { now }) {
            state.inquiry.finding().inspect(|(call, _)| state.doom.pronounce(*call, None));
            health.fault.get_or_init(|| story.into());
            self.concluded.notify_all();
        }
    }

    /// Opens an inquiry with `story`, unless this rank has testified.
    pub(super) fn confess(&self, health: &Health, story: Story) {
        let state = &mut *lock(&self.state);
        if !state.inquiry.has_heard(self.mesh.rank()) {
            self.testify(health, state, Some((story.call, story)));
        }
    }

    fn testify(&self, health: &Health, state: &mut State, finding: Option<(u64, Story)>) {
        // Before any peer can reach its verdict, so that none sees the error sooner than this rank would.
        self.is_inquiring.store(true, Relaxed);
        let rank = self.mesh.rank();
        let (header, standing) = (diagnosis::own_header(health, rank), diagnosis::standing(health, rank));
        let placement = header.and_then(|(_, words)| diagnosis::placement(health, rank, words));
        let testimony = Testimony { finding, header, placement, standing };
        self.announce(&Notice::Testified(testimony.clone()));
        state.inquiry.hear(rank, testimony, Instant::now());
    }

    /// Waits for the verdict, which is due within two spells of `PATIENCE` of a fault.
    pub(super) fn await_verdict<'a>(&self, health: &'a Health) -> &'a Error {
        const NAP: Duration = Duration::from_millis(10);
        // Naps are counted, as the clock also runs while this process is stopped.
        let mut naps_left = 3 * PATIENCE.as_millis() / NAP.as_millis();
        loop {
            self.advance(health);
            let state = lock(&self.state);
            if health.fault.get().is_some() || naps_left == 0 {
                return health.fault.get_or_init(|| Error::bootstrap("a call failed, and no rank said why"));
            }
            naps_left -= 1;
            drop(self.concluded.wait_timeout(state, NAP).unwrap_or_else(PoisonError::into_inner));
        }
    }
}
