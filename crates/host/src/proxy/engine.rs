// SPDX-License-Identifier: Apache-2.0
//! The work of every proxy: it takes its contexts' requests, has them delivered, and keeps track of who has left.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use quoit_kernels::abi::ProxyRequest;
use quoit_transport::event_loop::{self, Waker};

use super::context::{Context, ContextId, RequestId};
use super::peers::{POLL_INTERVAL, Peers};
use crate::base::departures::Subscription;
use crate::base::job::{Faults, Job};
use crate::trace::{Activity, Recorder};
use crate::{Error, Result};

pub(crate) type Contexts<R> = BTreeMap<ContextId, Context<R>>;

/// How an engine's requests reach their peers. No method waits for a peer or a kernel.
pub(crate) trait Delivery: Send + 'static {
    /// What a context's requests may ask for.
    type Rules: Send;

    /// Whether its requests come only from launches that quoit makes. Those bound their own open requests, and a
    /// proxy that knows of no launch need not poll.
    const IS_BUILT_IN: bool;

    /// None on one host.
    fn peers(&mut self) -> Option<&mut Peers>;

    /// Carries out what the host's other threads have asked, and tells whether that was anything.
    fn take_commands(&mut self, _contexts: &mut Contexts<Self::Rules>) -> Result<bool, String> {
        Ok(false)
    }

    /// Takes on a request, or says what is wrong with it.
    fn start(&mut self, rules: &Self::Rules, id: RequestId, request: &ProxyRequest) -> Result<(), String>;

    /// Moves what it can in both directions, ends the requests that it is done with, and tells whether it did anything.
    fn advance(&mut self, contexts: &mut Contexts<Self::Rules>) -> Result<bool>;

    /// Whether `advance` would now take what peers have sent.
    fn is_listening(&self) -> bool {
        true
    }

    /// Whether it has yet to send something that no request asked for.
    fn has_own_puts(&self) -> bool {
        false
    }

    fn note_departure(&mut self, peer: usize);

    /// What the timeline shows for its work since this was last called.
    fn take_activity(&mut self) -> Activity;
}

/// The engine has no more to do, ever, and must be dropped. That ends its connections.
pub(crate) struct Stopped;

pub(crate) struct Engine<D: Delivery> {
    /// It is dropped before the contexts' memory, which its transport may write to.
    pub(super) delivery: D,
    pub(super) contexts: Contexts<D::Rules>,
    rank: usize,
    faults: Arc<dyn Faults>,
    recorder: Arc<Recorder>,
    departures: Subscription,
}

impl<D: Delivery> Engine<D> {
    pub(super) fn new(job: &Job, recorder: Arc<Recorder>, delivery: D, contexts: Contexts<D::Rules>) -> Engine<D> {
        let departures = job.faults.subscribe_to_departures();
        Engine { delivery, contexts, rank: job.rank, faults: Arc::clone(&job.faults), recorder, departures }
    }

    /// Does what can be done without waiting, and tells whether that was anything.
    pub(crate) fn step(&mut self) -> Result<bool, Stopped> {
        while let Some(peer) = self.departures.pop() {
            if peer == self.rank {
                // Calls that have finished need nothing more, as their kernels waited for their puts to be sent.
                return Err(Stopped);
            }
            self.delivery.note_departure(peer);
        }
        let began = self.recorder.stopwatch();
        // A user's transport may panic, and kernels must not be left waiting for a proxy that has gone.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.try_step()))
            .unwrap_or_else(|_| Err(Error::system("its transport panicked")));
        let has_worked = outcome.map_err(|error| self.fail(error))?;
        if has_worked {
            let activity = self.delivery.take_activity();
            if let Some(began) = began {
                self.recorder.note(began, activity);
            }
        }
        Ok(has_worked)
    }

    fn try_step(&mut self) -> Result<bool> {
        let has_taken = self.take_requests().map_err(|reason| {
            let reason = format!("made a bad request: {reason}");
            self.faults.blame_kernel(reason.clone());
            Error::Kernel { rank: self.rank, reason }
        })?;
        let has_moved = self.delivery.advance(&mut self.contexts)?;
        match self.delivery.peers().and_then(|peers| peers.breakage()) {
            // After a fault, ranks close connections without leaving.
            Some(error) if !self.faults.has_fault() => Err(error),
            _ => Ok(has_taken || has_moved),
        }
    }

    pub(super) fn take_requests(&mut self) -> Result<bool, String> {
        let mut has_taken = self.delivery.take_commands(&mut self.contexts)?;
        self.contexts.retain(|_, context| !context.is_orphaned || context.has_open_requests());
        for context in self.contexts.values_mut() {
            has_taken |= context.take(D::IS_BUILT_IN, |rules, id, request| self.delivery.start(rules, id, request))?;
        }
        Ok(has_taken)
    }

    fn fail(&self, error: Error) -> Stopped {
        let (rank, logged) = (self.rank, error.clone());
        match error {
            Error::Network { .. } => self.faults.blame_network(error),
            _ => self.faults.stop(error),
        }
        event_loop::log(move || tracing::error!(rank, error = %logged, "the proxy failed"));
        Stopped
    }

    /// Has `waker` called whenever a rank leaves.
    pub(crate) fn wake_on_departure(&self, waker: Waker) {
        self.departures.wake_on_departure(waker);
    }

    /// Has the task polled when a peer has sent something, if that `is_wanted` and a step would take it.
    pub(crate) fn watch_peers(&mut self, task: &event_loop::Context, is_wanted: bool) {
        let is_wanted = is_wanted && self.delivery.is_listening();
        if let Some(peers) = self.delivery.peers() {
            peers.watch(task, is_wanted);
        }
    }

    /// How long it may go without a step while no launch of quoit's is outstanding. None is until it is woken.
    pub(crate) fn longest_sleep(&mut self) -> Option<Duration> {
        if !D::IS_BUILT_IN || self.delivery.has_own_puts() || self.contexts.values().any(Context::has_open_requests) {
            return Some(POLL_INTERVAL);
        }
        self.delivery.peers()?.longest_sleep()
    }
}
