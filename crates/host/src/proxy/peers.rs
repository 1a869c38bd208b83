// SPDX-License-Identifier: Apache-2.0
//! A transport, and what has become of the ranks that it reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quoit_transport::event_loop::{Context, Waker};

use crate::Error;
use crate::base::job::{Faults, Job};
use crate::transport::{Event, Transport};

/// The longest sleep of a proxy that must poll.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The news that a rank has left, and the end of its connections, travel apart. Each may lag the other by this much.
const LAG: Duration = Duration::from_secs(3);
const STUCK: &str = "it has finished and left, but what it sent has not all arrived; a firewall may be dropping its \
                     packets, or they may be too large for the MTU of a link";

pub(crate) struct Peers {
    pub(super) transport: Box<dyn Transport>,
    rank: usize,
    faults: Arc<dyn Faults>,
    departed: BTreeSet<usize>,
    draining: Vec<Drain>,
    /// The connections that have ended before all that was sent on them had landed, and why.
    severed: BTreeMap<usize, String>,
    /// Connections that have ended, with ranks that are not known to have left.
    broken: BTreeMap<usize, (Instant, String)>,
    /// The first rank that is there but out of reach, and why.
    unreachable: Option<(usize, String)>,
    events: Vec<Event>,
    /// How often the transport needs `progress` while it has nothing to send, if it does.
    idle_interval: Option<Duration>,
    /// The task that is woken by the transport's descriptor.
    watcher: Option<Waker>,
}

impl Peers {
    pub(super) fn new(transport: Box<dyn Transport>, job: &Job, idle_interval: Option<Duration>) -> Peers {
        Peers {
            transport,
            rank: job.rank,
            faults: Arc::clone(&job.faults),
            departed: BTreeSet::new(),
            draining: Vec::new(),
            severed: BTreeMap::new(),
            broken: BTreeMap::new(),
            unreachable: None,
            events: Vec::new(),
            idle_interval,
            watcher: None,
        }
    }

    /// Has `task` polled whenever a peer has sent something, or undoes that.
    pub(super) fn watch(&mut self, task: &Context, is_wanted: bool) {
        if !is_wanted {
            self.unwatch();
        } else if self.watcher.is_none()
            && let Some(descriptor) = self.transport.readiness()
            && task.watch(descriptor).is_ok()
        {
            self.watcher = Some(task.waker());
        }
    }

    fn unwatch(&mut self) {
        if let (Some(watcher), Some(descriptor)) = (self.watcher.take(), self.transport.readiness()) {
            watcher.unwatch(descriptor);
        }
    }

    /// How long it may go without `progress` while there is nothing to send. None is until its task is woken.
    pub(super) fn longest_sleep(&self) -> Option<Duration> {
        let has_timers = !self.draining.is_empty() || self.broken.values().any(|(since, _)| since.elapsed() <= 2 * LAG);
        if has_timers || self.watcher.is_none() { Some(POLL_INTERVAL) } else { self.idle_interval }
    }

    pub(super) fn note_departure(&mut self, peer: usize) {
        self.transport.forget(peer);
        self.departed.insert(peer);
        self.broken.remove(&peer);
        self.draining.push(Drain::new(peer, self.faults.has_finished(peer)));
    }

    /// Tells `sent` of each put that is, and `drained` of each departed rank once all that it sent has landed, or has
    /// been given up. Returns whether anything moved.
    pub(super) fn progress(&mut self, mut sent: impl FnMut(u64), mut drained: impl FnMut(usize)) -> bool {
        let has_moved = self.transport.progress(&mut self.events);
        for event in self.events.drain(..) {
            if let Event::Severed { peer, reason } = &event {
                self.severed.entry(*peer).or_insert_with(|| reason.clone());
            }
            match event {
                Event::Sent(id) => sent(id),
                Event::Broken { peer, reason } | Event::Severed { peer, reason } if !self.departed.contains(&peer) => {
                    quoit_transport::event_loop::log_debug(format_args!(
                        "a data connection with rank {peer} has ended: {reason}"
                    ));
                    self.broken.entry(peer).or_insert((Instant::now(), reason));
                }
                Event::Unreachable { peer, reason } if !self.departed.contains(&peer) => {
                    self.unreachable.get_or_insert((peer, reason));
                }
                _ => {}
            }
        }
        self.draining.retain_mut(|drain| {
            let is_hearing = self.transport.is_hearing(drain.peer);
            if is_hearing && drain.may_go_on(has_moved) {
                return true;
            }
            let stuck = || format!("rank {} cannot receive from it: {STUCK}", self.rank);
            let loss = self.severed.remove(&drain.peer).or_else(|| is_hearing.then(stuck));
            // First, so that the monitor knows the cause before any wait for that rank fails.
            if let Some(reason) = loss.filter(|_| drain.has_finished) {
                self.faults.note_undelivered(drain.peer, reason);
            }
            drained(drain.peer);
            false
        });
        has_moved
    }

    /// A connection that has ended although its rank has not left.
    pub(super) fn breakage(&self) -> Option<Error> {
        let overdue = || self.broken.iter().find(|(_, (since, _))| since.elapsed() > LAG);
        let (rank, reason) =
            self.unreachable.clone().or_else(|| overdue().map(|(&rank, (_, why))| (rank, why.clone())))?;
        Some(Error::Network { rank, reason })
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        self.unwatch();
    }
}

/// The wait for the last puts of a rank that has departed. It ends with the transport's word that all have landed, so its
/// limits are only for a connection that delivers no more.
struct Drain {
    peer: usize,
    /// Whether it left with no call under way. What is missing is then the connection's fault, and not its own.
    has_finished: bool,
    looked_at: Instant,
    waited: Duration,
    /// For how long nothing has moved.
    still: Duration,
}

impl Drain {
    /// A longer time between two looks is one in which this process did not run, and so could not read.
    const LONGEST_STEP: Duration = Duration::from_millis(250);

    fn new(peer: usize, has_finished: bool) -> Drain {
        Drain { peer, has_finished, looked_at: Instant::now(), waited: Duration::ZERO, still: Duration::ZERO }
    }

    /// For how long nothing may move, and how long it may take in all. Other ranks' traffic counts as movement, so
    /// without the second that would hide a connection that is stuck.
    fn limits(&self) -> [Duration; 2] {
        // A connection is stuck after as long as one whose sender is still there. A rank that has not finished may be
        // on a host that has died in silence, and its peers are waiting to be told.
        if self.has_finished { [6, 60].map(Duration::from_secs) } else { [LAG, Duration::from_secs(10)] }
    }

    fn may_go_on(&mut self, has_moved: bool) -> bool {
        let now = Instant::now();
        let step = (now - mem::replace(&mut self.looked_at, now)).min(Self::LONGEST_STEP);
        self.waited += step;
        self.still = if has_moved { Duration::ZERO } else { self.still + step };
        let [longest_still, longest_wait] = self.limits();
        self.still < longest_still && self.waited < longest_wait
    }
}
