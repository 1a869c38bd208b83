// SPDX-License-Identifier: Apache-2.0
//! Keeps a rank that has joined a job abreast of the others, and them of it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use quoit_kernels::abi::{CallNumber, Orders};
use quoit_transport::control::{Mesh, News};

use super::inquiry::{Inquiry, PATIENCE};
use super::story::{Departure, Notice, Testimony};
use super::{Health, diagnosis};
use crate::{Error, lock};

/// A rank that ends without a word may have finished a call that is still running here. It gets this long.
const LAST_CALL: Duration = Duration::from_millis(500);

pub(super) struct Courier {
    pub(super) mesh: Arc<Mesh>,
    state: Mutex<State>,
    concluded: Condvar,
    /// Whether an inquiry is open. Relaxed: it only sends a thread to the lock.
    is_inquiring: AtomicBool,
}

struct State {
    inquiry: Inquiry,
    /// The call that the control block has as doomed, and the rank whose departure did that, if one did.
    doom: Option<(CallNumber, Option<usize>)>,
    /// The first rank to end without a word, and when.
    lost: Option<(usize, Instant)>,
    /// When this rank's kernels were first seen to have failed.
    failed_at: Option<Instant>,
    is_closed: bool,
}

impl Courier {
    pub(super) fn new(mesh: Arc<Mesh>) -> Courier {
        let state =
            State { inquiry: Inquiry::new(mesh.size()), doom: None, lost: None, failed_at: None, is_closed: false };
        Courier { mesh, state: Mutex::new(state), concluded: Condvar::new(), is_inquiring: AtomicBool::new(false) }
    }

    pub(super) fn is_inquiring(&self) -> bool {
        self.is_inquiring.load(Relaxed)
    }

    pub(super) fn announce(&self, notice: &Notice) {
        // Nothing in a notice can fail to be encoded.
        if let Ok(bytes) = postcard::to_stdvec(notice) {
            self.mesh.announce(bytes);
        }
    }

    /// Takes in one piece of news; or none, to learn that no more will come.
    pub(super) fn hear(&self, health: &Health, news: Option<News>) {
        let mut state = lock(&self.state);
        match news {
            None => state.is_closed = true,
            Some(News::Announced { rank, bytes }) => match postcard::from_bytes(&bytes) {
                Ok(Notice::Testified(testimony)) => state.inquiry.hear(rank, testimony, Instant::now()),
                Ok(Notice::Departed { first_unfinished, departure }) => {
                    health.record_departure(rank, departure);
                    self.doom(health, &mut state, first_unfinished, Some(rank));
                }
                Err(error) => tracing::warn!(rank, %error, "cannot read a rank's notice"),
            },
            Some(News::Left { rank, reason } | News::Lost { rank, reason }) => {
                state.inquiry.excuse(rank);
                if health.record_departure(rank, Departure::gone(rank, reason)) {
                    state.lost.get_or_insert((rank, Instant::now()));
                }
            }
        }
    }

    /// Has this rank's kernels give up `call` and all later collectives, should they have to wait in them.
    fn doom(&self, health: &Health, state: &mut State, call: u64, culprit: Option<usize>) {
        let call = CallNumber::in_word(call << 16);
        if state.doom.is_none_or(|(doomed, _)| call.is_before(doomed)) {
            state.doom = Some((call, culprit));
            // Relaxed: the reason is behind the lock.
            health.control(self.mesh.rank()).doomed().store(call.word(1), Relaxed);
        }
    }

    /// Testifies if it is time to, and gives `health` the verdict once there is one. It never waits.
    pub(super) fn advance(&self, health: &Health) {
        let (rank, now, state) = (self.mesh.rank(), Instant::now(), &mut *lock(&self.state));
        if let Some((lost, _)) = state.lost.take_if(|(_, at)| now >= *at + LAST_CALL) {
            self.doom(health, state, health.next_call(rank), Some(lost));
        }
        if !state.inquiry.has_heard(rank) {
            let finding = health.control(rank).report().and_then(|report| {
                let culprit = state.doom.and_then(|(_, culprit)| culprit);
                let is_overdue = state.is_closed || now >= *state.failed_at.get_or_insert(now) + PATIENCE;
                let guess = || (is_overdue && !state.inquiry.is_open()).then(|| diagnosis::guess(health, report));
                Some((report.fault.call().get(), diagnosis::diagnose(health, rank, report, culprit).or_else(guess)?))
            });
            if finding.is_none() && !state.inquiry.is_open() {
                return;
            }
            // Before any peer can reach its verdict, so that none sees the error sooner than this rank would.
            self.is_inquiring.store(true, Relaxed);
            let testimony = Testimony { finding, begun: health.control(rank).latest_begun().get() };
            self.announce(&Notice::Testified(testimony.clone()));
            state.inquiry.hear(rank, testimony, now);
        }
        if health.fault.get().is_some() {
            return;
        }
        if let Some(&(call, _)) = state.inquiry.finding() {
            self.doom(health, state, call, None);
            health.order(rank, Orders::END_MESSAGES);
        }
        if let Some(story) = state.inquiry.verdict(if state.is_closed { now + PATIENCE } else { now }) {
            health.fault.get_or_init(|| story.into());
            self.concluded.notify_all();
        }
    }

    /// Waits for the verdict, which is due within two spells of `PATIENCE` of a fault.
    pub(super) fn await_verdict<'a>(&self, health: &'a Health) -> &'a Error {
        let began = Instant::now();
        loop {
            self.advance(health);
            let state = lock(&self.state);
            if health.fault.get().is_some() || began.elapsed() > 3 * PATIENCE {
                return health.fault.get_or_init(|| Error::bootstrap("a call failed, and no rank said why"));
            }
            drop(self.concluded.wait_timeout(state, Duration::from_millis(10)).unwrap_or_else(PoisonError::into_inner));
        }
    }
}
